package heartbeat

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

// Beat sends one heartbeat, and says when the next is due. Once the action is
// over it fails with [ErrLost], and the progress is done.
func (k *Keeper) Beat(ctx context.Context, action Action, opts ...func(*HoldOptions)) (_ belay.Progress, err error) {
	o := check.Options(opts)
	invalid := cmp.Or(action.clean(), o.clean())
	ctx, op := k.observer.Begin(ctx, "extend lifecycle action", action.resource(), o.OnEvent)
	defer op.End(ctx, &err)
	if invalid != nil {
		return belay.Progress{}, invalid
	}
	p, err := k.paceFor(ctx, op, action, o)
	if err != nil {
		return belay.Progress{}, err
	}
	if err := k.beat(ctx, op, action); err != nil {
		return belay.Progress{Done: isLost(err)}, err
	}
	return belay.Progress{RetryAfter: p.interval}, nil
}

// Complete ends an action with [Continue] or [Abandon], in one attempt. A repeat
// is harmless, and fails with [ErrLost]: AWS doesn't say how an action ended.
func (k *Keeper) Complete(ctx context.Context, action Action, result Result, opts ...func(*HoldOptions)) (err error) {
	o := check.Options(opts)
	invalid := cmp.Or(action.clean(), o.clean(), result.cleanFinal())
	ctx, op := k.observer.Begin(ctx, "complete lifecycle action", action.resource(), o.OnEvent)
	defer op.End(ctx, &err)
	if invalid != nil {
		return invalid
	}
	return k.complete(ctx, op, action, result)
}

func (k *Keeper) beat(ctx context.Context, op *observe.Op, a Action, sdk ...func(*autoscaling.Options)) error {
	in := &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook}
	in.InstanceId, in.LifecycleActionToken = a.ids()
	_, err := k.client.RecordLifecycleActionHeartbeat(ctx, in, sdk...)
	err = classify("autoscaling:RecordLifecycleActionHeartbeat", err)
	if op.Beat(ctx, err); err != nil {
		return err
	}
	op.Step(ctx, StepBeat, "heartbeat recorded")
	return nil
}

func (k *Keeper) complete(ctx context.Context, op *observe.Op, a Action, result Result) error {
	in := &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &a.Group, LifecycleHookName: &a.Hook, LifecycleActionResult: aws.String(string(result)),
	}
	in.InstanceId, in.LifecycleActionToken = a.ids()
	if _, err := k.client.CompleteLifecycleAction(ctx, in, sendOnce); err != nil {
		return classify("autoscaling:CompleteLifecycleAction", err)
	}
	op.Step(ctx, StepComplete, "completed with "+string(result))
	return nil
}

// sendOnce turns the SDK's retries off. They would hide a lost reply, and can
// pause for longer than a hook waits.
func sendOnce(o *autoscaling.Options) { o.RetryMaxAttempts = 1 }

func classify(action awserr.Action, err error) error {
	err = awserr.Wrap(action, err)
	if notActive(err) {
		return lost(err)
	}
	return err
}

// notActive reports whether AWS itself has said that the action is over.
func notActive(err error) bool {
	return awserr.Says(err, "No active Lifecycle Action") || awserr.Says(err, "AutoScalingGroup name not found")
}

func lost(why error) error {
	return errclass.New(ErrLost.Error()+": "+why.Error(), false, ErrLost, why)
}
