package termination

import (
	"maps"
	"time"
)

// latestEvents is the newest notice of each instance's maintenance events, since messages come
// in any order. It is not safe for concurrent use.
type latestEvents struct {
	lasts time.Duration // how long a notice is kept, at least

	newest map[eventID]latestNotice
	swept  time.Time
}

type eventID struct{ instance, id string }

type latestNotice struct {
	notice   Notice
	received time.Time
}

// add keeps n unless there is a newer notice. AWS's times are in whole seconds, and of
// two notices in one second a cancellation is the later.
func (ns *latestEvents) add(n Notice) {
	now := time.Now()
	if ns.newest == nil {
		ns.newest = map[eventID]latestNotice{}
	}
	if now.Sub(ns.swept) > time.Minute {
		maps.DeleteFunc(ns.newest, func(_ eventID, w latestNotice) bool { return now.Sub(w.received) > ns.lasts })
		ns.swept = now
	}
	if n.Time.IsZero() {
		n.Time = now
	}
	event := eventID{n.InstanceID, n.ID}
	if old := ns.newest[event].notice; n.Time.After(old.Time) || (n.Time.Equal(old.Time) && !old.Cancelled) {
		ns.newest[event] = latestNotice{n, now}
	}
}

// overrules reports whether n is maintenance of which the newest notice says something else.
func (ns *latestEvents) overrules(n Notice) bool {
	w, known := ns.newest[eventID{n.InstanceID, n.ID}]
	return n.Kind == KindMaintenance && known && (w.notice.Cancelled || !w.notice.Deadline.Equal(n.Deadline))
}
