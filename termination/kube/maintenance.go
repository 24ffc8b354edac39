package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/termination"
)

// A notice of maintenance from AWS only changes the record on the Node. What is
// done to the Node follows from that record alone, through notices that
// dueOnNodes makes from it, so a restart or another replica changes nothing.
const (
	// recordedPrefix starts the ID of such a notice.
	recordedPrefix = "node-record/"
	// window is how long past its start an event is still acted on. After that the
	// instance has been rebooted, or spared, and a drain would only do harm.
	window = 2 * time.Hour
	// retention is the longest that SQS keeps a message.
	retention = 14 * 24 * time.Hour
)

func fromMaintenanceRecord(n termination.Notice) bool {
	return n.Kind == termination.KindMaintenance && strings.HasPrefix(n.ID, recordedPrefix)
}

// age is the time since the event's start, or since we were told of it if that came later.
func (m Maintenance) age() time.Duration { return min(time.Since(m.Start), time.Since(m.Issued)) }

func (m Maintenance) notice(instance string) termination.Notice {
	return termination.Notice{
		Kind: termination.KindMaintenance, InstanceID: instance, ID: recordedPrefix + m.event,
		Code: m.Code, Time: m.Issued, Deadline: m.Start,
	}
}

// is reports whether n was made from this record.
func (m Maintenance) is(n termination.Notice) bool {
	return n.ID == recordedPrefix+m.event && n.Deadline.Equal(m.Start)
}

// withinLead reports whether the event is a reason for its Node to be cordoned.
func (m Maintenance) withinLead(lead time.Duration) bool {
	return m.State != MaintenanceCancelled && time.Until(m.Start) <= lead
}

// pending reports whether the event is still to be acted on.
func (m Maintenance) pending(lead time.Duration) bool {
	return m.State == MaintenanceScheduled && m.withinLead(lead)
}

// maintenanceWithdrawn reports whether the notice is from a record that has been cancelled, moved or
// removed on node, or is past its window.
func (r response) maintenanceWithdrawn(node *corev1.Node) bool {
	stands := func(m Maintenance) bool { return m.is(r.notice) && m.withinLead(r.options.Lead) && m.age() < window }
	return fromMaintenanceRecord(r.notice) && !slices.ContainsFunc(readSchedule(node).events, stands)
}

// untilMaintenanceWithdrawn returns a context that ends with the cause SkipWork once the notice is
// withdrawn. Lifting the cordon would stop a drain too, but it may be another notice's.
func (r response) untilMaintenanceWithdrawn(ctx context.Context) (_ context.Context, stop func()) {
	if !fromMaintenanceRecord(r.notice) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		off := func(node *corev1.Node, _ bool) bool { return node != nil && r.maintenanceWithdrawn(node) }
		if r.nodes.await(ctx, r.notice.InstanceID, off) != nil {
			cancel(termination.SkipWork)
		}
	})
	return ctx, func() { cancel(nil); watcher.Wait() }
}

// cordonIsObsolete reports whether the Node is cordoned for maintenance that is not coming.
func cordonIsObsolete(cordon drain.Mark, s schedule, lead time.Duration) bool {
	// An event whose window had ended before the cordon is no reason for it, closed or not, if
	// one that is off can be. The time alone won't do, since adding a label renews it.
	off := slices.ContainsFunc(s.events, func(m Maintenance) bool { return !m.withinLead(lead) })
	needs := func(m Maintenance) bool {
		return m.withinLead(lead) && (!off || m.age()-window <= time.Since(cordon.Since))
	}
	return cordon.HasKey(keyMaintenance) && !cordon.Doomed && s.err == nil && !slices.ContainsFunc(s.events, needs)
}

// dueOnNodes lists what the records and marks on the watched Nodes call for now.
func (h *Handler) dueOnNodes(context.Context) (messages []termination.Message, _ error) {
	marked := func(node *corev1.Node) bool {
		return node.Spec.Unschedulable || node.Annotations[opMaintenance.Annotation()] != "" || expiredAdvice(drain.ReadMark(node))
	}
	for instance, node := range h.nodes.matching(marked) {
		s := readSchedule(node)
		if s.err != nil {
			messages = append(messages, termination.Message{ID: "on node " + node.Name, Err: s.err})
		}
		for _, m := range s.events {
			if m.pending(h.options.Lead) && m.age() < window {
				id := fmt.Sprint(node.UID, " ", m.mark())
				messages = append(messages, termination.Message{ID: id, Notices: []termination.Notice{m.notice(instance)}})
			}
		}
		off := termination.Notice{Kind: termination.KindMaintenance, InstanceID: instance, ID: recordedPrefix, Time: time.Now(), Cancelled: true}
		switch cordon := drain.ReadMark(node); {
		case expiredAdvice(cordon):
			off.Kind, off.ID = termination.KindRebalance, recordedPrefix+node.ResourceVersion
		case !cordonIsObsolete(cordon, s, h.options.Lead):
			continue
		}
		id := fmt.Sprint(node.Name, " ", node.ResourceVersion, " ", off.Kind)
		messages = append(messages, termination.Message{ID: id, Notices: []termination.Notice{off}})
	}
	return messages, nil
}

// recordMaintenance writes a notice from AWS on the Node, unless that has a newer one of the event.
func (r response) recordMaintenance(ctx context.Context) error {
	latest := newMaintenance(r.notice)
	changed, err := r.editSchedule(ctx, func(events []Maintenance) []Maintenance {
		i := slices.IndexFunc(events, func(m Maintenance) bool { return m.event == latest.event })
		switch {
		case i < 0:
			events = slices.DeleteFunc(events, func(m Maintenance) bool { return m.age() > retention })
			return append(events, latest)
		case latest.supersedes(events[i]):
			events[i] = latest
		}
		return events
	})
	switch {
	case changed && r.notice.Cancelled:
		r.notify(ctx, ReasonMaintenanceCancelled, nil)
	case changed:
		r.notify(ctx, ReasonMaintenanceScheduled, nil)
	}
	return err
}

func (m Maintenance) supersedes(old Maintenance) bool {
	switch {
	case m.State == MaintenanceCancelled:
		return old.State != MaintenanceCancelled && !m.Issued.Before(old.Issued)
	case old.State == MaintenanceCancelled:
		return m.Issued.After(old.Issued)
	}
	return !m.Start.Equal(old.Start) && !m.Issued.Before(old.Issued)
}

// markMaintenanceHandled keeps a restart from acting again on the pending events that are done,
// after a person has uncordoned the Node. With none, it makes no request.
func (r response) markMaintenanceHandled(ctx context.Context, done func(Maintenance) bool) error {
	handled := func(m Maintenance) bool { return m.pending(r.options.Lead) && done(m) }
	// An event may have been recorded since the Node was found.
	if seen, _ := r.nodes.lastSeen(r.notice.InstanceID); seen == nil || !slices.ContainsFunc(readSchedule(seen).events, handled) {
		return nil
	}
	_, err := r.editSchedule(ctx, func(events []Maintenance) []Maintenance {
		for i, m := range events {
			if handled(m) {
				events[i].State = MaintenanceHandled
			}
		}
		return events
	})
	return err
}

// liftMaintenanceCordon takes back the cordon of maintenance that is not coming.
func (r response) liftMaintenanceCordon(ctx context.Context) error {
	if !cordonIsObsolete(drain.ReadMark(r.node), readSchedule(r.node), r.options.Lead) {
		return nil
	}
	err := r.uncordon(ctx, keyMaintenance)
	if err == nil {
		r.notify(ctx, ReasonUncordoned, nil)
	}
	return err
}

// editSchedule changes the live record in one conditional patch. The handler retries a conflict.
func (r response) editSchedule(ctx context.Context, edit func([]Maintenance) []Maintenance) (changed bool, _ error) {
	node, err := kubenode.Get(ctx, r.client, kubenode.RefTo(r.node))
	if err != nil {
		return false, err
	}
	s := readSchedule(node)
	before := s.String()
	s.events = edit(s.events)
	after := s.String()
	if after != before && !r.options.DryRun {
		_, err = kubenode.Patch{Annotations: map[string]*string{opMaintenance.Annotation(): &after}}.Apply(ctx, r.client, node)
	}
	return after != before && err == nil, err
}
