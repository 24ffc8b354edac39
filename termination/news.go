package termination

import (
	"maps"
	"time"
)

// news is the newest word of each instance's maintenance events, since messages come
// in any order. It is not safe for concurrent use.
type news struct {
	lasts time.Duration // how long a word is kept, at least

	newest map[eventID]word
	swept  time.Time
}

type eventID struct{ instance, id string }

type word struct {
	notice Notice
	heard  time.Time
}

// add keeps n unless there is newer word. AWS's times are in whole seconds, and of
// two words in one second a cancellation is the later.
func (ns *news) add(n Notice) {
	now := time.Now()
	if ns.newest == nil {
		ns.newest = map[eventID]word{}
	}
	if now.Sub(ns.swept) > time.Minute {
		maps.DeleteFunc(ns.newest, func(_ eventID, w word) bool { return now.Sub(w.heard) > ns.lasts })
		ns.swept = now
	}
	if n.Time.IsZero() {
		n.Time = now
	}
	event := eventID{n.InstanceID, n.ID}
	if old := ns.newest[event].notice; n.Time.After(old.Time) || (n.Time.Equal(old.Time) && !old.Cancelled) {
		ns.newest[event] = word{n, now}
	}
}

// overrules reports whether n is maintenance of which the newest word says something else.
func (ns *news) overrules(n Notice) bool {
	w, known := ns.newest[eventID{n.InstanceID, n.ID}]
	return n.Kind == KindMaintenance && known && (w.notice.Cancelled || !w.notice.Deadline.Equal(n.Deadline))
}
