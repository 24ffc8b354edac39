package kube

import (
	"cmp"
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

// volumeTimeout is how long a drain waits for volumes to detach. After 6 minutes Kubernetes would force them.
const volumeTimeout = 2 * time.Minute

// cordon returns SkipWork for advice that is not followed.
func (r response) cordon(ctx context.Context) error {
	o, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	cordon := func() error {
		_, err := r.drainer.Cordon(ctx, r.node.Name, with(o))
		return err
	}
	if o.Advice {
		err = r.withinShare(ctx, o.Key, cordon)
	} else {
		err = cordon()
	}
	claimed := errors.Is(err, drain.ErrClaimed) || (errors.Is(err, belay.ErrConflict) && foreignCordon(drain.ReadMark(r.node)))
	switch {
	case err == nil:
		r.notify(ctx, ReasonCordoned, nil)
	case claimed && r.action == ActionCordon:
		r.report(ctx, termination.StepSkip, "its node is cordoned by another owner", nil)
		return nil
	case claimed && o.Advice:
		return r.skip(ctx, "its node is cordoned by another owner")
	}
	return err
}

func (r response) drain(ctx context.Context) error {
	o, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	draining, stop := r.untilWithdrawn(ctx)
	defer stop()
	switch err = r.drainSelfLast(draining, o); {
	case err == nil:
		r.notify(ctx, ReasonDrained, nil)
	case errors.Is(context.Cause(draining), termination.SkipWork):
		return termination.SkipWork
	case errors.Is(err, drain.ErrClaimed) && o.Advice:
		return r.skip(ctx, "another owner has taken its node over")
	case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, drain.ErrClaimed),
		errors.Is(err, drain.ErrNotCordoned) && (recorded(r.notice) || drain.ReadMark(r.node).HasKey(keyMaintenance)):
		// It has not failed if it was interrupted, must wait for another owner, or a maintenance cordon was lifted.
	default:
		r.notify(ctx, ReasonDrainFailed, err)
	}
	return err
}

func with(o drain.DrainOptions) func(*drain.DrainOptions) {
	return func(set *drain.DrainOptions) { *set = o }
}

// uncordon lifts the cordon that has the given key, if there is a Node and it has that.
func (r response) uncordon(ctx context.Context, key string) error {
	if m := drain.ReadMark(r.node); !m.HasKey(key) || m.Doomed {
		return nil
	}
	_, err := r.drainer.Uncordon(ctx, r.node.Name, func(o *drain.DrainOptions) { r.pin(o, key) })
	return err
}

// drainOptions returns the options for the cordon and the drain, or SkipWork for advice that has expired.
func (r response) drainOptions(ctx context.Context) (o drain.DrainOptions, _ error) {
	n, action := r.notice, r.action
	end, _ := ctx.Deadline()
	o.Timeout = max(time.Until(end), time.Second)
	o.AllowUnmanaged, o.AllowEmptyDir = true, true
	// A fleet can be only cordoned all at once, and must go on serving.
	o.ExcludeFromLoadBalancers = action == ActionDrain
	// An unhealthy instance's dead kubelet must not keep it for as long as the hook allows.
	o.SkipTerminatingAfter, o.DeadAfter = time.Minute, time.Minute
	// An instance that is already down unmounts nothing.
	o.WaitForVolumes, o.VolumeTimeout = n.Kind != termination.KindStateChange, volumeTimeout
	switch {
	case n.Deadline.IsZero(), n.Deadline.After(time.Now()):
		o.Deadline = n.Deadline
	case n.Kind != termination.KindMaintenance: // which may begin long after its time
		o.Deadline, o.SkipTerminatingAfter = end, time.Second
	}
	if r.options.Drain != nil {
		r.options.Drain(n, &o)
	}
	if o.DryRun && !r.options.DryRun {
		return o, errclass.Invalid("Drain", "it sets DryRun, but only the whole handler can be a dry run")
	}
	if action == ActionCordon && !o.ExcludeFromLoadBalancers {
		o.LoadBalancerDelay = 0 // it was meant for drains, and is invalid without the label
	}

	key, rank := chooseCordon(drain.ReadMark(r.node), n, action)
	r.pin(&o, key)
	o.Doomed, o.Advice = rank == drain.RankDoomed, rank == drain.RankAdvice && !r.options.UnlimitedAdvice
	if o.KeepOnFailure, o.ExpireAfter = true, 0; o.Advice {
		if o.ExpireAfter = r.adviceLasts(); o.ExpireAfter <= 0 {
			return o, r.skip(ctx, "the advice has expired")
		}
		o.Timeout = min(cmp.Or(o.Timeout, o.ExpireAfter), o.ExpireAfter) // since a cordon lasts as long as its drain may
	}
	return o, nil
}

// pin says which Node is meant, since a new instance can inherit its name.
func (r response) pin(o *drain.DrainOptions, key string) {
	o.UID, o.ProviderID, o.Key = r.node.UID, r.node.Spec.ProviderID, key
	o.DryRun, o.OnEvent = r.options.DryRun, r.onEvent
}

// chooseCordon says whose a notice's cordon is, and of what rank. A doomed node's takes
// over any other and is never lifted, so it is kept for instances that won't be back, and
// for drains that can't wait for somebody else's cordon. The rest share a cordon of ours
// that they find and don't outrank, since one key can't take over from its equal.
func chooseCordon(found drain.Mark, n termination.Notice, action Action) (key string, _ drain.Rank) {
	maintenance, rebalance := n.Kind == termination.KindMaintenance, n.Kind == termination.KindRebalance
	advance, shared := maintenance || rebalance, ""
	if found.Cordoned {
		shared = ownKey(found)
	}
	// Nothing but a doomed node's cordon can replace a mark that is unreadable.
	unreadable := found.State == belay.MarkUnreadable && !found.Cordoned
	switch {
	case found.Doomed && found.Cordoned, !advance && !n.MayReturn():
		return keyNotice, drain.RankDoomed
	case shared != "" && found.Rank == drain.RankRemoval, shared == keyMaintenance && rebalance && action == ActionDrain:
		return shared, drain.RankRemoval
	case rebalance:
		return keyNotice, drain.RankAdvice
	case maintenance && action == ActionCordon:
		return cmp.Or(shared, keyMaintenance), drain.RankAdvice
	case maintenance:
		return keyMaintenance, drain.RankRemoval
	case unreadable, action == ActionDrain && foreignCordon(found) && found.Rank != drain.RankAdvice:
		return keyNotice, drain.RankDoomed
	}
	return keyNotice, drain.RankRemoval
}

// ownKey returns which of our keys the mark has, or "".
func ownKey(m drain.Mark) string {
	for _, key := range []string{keyNotice, keyMaintenance} {
		if m.HasKey(key) {
			return key
		}
	}
	return ""
}

// foreignCordon reports whether the Node is under a cordon that another owner answers for.
func foreignCordon(found drain.Mark) bool {
	return found.Cordoned && found.State != belay.MarkAbandoned && ownKey(found) == ""
}
