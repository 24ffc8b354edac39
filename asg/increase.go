package asg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

const opIncrease = "increase auto scaling group"

// IncreaseOptions configures one increase, or its steps.
type IncreaseOptions struct {
	// UpTo, if set, is a desired size that the increase stops at. Each repeat of a
	// call adds delta again until the group has that size, so set it to the size that
	// you mean to reach: the call can then be repeated from any process. Once the size
	// may have been written, an error is retryable only if it reached UpTo.
	UpTo int
	// Timeout bounds a blocking call until the capacity is in service. Zero means 15 minutes.
	Timeout time.Duration
	// DryRun checks the increase and returns its sizes, but changes nothing.
	DryRun bool
	// OnEvent is told of each step, poll and retry. It must not change the same group.
	OnEvent func(belay.Event)
}

// Increase is a rise in a group's desired size, as last seen. It can be stored as
// JSON, and given to [Scaler.CheckIncrease] in any process.
type Increase struct {
	belay.Progress
	Resize
	Started time.Time `json:"started"`
	// Existing holds the ids that the group listed before.
	Existing []string `json:"existing,omitempty"`
	// Launched holds the other ids that are now in service. AWS doesn't say whose
	// request an instance answers, so some may be replacements or another's.
	Launched []string `json:"launched,omitempty"`
}

// Increase raises a group's desired size by delta, and waits until that much
// capacity is in service. In a group with weights, delta is in their units.
//
// If launches keep failing, the error holds a [*LaunchError] with AWS's reason. The
// size is never lowered again, since instances that did launch may have work by
// then: the error names it, and [Scaler.GiveUp] drops what never launched.
func (s *Scaler) Increase(ctx context.Context, group string, delta int, opts ...func(*IncreaseOptions)) (_ Increase, err error) {
	ctx, r, err := s.beginIncrease(ctx, group, delta, opts)
	defer r.op.End(ctx, &err)
	if err != nil {
		return Increase{}, err
	}
	ctx, cancel := poll.WithTimeout(ctx, r.options.Timeout)
	defer cancel()
	if err = poll.Retry(ctx, r.op, r.request); err == nil && !r.Done {
		err = poll.Until(ctx, r.op, r.check)
	}
	if errors.Is(err, belay.ErrTimeout) && r.failures != nil {
		err = fmt.Errorf("%w; %w", err, r.failures)
	}
	return r.Increase, r.explain(err)
}

// StartIncrease is [Scaler.Increase] without the wait. If its reply is lost it
// reads the group once: a group that has the new size gives an Increase that is not Proven,
// and any other an error that names the doubt.
func (s *Scaler) StartIncrease(ctx context.Context, group string, delta int, opts ...func(*IncreaseOptions)) (_ Increase, err error) {
	ctx, r, err := s.beginIncrease(ctx, group, delta, opts)
	defer r.op.End(ctx, &err)
	if err != nil {
		return Increase{}, err
	}
	if err = r.request(ctx); err != nil && r.sent && r.request(ctx) == nil {
		err = nil
	}
	return r.Increase, r.explain(err)
}

// CheckIncrease polls an increase that was started, once. It is Done when the
// capacity is in service. It fails with a [*LaunchError] if launches keep failing,
// and with [belay.ErrConflict] if someone has lowered the size in the meantime.
func (s *Scaler) CheckIncrease(ctx context.Context, inc Increase, opts ...func(*IncreaseOptions)) (_ Increase, err error) {
	ctx, c := s.begin(ctx, opIncrease, inc.Group, check.Options(opts).OnEvent)
	defer c.op.End(ctx, &err)
	if c.invalid != nil {
		return inc, c.invalid
	}
	r := &increasing{call: c, Increase: inc}
	r.Progress, err = r.check(ctx)
	if r.unreachable && inc.From != inc.To {
		err = c.failed(err, c.leftover(inc.Resize))
	}
	return r.Increase, err
}

// increasing is one call's way through an increase.
type increasing struct {
	call
	Increase
	delta       int
	options     IncreaseOptions
	sent        bool // the new size was or may have been written
	writes      int  // the count of recent writes just after that
	unreachable bool // a check has found that the capacity won't come
	failures    *LaunchError
}

func (s *Scaler) beginIncrease(ctx context.Context, group string, delta int, opts []func(*IncreaseOptions)) (context.Context, *increasing, error) {
	r := &increasing{delta: delta, options: check.Options(opts)}
	ctx, r.call = s.begin(ctx, opIncrease, group, r.options.OnEvent)
	return ctx, r, cmp.Or(r.invalid, positive("delta", delta),
		check.Default("UpTo", &r.options.UpTo, 0), check.Default("Timeout", &r.options.Timeout, 15*time.Minute))
}

func positive(field string, n int) error {
	if n <= 0 {
		return errclass.Invalid(field, fmt.Sprintf("%d is not positive", n))
	}
	return nil
}

// request writes the new size. After a lost reply it never adds delta again: it
// repeats the same number, and only if the group has kept the old one for readLag.
// A change by this Scaler since may be what brought the old one back.
func (r *increasing) request(ctx context.Context) error {
	return r.withGroup(ctx, func(recent *recentWrites, g Group) (err error) {
		switch {
		case r.sent && g.Desired >= r.To:
			recent.showDesired(g.Desired)
			return nil
		case recent.staleSize(g):
			return errStale()
		case r.sent && (g.Desired != r.From || recent.count != r.writes):
			return errclass.Conflict("someone has set the desired size to %d meanwhile", g.Desired)
		}
		if err := r.plan(recent, g); err != nil || r.Done || r.From == r.To {
			return err
		}
		applied, err := r.resize(ctx, recent, &r.Resize)
		r.sent, r.writes = r.sent || applied, recent.count
		return err
	})
}

func (r *increasing) plan(recent *recentWrites, g Group) error {
	delta := r.delta
	if r.options.UpTo > 0 {
		delta = max(min(delta, r.options.UpTo-g.Desired), 0)
	}
	if err := cmp.Or(g.changeable("Launch"), g.countable()); err != nil {
		return err
	}
	if delta > g.Max-g.Desired {
		return errclass.Invalid("delta", fmt.Sprintf("%d more than the desired size, %d, is above the maximum, %d", delta, g.Desired, g.Max))
	}
	r.Increase = Increase{Progress: r.nextPoll(), Resize: Resize{Group: r.group, From: g.Desired, To: g.Desired + delta}, Started: time.Now()}
	for _, i := range g.Instances {
		r.Existing = append(r.Existing, i.ID)
		if i.Leaving() {
			recent.leaving.Set(i.ID, struct{}{})
		}
	}
	if r.options.DryRun {
		r.Progress = belay.Progress{Done: true}
	}
	return nil
}

// explain adds to a failure the size that it leaves.
func (r *increasing) explain(err error) error {
	if err == nil || !r.sent {
		return err
	}
	if r.To != r.options.UpTo {
		err = errclass.Final(err) // the same call would add more
	}
	return r.failed(err, r.leftover(r.Resize))
}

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
