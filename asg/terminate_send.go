package asg

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
)

// terminationsPerCall is the most instances in one terminate call.
const terminationsPerCall = 100

// send requests the terminations in batches, and stops at the first call that fails.
func (t *terminating) send(ctx context.Context, l *ledger, todo []*target) error {
	if t.options.DryRun {
		for _, i := range todo {
			i.outcome = OutcomePlanned
		}
		return nil
	}
	for batch := range slices.Chunk(todo, terminationsPerCall) {
		if ctx.Err() != nil {
			return errclass.Stopped(ctx, nil)
		}
		if t.options.Decrement {
			l.writes++
		}
		activities, err := t.request(ctx, batch)
		if err != nil {
			return t.refused(l, batch, err)
		}
		t.answered(l, batch, activities)
		done := t.count(func(i *target) bool { return i.outcome != OutcomeUntouched && i.reason == nil })
		t.op.Emit(ctx, belay.Event{Step: StepTerminate, Message: "terminating", Done: done, Total: len(t.targets)})
	}
	return nil
}

// request makes one call, and returns the activity that it began for each instance.
func (t *terminating) request(ctx context.Context, batch []*target) (map[string]types.Activity, error) {
	in := &autoscaling.TerminateInstanceInAutoScalingGroupInput{ShouldDecrementDesiredCapacity: &t.options.Decrement}
	activities := map[string]types.Activity{}
	if len(batch) == 1 {
		in.InstanceId = &batch[0].id
		activities[batch[0].id] = types.Activity{} // success says it all
	} else {
		in.AutoScalingGroupName = &t.group
		for _, i := range batch {
			in.InstanceIds = append(in.InstanceIds, i.id)
		}
	}
	out, err := t.client.TerminateInstanceInAutoScalingGroup(ctx, in, sendOnce)
	if err != nil || out == nil {
		return activities, err
	}
	if out.Activity != nil && in.InstanceId != nil {
		activities[*in.InstanceId] = *out.Activity
	}
	for _, a := range out.Activities {
		activities[instanceOf(a)] = a
	}
	return activities, nil
}

// answered takes in a reply, which may speak for only part of its batch.
func (t *terminating) answered(l *ledger, batch []*target, activities map[string]types.Activity) {
	var accepted, unmentioned []*target
	for _, i := range batch {
		switch a, ok := activities[i.id]; {
		case !ok:
			unmentioned = append(unmentioned, i)
		case cameToNothing(a):
			i.outcome, i.reason = OutcomeRefused, errors.New(reasonOf(a))
		default:
			accepted = append(accepted, i)
			if t.options.Decrement {
				l.desired -= i.live.units()
			}
		}
	}
	t.accept(l, accepted)
	t.suspect(l, unmentioned, &doubt{answered: true, reason: errors.New("AWS's reply did not mention it")})
}

// refused takes in a call that failed, and returns the error that ends this pass.
func (t *terminating) refused(l *ledger, batch []*target, sdkErr error) error {
	rejected, err := awserr.Rejected(sdkErr), awserr.Wrap("autoscaling:TerminateInstanceInAutoScalingGroup", sdkErr)
	switch {
	case !rejected || (len(batch) > 1 && objected(err)):
		// A batch that AWS objects to may have been applied up to the bad instance.
		t.suspect(l, batch, &doubt{answered: rejected, rejected: rejected, reason: err})
		return errclass.Transient(err)
	case !belay.Retryable(err):
		for _, i := range batch {
			i.outcome, i.reason = OutcomeRefused, err
		}
	}
	return err
}

// objected reports whether AWS found fault with what a request named, and not with its sender or its timing.
func objected(err error) bool {
	return errors.Is(err, awserr.ErrStaleRead) || (awserr.Code(err) != "" && !belay.Retryable(err) && !errors.Is(err, belay.ErrDenied))
}

// suspect records that the targets may or may not have been terminated.
func (t *terminating) suspect(l *ledger, targets []*target, d *doubt) {
	d.since, d.decrement = time.Now(), t.options.Decrement
	for _, i := range targets {
		i.outcome, i.reason, i.doubt = OutcomeUnknown, d.reason, d
		d.ids, l.sent[i.id] = append(d.ids, i.id), sent{at: d.since, doubt: d}
	}
}

// accept records that the targets are terminating, and shows that in the cache.
func (t *terminating) accept(l *ledger, targets []*target) {
	if len(targets) == 0 {
		return
	}
	for _, i := range targets {
		i.outcome, i.reason = OutcomeTerminating, nil
		l.sent[i.id] = sent{at: time.Now(), accepted: true}
		if t.options.Decrement {
			l.floor -= i.live.units()
		}
	}
	t.show(func(n notes) {
		for _, i := range targets {
			leaving := i.live
			leaving.State = types.LifecycleStateTerminating
			n.leaving[i.id] = newNote(leaving)
		}
		if t.options.Decrement {
			n.desired[t.group] = newNote(l.desired)
		}
	})
}
