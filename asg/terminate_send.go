package asg

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/activity"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

// terminationsPerCall is the most instances in one terminate call.
const terminationsPerCall = 100

// send requests the terminations in batches, and stops at the first call that fails.
func (t *terminating) send(ctx context.Context, recent *recentWrites, todo []*target) error {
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
			recent.count++
		}
		activities, err := t.request(ctx, batch)
		if err != nil {
			return t.refused(recent, batch, err)
		}
		t.answered(recent, batch, activities)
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
	out, _, err := awsreq.Once(ctx, "autoscaling:TerminateInstanceInAutoScalingGroup", t.client.TerminateInstanceInAutoScalingGroup, in, sendOnce)
	if err != nil || out == nil {
		return activities, err
	}
	if out.Activity != nil && in.InstanceId != nil {
		activities[*in.InstanceId] = *out.Activity
	}
	for _, a := range out.Activities {
		activities[activity.Instance(a)] = a
	}
	return activities, nil
}

// answered takes in a reply, which may speak for only part of its batch.
func (t *terminating) answered(recent *recentWrites, batch []*target, activities map[string]types.Activity) {
	var accepted, unmentioned []*target
	for _, i := range batch {
		switch a, ok := activities[i.id]; {
		case !ok:
			unmentioned = append(unmentioned, i)
		case activity.Failed(a):
			i.outcome, i.reason = OutcomeRefused, errors.New(activity.Reason(a))
		default:
			accepted = append(accepted, i)
			if t.options.Decrement {
				recent.desired -= i.live.units()
			}
		}
	}
	t.accept(recent, accepted)
	t.markUnknown(recent, unmentioned, &doubt{answered: true, reason: errors.New("AWS's reply did not mention it")})
}

// refused takes in a call that failed, and returns the error that ends this pass.
func (t *terminating) refused(recent *recentWrites, batch []*target, err error) error {
	switch rejected := request.OutcomeOf(err) == request.NotApplied; {
	case !rejected || (len(batch) > 1 && objected(err)):
		// A batch that AWS objects to may have been applied up to the bad instance.
		t.markUnknown(recent, batch, &doubt{answered: rejected, rejected: rejected, reason: err})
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

// markUnknown records that the targets may or may not have been terminated.
func (t *terminating) markUnknown(recent *recentWrites, targets []*target, d *doubt) {
	d.since, d.decrement = time.Now(), t.options.Decrement
	for _, i := range targets {
		i.outcome, i.reason, i.doubt = OutcomeUnknown, d.reason, d
		d.ids = append(d.ids, i.id)
		recent.terminations.Set(i.id, termination{at: d.since, doubt: d})
	}
}

// accept records that the targets are terminating.
func (t *terminating) accept(recent *recentWrites, targets []*target) {
	var instances []Instance
	for _, i := range targets {
		i.outcome, i.reason = OutcomeTerminating, nil
		instances = append(instances, i.live)
	}
	if len(instances) > 0 {
		recent.recordTerminated(instances, t.options.Decrement)
	}
}
