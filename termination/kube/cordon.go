package kube

import (
	"context"
	"errors"
	"time"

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

func (r response) cordon(ctx context.Context) error {
	options, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	switch _, err := r.drainer.Cordon(ctx, r.node.Name, options); {
	case err == nil:
		r.notify(ctx, ReasonCordoned, nil)
	case r.action == ActionCordon && errors.Is(err, belay.ErrConflict) && foreignCordon(drain.ReadMark(r.node)):
		r.report(ctx, termination.StepSkip, "its node is cordoned by another owner", nil)
	default:
		return err
	}
	return nil
}

func (r response) drain(ctx context.Context) error {
	options, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	draining, stop := r.untilWithdrawn(ctx)
	defer stop()
	switch _, err = r.drainer.Drain(draining, r.node.Name, options); {
	case err == nil:
		r.notify(ctx, ReasonDrained, nil)
	case errors.Is(context.Cause(draining), termination.SkipWork):
		return termination.SkipWork
	case errors.Is(ctx.Err(), context.Canceled),
		errors.Is(err, drain.ErrNotCordoned) && (recorded(r.notice) || drain.ReadMark(r.node).HasKey(keyMaintenance)):
		// It has not failed if it was interrupted, or a maintenance cordon was lifted.
	default:
		r.notify(ctx, ReasonDrainFailed, err)
	}
	return err
}

// uncordon lifts the cordon that has the given key, if there is a Node and it has that.
func (r response) uncordon(ctx context.Context, key string) error {
	if m := drain.ReadMark(r.node); !m.HasKey(key) || m.Doomed {
		return nil
	}
	_, err := r.drainer.Uncordon(ctx, r.node.Name, func(o *drain.DrainOptions) { r.pin(o, key) })
	return err
}

// drainOptions returns the options for the cordon and the drain.
func (r response) drainOptions(ctx context.Context) (func(*drain.DrainOptions), error) {
	o, n, action := new(drain.DrainOptions), r.notice, r.action
	end, _ := ctx.Deadline()
	o.Timeout = max(time.Until(end), time.Second)
	o.AllowUnmanaged, o.AllowEmptyDir = true, true
	// A fleet can be only cordoned all at once, and must go on serving.
	o.ExcludeFromLoadBalancers = action == ActionDrain
	// An unhealthy instance's dead kubelet must not keep it for as long as the hook allows.
	o.SkipTerminatingAfter = time.Minute
	switch {
	case n.Deadline.IsZero(), n.Deadline.After(time.Now()):
		o.Deadline = n.Deadline
	case n.Kind != termination.KindMaintenance: // which may begin long after its time
		o.Deadline, o.SkipTerminatingAfter = end, time.Second
	}
	if r.options.Drain != nil {
		r.options.Drain(n, o)
	}
	if o.DryRun && !r.options.DryRun {
		return nil, errclass.Invalid("Drain", "it sets DryRun, but only the whole handler can be a dry run")
	}
	if action == ActionCordon && !o.ExcludeFromLoadBalancers {
		o.LoadBalancerDelay = 0 // it was meant for drains, and is invalid without the label
	}

	key, doomed := cordonOwner(drain.ReadMark(r.node), n, action)
	r.pin(o, key)
	o.Doomed, o.KeepOnFailure, o.ExpireAfter = doomed, true, 0
	return func(set *drain.DrainOptions) { *set = *o }, nil
}

// pin says which Node is meant, since a new instance can inherit its name.
func (r response) pin(o *drain.DrainOptions, key string) {
	o.UID, o.ProviderID, o.Key = r.node.UID, r.node.Spec.ProviderID, key
	o.DryRun, o.OnEvent = r.options.DryRun, r.onEvent
}

// cordonOwner says whose a notice's cordon is. A doomed node's takes over any other and
// is never lifted, so it is kept for instances that won't be back, and for drains
// that can't wait for somebody else's cordon. The rest share a cordon of ours that
// they find, since one key can't take over from another without lifting it.
func cordonOwner(found drain.Mark, n termination.Notice, action Action) (key string, doomed bool) {
	advance := n.Kind == termination.KindMaintenance || n.Kind == termination.KindRebalance
	switch {
	case found.Doomed && found.Cordoned, !advance && !n.MayReturn():
		return keyNotice, true
	case found.Cordoned && found.HasKey(keyNotice):
		return keyNotice, false
	case found.Cordoned && found.HasKey(keyMaintenance), n.Kind == termination.KindMaintenance:
		return keyMaintenance, false
	}
	// Nothing but a doomed node's cordon can replace a mark that is unreadable.
	unreadable := found.State == belay.MarkUnreadable && !found.Cordoned
	return keyNotice, !advance && (unreadable || (action == ActionDrain && foreignCordon(found)))
}

// foreignCordon reports whether the Node is under a cordon that another owner answers for.
func foreignCordon(found drain.Mark) bool {
	standing := found.Cordoned && found.State != belay.MarkAbandoned
	return standing && !found.HasKey(keyNotice) && !found.HasKey(keyMaintenance)
}
