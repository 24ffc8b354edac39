package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/termination"
)

// A notice of maintenance from AWS only changes the record on the Node. What is
// done to the Node follows from that record alone, through notices that
// dueMaintenance makes from it, so a restart or another replica changes nothing.
const (
	// recordedPrefix starts the ID of such a notice.
	recordedPrefix = "node-record/"
	// window is how long past its start an event is still acted on. After that the
	// instance has been rebooted, or spared, and a drain would only do harm.
	window = 2 * time.Hour
	// retention is the longest that SQS keeps a message.
	retention = 14 * 24 * time.Hour
)

func recorded(n termination.Notice) bool {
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
func (h *Handler) withinLead(m Maintenance) bool {
	return m.State != MaintenanceCancelled && time.Until(m.Start) <= h.options.Lead
}

// pending reports whether the event is still to be acted on.
func (h *Handler) pending(m Maintenance) bool {
	return m.State == MaintenanceScheduled && h.withinLead(m)
}

// withdrawn reports whether n is from a record that has been cancelled, moved or
// removed, or is past its window.
func (h *Handler) withdrawn(node *corev1.Node, n termination.Notice) bool {
	stands := func(m Maintenance) bool { return m.is(n) && h.withinLead(m) && m.age() < window }
	return recorded(n) && !slices.ContainsFunc(readSchedule(node).events, stands)
}

// untilWithdrawn returns a context that ends with the cause SkipWork once n is
// withdrawn. Lifting the cordon would stop a drain too, but it may be another notice's.
func (h *Handler) untilWithdrawn(ctx context.Context, n termination.Notice) (_ context.Context, stop func()) {
	if !recorded(n) {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		off := func(node *corev1.Node, _ bool) bool { return node != nil && h.withdrawn(node, n) }
		if h.nodes.await(ctx, n.InstanceID, off) != nil {
			cancel(termination.SkipWork)
		}
	})
	return ctx, func() { cancel(nil); watcher.Wait() }
}

// cordonIsObsolete reports whether the Node is cordoned for maintenance that is not coming.
func (h *Handler) cordonIsObsolete(node *corev1.Node) bool {
	cordon, s := drain.ReadMark(node), readSchedule(node)
	// An event whose window had ended before the cordon is no reason for it, closed or not, if
	// one that is off can be. The time alone won't do, since adding a label renews it.
	off := slices.ContainsFunc(s.events, func(m Maintenance) bool { return !h.withinLead(m) })
	needs := func(m Maintenance) bool {
		return h.withinLead(m) && (!off || m.age()-window <= time.Since(cordon.Since))
	}
	return cordon.HasKey(keyMaintenance) && !cordon.Doomed && s.err == nil && !slices.ContainsFunc(s.events, needs)
}

// dueMaintenance lists what the records on the watched Nodes call for now.
func (h *Handler) dueMaintenance(context.Context) (messages []termination.Message, _ error) {
	marked := func(node *corev1.Node) bool {
		return node.Spec.Unschedulable || node.Annotations[opMaintenance.Annotation()] != ""
	}
	for instance, node := range h.nodes.matching(marked) {
		s := readSchedule(node)
		if s.err != nil {
			messages = append(messages, termination.Message{ID: "on node " + node.Name, Err: s.err})
		}
		for _, m := range s.events {
			if h.pending(m) && m.age() < window {
				id := fmt.Sprint(node.UID, " ", m.mark())
				messages = append(messages, termination.Message{ID: id, Notices: []termination.Notice{m.notice(instance)}})
			}
		}
		if h.cordonIsObsolete(node) {
			off := termination.Notice{Kind: termination.KindMaintenance, InstanceID: instance, ID: recordedPrefix, Time: time.Now(), Cancelled: true}
			messages = append(messages, termination.Message{ID: node.Name + " " + node.ResourceVersion, Notices: []termination.Notice{off}})
		}
	}
	return messages, nil
}

// record writes a notice from AWS on the Node, unless that has a newer one of the event.
func (h *Handler) record(ctx context.Context, node *corev1.Node, n termination.Notice) error {
	latest := newMaintenance(n)
	changed, err := h.editSchedule(ctx, node, func(events []Maintenance) []Maintenance {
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
	case changed && n.Cancelled:
		h.notify(ctx, node, n, ReasonMaintenanceCancelled, nil)
	case changed:
		h.notify(ctx, node, n, ReasonMaintenanceScheduled, nil)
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

// markDone keeps a restart from acting again on the pending events that are done,
// after a person has uncordoned the Node. With none, it makes no request.
func (h *Handler) markDone(ctx context.Context, node *corev1.Node, instance string, done func(Maintenance) bool) error {
	handled := func(m Maintenance) bool { return h.pending(m) && done(m) }
	// An event may have been recorded since node was read.
	if seen, _ := h.nodes.lastSeen(instance); seen == nil || !slices.ContainsFunc(readSchedule(seen).events, handled) {
		return nil
	}
	_, err := h.editSchedule(ctx, node, func(events []Maintenance) []Maintenance {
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
func (h *Handler) liftMaintenanceCordon(ctx context.Context, node *corev1.Node, n termination.Notice) error {
	if !h.cordonIsObsolete(node) {
		return nil
	}
	err := h.uncordon(ctx, node, keyMaintenance)
	if err == nil {
		h.notify(ctx, node, n, ReasonUncordoned, nil)
	}
	return err
}

// editSchedule changes the live record in one conditional patch. The handler retries a conflict.
func (h *Handler) editSchedule(ctx context.Context, seen *corev1.Node, edit func([]Maintenance) []Maintenance) (changed bool, _ error) {
	node, err := h.client.CoreV1().Nodes().Get(ctx, seen.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return false, kubeerr.Wrap("get nodes", err)
	case node.UID != seen.UID:
		return false, fmt.Errorf("node %s: %w", node.Name, drain.ErrReplaced)
	}
	s := readSchedule(node)
	before := s.String()
	if s.events = edit(s.events); s.String() == before || h.options.DryRun {
		return s.String() != before, nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: node.ResourceVersion, Annotations: map[string]string{opMaintenance.Annotation(): s.String()},
	}})
	if err == nil {
		_, err = h.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: mark.FieldManager})
	}
	return err == nil, kubeerr.Wrap("patch nodes", err)
}
