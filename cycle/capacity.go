package cycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/errclass"
)

const (
	// launchGrace is how long AWS has to make up for a failed launch, as it may in another zone.
	launchGrace = time.Minute
	// awsSkew is allowed between this machine and the times of AWS's activities.
	awsSkew = 5 * time.Second
)

// addCapacity raises the desired size by what the batch still wants.
func (j *job) addCapacity(ctx context.Context) (belay.Progress, error) {
	b := j.Batch
	if b.Raising != 0 {
		return j.wait(ctx, "AWS to show whether the desired size is %d", b.Raising)
	}
	if b.Wanted = min(b.Wanted, j.needed()); b.Wanted == 0 {
		return next(nil)
	}
	if progress, err := j.makeRoom(ctx, b.Wanted); err != nil || !progress.Done {
		return progress, err
	}

	b.Raising, j.Changed = j.group.Desired+b.Wanted, time.Now()
	var increase asg.Increase
	err := j.commit(ctx)
	if err == nil {
		err = change(ctx, func(ctx context.Context) (err error) {
			increase, err = j.m.scaler.StartIncrease(ctx, j.name, b.Wanted, func(o *asg.IncreaseOptions) { o.UpTo, o.OnEvent = b.Raising, j.op.Forward })
			return err
		})
	}
	switch {
	case len(belay.Leftovers(err)) > 0: // it may have been applied, which observe will see
		return next(errclass.Transient(causeOf(err)))
	case errors.Is(err, belay.ErrInvalid): // the sizes have changed since the poll, as the next will show
		err = errclass.Transient(err)
	case err == nil:
		added := increase.To - increase.From
		b.Added, b.Wanted, b.Unproven = b.Added+added, b.Wanted-added, b.Unproven || (added > 0 && !increase.Proven)
	}
	b.Raising = 0
	return j.again(err)
}

// needed returns how much capacity must be ready before the batch's nodes may go.
func (j *job) needed() int {
	return units(filter(j.Batch.Old, func(m *member) bool { return m.Fate != fateLost }))
}

// awaitReplacements is done while there is a ready replacement for every old node.
func (j *job) awaitReplacements(ctx context.Context) (belay.Progress, error) {
	b := j.Batch
	coming := filter(b.New, j.counted)
	if len(coming) > 0 && units(coming) >= j.needed() {
		b.Filled = coming[len(coming)-1].At
	}
	ready, err := j.healthy(ctx)
	if err != nil || ready >= j.needed() || len(b.current()) == 0 {
		b.Waiting, b.Short = time.Time{}, time.Time{}
		return next(err)
	}
	if b.Waiting.IsZero() {
		b.Waiting = time.Now()
	}

	var failures error
	switch missing := j.needed() - units(coming) - j.group.Unlaunched(); {
	case missing <= 0:
		b.Short = time.Time{}
	case b.Short.IsZero():
		b.Short = time.Now()
	case !recent(b.Short):
		// An autoscaler has taken away what we added, or the group had more instances than it desired.
		j.op.Warn(ctx, fmt.Sprintf("too few replacements are on their way, so adding %d more", missing), nil)
		lowered := min(missing, max(b.Desired+b.Added-j.group.Desired, 0))
		b.Wanted, b.Added, b.Short = missing, max(b.Added-lowered, 0), time.Time{}
		return j.again(nil)
	}
	if units(coming) < j.needed() && j.group.Unlaunched() > 0 {
		if failures, err = j.launchFailures(ctx); err != nil {
			return next(err)
		}
	}

	progress, _ := j.wait(ctx, "replacements: %d of %d ready%s", ready, j.needed(), j.whyNotReady(coming))
	if time.Since(b.Waiting) > j.o.ReadyTimeout {
		return next(timedOut(j.o.ReadyTimeout, j.awaited, failures))
	}
	return progress, nil
}

// healthy returns the capacity of the replacements that are serving and have passed the caller's gate.
func (j *job) healthy(ctx context.Context) (ready int, err error) {
	for _, m := range filter(j.Batch.New, j.serving) {
		if j.o.Healthy != nil && !m.Healthy {
			passed, err := j.o.Healthy(ctx, j.nodes[m.InstanceID].DeepCopy())
			if err != nil {
				return 0, fmt.Errorf("health gate of %s: %w", m, err)
			}
			m.Healthy = passed
		}
		if j.o.Healthy == nil || m.Healthy {
			ready += m.Units
		}
	}
	return ready, nil
}

// launchFailures returns the batch's failed launches, as err once AWS has had time to make up for one.
func (j *job) launchFailures(ctx context.Context) (failures, err error) {
	failed, err := j.m.scaler.LaunchFailures(ctx, j.name, latest(j.Since.Add(-awsSkew), j.Batch.Filled))
	if len(failed) == 0 {
		return nil, err
	}
	failures = &asg.LaunchError{Failures: failed}
	if slices.ContainsFunc(failed, func(f asg.LaunchFailure) bool { return !f.Cancelled && time.Since(f.At) >= launchGrace }) {
		return nil, failures
	}
	j.op.Warn(ctx, "AWS may try the launch again", failures)
	return failures, nil
}

// whyNotReady says what holds up the first few replacements that are not ready.
func (j *job) whyNotReady(coming []*member) string {
	var reasons []string
	for _, m := range coming {
		switch {
		case len(reasons) == 3:
		case !j.inService(m):
			reasons = append(reasons, fmt.Sprintf("; %s is %s", m, j.listed[m.InstanceID].State))
		case j.nodes[m.InstanceID] == nil:
			reasons = append(reasons, fmt.Sprintf("; %s has no Node", m))
		case !j.serving(m):
			reasons = append(reasons, fmt.Sprintf("; %s is not Ready and schedulable", m))
		case j.o.Healthy != nil && !m.Healthy:
			reasons = append(reasons, fmt.Sprintf("; %s has not passed the health gate", m))
		}
	}
	return strings.Join(reasons, "")
}
