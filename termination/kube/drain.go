package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/termination"
)

// volumeTimeout is how long a drain waits for volumes to detach. After 6 minutes Kubernetes would force them.
const volumeTimeout = 2 * time.Minute

func (r response) drain(ctx context.Context) error {
	o, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	draining, stop := r.untilMaintenanceWithdrawn(ctx)
	defer stop()
	switch err = r.drainSelfLast(draining, o); {
	case err == nil:
		r.notify(ctx, ReasonDrained, nil)
	case errors.Is(context.Cause(draining), termination.SkipWork):
		return termination.SkipWork
	case errors.Is(err, drain.ErrClaimed) && o.Advice:
		return r.skip(ctx, "another owner has taken its node over")
	case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, drain.ErrClaimed),
		errors.Is(err, drain.ErrNotCordoned) && (fromMaintenanceRecord(r.notice) || drain.ReadMark(r.node).HasKey(keyMaintenance)):
		// It has not failed if it was interrupted, must wait for another owner, or a maintenance cordon was lifted.
	default:
		r.notify(ctx, ReasonDrainFailed, err)
	}
	return err
}

func with(o drain.DrainOptions) func(*drain.DrainOptions) {
	return func(set *drain.DrainOptions) { *set = o }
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

	found := drain.ReadMark(r.node)
	key, rank := chooseCordon(found, n, action)
	r.pin(&o, key)
	o.Doomed, o.Advice = rank == drain.RankDoomed, rank == drain.RankAdvice && !r.options.UnlimitedAdvice
	// The notice stands though an attempt fails, so its cordon does too. Only advice expires.
	o.KeepOnFailure, o.ExpireAfter = true, 0
	if o.Advice {
		if o.ExpireAfter = r.adviceLasts(); o.ExpireAfter <= 0 {
			return o, r.skip(ctx, "the advice has expired")
		}
		o.Timeout = min(cmp.Or(o.Timeout, o.ExpireAfter), o.ExpireAfter) // since a cordon lasts as long as its drain may
		if n.Kind == termination.KindRebalance && action == ActionCordon && found.Cordoned && found.HasKey(key) {
			o.ExpireAfter = max(o.ExpireAfter, time.Until(found.Deadline)) // maintenance may share the cordon
		}
	}
	return o, nil
}
