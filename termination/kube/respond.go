package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/termination"
)

// The owners of cordons that can be lifted again. They are stored on Nodes, as digests.
const (
	keyNotice      = "belay/termination"
	keyMaintenance = "belay/termination/maintenance"
)

// arrive cordons the instance's Node, and says whether there is more to do.
func (h *Handler) arrive(ctx context.Context, n termination.Notice) error {
	action := h.options.Actions[n.Kind]
	switch {
	case n.Kind == termination.KindLaunch:
		return nil
	case action != ActionCordon && action != ActionDrain:
		return termination.SkipWork
	}
	node, err := h.nodeOf(ctx, n, h.grace(ctx, n))
	switch {
	case err != nil:
		return err
	case n.Kind == termination.KindMaintenance && !recorded(n):
		return skipAfter(h.record(ctx, node, n))
	case n.Cancelled:
		return skipAfter(h.liftMaintenanceCordon(ctx, node, n))
	case h.withdrawn(node, n):
		return termination.SkipWork
	}

	options, err := h.drainOptions(ctx, node, n)
	if err != nil {
		return err
	}
	switch _, err := h.drainer.Cordon(ctx, node.Name, options); {
	case err == nil:
		h.notify(ctx, node, n, ReasonCordoned, nil)
	case action == ActionCordon && errors.Is(err, belay.ErrConflict) && foreignCordon(drain.ReadMark(node)):
		h.report(ctx, n, termination.StepSkip, "its node is cordoned by another owner", nil)
	default:
		return err
	}
	if action == ActionCordon {
		return skipAfter(h.markDone(ctx, node, n.InstanceID, func(m Maintenance) bool { return m.is(n) }))
	}
	return nil
}

// work drains the instance's Node, or waits for a new one to be Ready.
func (h *Handler) work(ctx context.Context, n termination.Notice) error {
	if n.Kind == termination.KindLaunch {
		return h.admitLaunch(ctx, n)
	}
	node, err := h.nodeOf(ctx, n, 0)
	switch {
	case err != nil:
		return err
	case h.withdrawn(node, n):
		return termination.SkipWork
	}
	options, err := h.drainOptions(ctx, node, n)
	if err != nil {
		return err
	}
	draining, stop := h.untilWithdrawn(ctx, n)
	defer stop()
	switch _, err := h.drainer.Drain(draining, node.Name, options); {
	case err == nil:
	case errors.Is(context.Cause(draining), termination.SkipWork):
		return termination.SkipWork
	case errors.Is(ctx.Err(), context.Canceled),
		errors.Is(err, drain.ErrNotCordoned) && (recorded(n) || drain.ReadMark(node).HasKey(keyMaintenance)):
		return err // it has not failed if it was interrupted, or a maintenance cordon was lifted
	default:
		h.notify(ctx, node, n, ReasonDrainFailed, err)
		return err
	}
	h.notify(ctx, node, n, ReasonDrained, nil)
	// The drain settles the instance's other notices, whose own work never runs.
	return h.markDone(ctx, node, n.InstanceID, func(Maintenance) bool { return true })
}

// admitLaunch lets a launching instance into service.
func (h *Handler) admitLaunch(ctx context.Context, n termination.Notice) error {
	if n.Code == "WarmPool" {
		return nil // it is to be stopped, and need never join
	}
	// Back from a warm pool, it may still have the Node that we cordoned.
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	h.nodes.await(briefly, n.InstanceID, isCurrent)
	// An outage holds no instance that is known to be new, or its hook might time out and end it.
	node, err := h.nodes.lastSeen(n.InstanceID)
	if err != nil {
		return fmt.Errorf("cannot tell whether the instance's node is cordoned: %w", err)
	}
	if err := h.uncordon(ctx, node, keyNotice); err != nil {
		return err
	}
	if !h.options.WaitForReady {
		return ctx.Err()
	}
	node = h.nodes.await(ctx, n.InstanceID, isReady)
	if node == nil {
		return errclass.Stopped(ctx, errors.Join(errors.New("the instance has no Ready node"), h.nodes.health()))
	}
	h.notify(ctx, node, n, ReasonReady, nil)
	return nil
}

// nodeOf returns the instance's Node, or SkipWork once it is certain to have none.
func (h *Handler) nodeOf(ctx context.Context, n termination.Notice, grace time.Duration) (*corev1.Node, error) {
	node, err := h.nodes.find(ctx, n.InstanceID, grace)
	switch {
	case node == nil && err == nil:
		h.report(ctx, n, termination.StepSkip, "has no node", nil)
	case n.Kind == termination.KindStateChange && errors.Is(err, errUnidentified):
		// The instance is down whatever we do, and its Node has most likely been deleted.
		h.report(ctx, n, belay.StepWarn, "taken to have no node", err)
	default:
		return node, err
	}
	return nil, termination.SkipWork
}

// report says why a notice leads to nothing.
func (h *Handler) report(ctx context.Context, n termination.Notice, step belay.Step, message string, err error) {
	instance := belay.Resource{Kind: belay.KindInstance, Scope: n.Group, ID: n.InstanceID}
	h.observer.Reporter("find node of instance", instance, h.onEvent).Emit(ctx, belay.Event{Step: step, Message: message, Err: err, Detail: n})
}

// grace is how long a Node may yet take to register, and be given pods.
func (h *Handler) grace(ctx context.Context, n termination.Notice) time.Duration {
	if n.Kind == termination.KindStateChange {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return min(h.options.NodeGrace, time.Until(deadline)/2)
}

// uncordon lifts the cordon that has the given key, if there is a Node and it has that.
func (h *Handler) uncordon(ctx context.Context, node *corev1.Node, key string) error {
	if m := drain.ReadMark(node); !m.HasKey(key) || m.Doomed {
		return nil
	}
	_, err := h.drainer.Uncordon(ctx, node.Name, func(o *drain.DrainOptions) { h.pin(o, node, key) })
	return err
}

func skipAfter(err error) error {
	if err != nil {
		return err
	}
	return termination.SkipWork
}
