package asg

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

const (
	// launchGrace is how long AWS has to make up for a failed launch, as it may in another zone.
	launchGrace = time.Minute
	// clockSkew is allowed between this machine and the times of AWS's activities.
	clockSkew = 5 * time.Second
)

func (r *increasing) check(ctx context.Context) (belay.Progress, error) {
	g, err := r.describeStaying(ctx)
	if err != nil {
		return r.nextPoll(), err
	}
	existed := setOf(r.Existing)
	var serving, added, coming int
	r.Launched = nil
	for _, i := range g.Instances {
		switch {
		case i.pending():
			coming += i.units()
		case i.State == types.LifecycleStateInService:
			serving += i.units()
			if !existed[i.ID] {
				added, r.Launched = added+i.units(), append(r.Launched, i.ID)
			}
		}
	}
	lowered := g.Desired < r.To
	switch {
	// Where others have removed instances meanwhile, ours alone are enough.
	case serving >= r.To, lowered && r.To > r.From && added >= r.To-r.From:
		r.Progress = belay.Progress{Done: true}
		return r.Progress, nil
	case coming > 0:
	case serving < g.Desired:
		err = r.whyShort(ctx, g)
	case time.Since(r.Started) >= readLag:
		r.unreachable, err = true, errclass.Conflict("the desired size is %d again, and the capacity was not added", g.Desired)
	}
	if err == nil {
		r.op.Emit(ctx, belay.Event{Step: belay.StepWait, Message: "waiting for capacity in service", Done: serving, Total: r.To})
	}
	return r.nextPoll(), err
}

// describeStaying reads the group, without the instances that this Scaler knows to be
// going. A stale read shows those in service, as if they were the capacity that we added.
func (r *increasing) describeStaying(ctx context.Context) (Group, error) {
	g, err := r.describe(ctx) // outside the lock, so that polls hold up no change
	if err != nil {
		return Group{}, err
	}
	err = r.locked(ctx, func(recent *recentWrites) error {
		g.Instances = slices.DeleteFunc(g.Instances, recent.isLeaving)
		return nil
	})
	return g, err
}

// whyShort looks for the reason that a group lacks capacity and has none coming.
func (r *increasing) whyShort(ctx context.Context, g Group) error {
	if err := g.changeable("Launch"); err != nil {
		r.unreachable = true
		return err
	}
	failures, err := r.launchFailures(ctx, r.Started.Add(-clockSkew))
	if len(failures) == 0 {
		return err
	}
	r.failures = &LaunchError{Failures: failures}
	if slices.ContainsFunc(failures, func(f LaunchFailure) bool { return !f.Cancelled && time.Since(f.At) >= launchGrace }) {
		r.unreachable = true
		return r.failures
	}
	r.op.Warn(ctx, "AWS may try the launch again", r.failures)
	return nil
}

func setOf(ids []string) map[string]bool {
	set := make(map[string]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
