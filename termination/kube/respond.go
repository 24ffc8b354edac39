package kube

import (
	"context"
	"errors"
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
		return skipAfter(h.lift(ctx, node, n))
	case h.calledOff(node, n):
		return termination.SkipWork
	}

	options, err := h.drainOptions(ctx, node, n)
	if err != nil {
		return err
	}
	if _, err := h.drainer.Cordon(ctx, node.Name, options); err != nil {
		return err
	}
	h.notify(ctx, node, n, ReasonCordoned, nil)
	if action == ActionCordon {
		return skipAfter(h.markDone(ctx, node, n))
	}
	return nil
}

// work drains the instance's Node, or waits for a new one to be Ready.
func (h *Handler) work(ctx context.Context, n termination.Notice) error {
	if n.Kind == termination.KindLaunch {
		return h.admit(ctx, n)
	}
	node, err := h.nodeOf(ctx, n, 0)
	switch {
	case err != nil:
		return err
	case h.calledOff(node, n):
		return termination.SkipWork
	}
	options, err := h.drainOptions(ctx, node, n)
	if err != nil {
		return err
	}
	if _, err := h.drainer.Drain(ctx, node.Name, options); err != nil {
		// It has not failed if it was interrupted, or its maintenance's cordon was lifted.
		if !errors.Is(ctx.Err(), context.Canceled) && (!recorded(n) || !errors.Is(err, drain.ErrNotCordoned)) {
			h.notify(ctx, node, n, ReasonDrainFailed, err)
		}
		return err
	}
	h.notify(ctx, node, n, ReasonDrained, nil)
	return h.markDone(ctx, node, n)
}

// admit lets a launching instance into service.
func (h *Handler) admit(ctx context.Context, n termination.Notice) error {
	if n.Code == "WarmPool" {
		return nil // it is to be stopped, and need never join
	}
	// Back from a warm pool, it may still have the Node that we cordoned.
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if node := h.nodes.await(briefly, n.InstanceID, isCurrent); node != nil {
		if err := h.uncordon(ctx, node, keyNotice); err != nil {
			return err
		}
	}
	if !h.options.WaitForReady {
		return ctx.Err()
	}
	node := h.nodes.await(ctx, n.InstanceID, isReady)
	if node == nil {
		return errclass.Stopped(ctx, errors.Join(errors.New("the instance has no Ready node"), h.nodes.health()))
	}
	h.notify(ctx, node, n, ReasonReady, nil)
	return nil
}

// nodeOf returns the instance's Node, or SkipWork once it is certain to have none.
func (h *Handler) nodeOf(ctx context.Context, n termination.Notice, grace time.Duration) (*corev1.Node, error) {
	node, err := h.nodes.find(ctx, n.InstanceID, grace)
	if node == nil && err == nil {
		instance := belay.Resource{Kind: belay.KindInstance, Scope: n.Group, ID: n.InstanceID}
		ctx, op := h.observer.Begin(ctx, "find node of instance", instance, h.onEvent)
		op.Emit(ctx, belay.Event{Step: termination.StepSkip, Message: "has no node", Detail: n})
		return nil, termination.SkipWork
	}
	return node, err
}

// grace is how long a Node may yet take to register, and be given pods.
func (h *Handler) grace(ctx context.Context, n termination.Notice) time.Duration {
	if n.Kind == termination.KindStateChange {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return min(h.options.NodeGrace, time.Until(deadline)/2)
}

// uncordon lifts the cordon that has the given key, if the Node has it.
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
