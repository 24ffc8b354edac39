package heartbeat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request/awsreq"
)

// Beat sends one heartbeat, and says when the next is due. Once the action is
// over it fails with [ErrLost], and the progress is done.
func (k *Keeper) Beat(ctx context.Context, action Action, opts ...func(*HoldOptions)) (_ belay.Progress, err error) {
	ctx, o, invalid := k.begin(ctx, "extend lifecycle action", action, opts)
	defer o.op.End(ctx, &err)
	if invalid != nil {
		return belay.Progress{}, invalid
	}
	p, err := o.choosePace(ctx, readOnce)
	if err != nil {
		return belay.Progress{}, err
	}
	if err := o.beat(ctx, callTimeout); err != nil {
		return belay.Progress{Done: isLost(err)}, err
	}
	return belay.Progress{RetryAfter: p.interval}, nil
}

// Complete ends an action with [Continue] or [Abandon], in one attempt. A repeat
// is harmless, and fails with [ErrLost]: AWS doesn't say how an action ended.
func (k *Keeper) Complete(ctx context.Context, action Action, result Result, opts ...func(*HoldOptions)) (err error) {
	ctx, o, invalid := k.begin(ctx, "complete lifecycle action", action, opts)
	defer o.op.End(ctx, &err)
	if err := cmp.Or(invalid, result.clean()); err != nil {
		return err
	}
	return o.complete(ctx, result)
}

// callTimeout keeps one hung call from using up a hook's time for retries.
const callTimeout = 10 * time.Second

func (o operation) beat(ctx context.Context, limit time.Duration, sdk ...func(*autoscaling.Options)) error {
	in := &autoscaling.RecordLifecycleActionHeartbeatInput{AutoScalingGroupName: &o.action.Group, LifecycleHookName: &o.action.Hook}
	in.InstanceId, in.LifecycleActionToken = o.action.ids()
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := awsreq.Write(limited, "autoscaling:RecordLifecycleActionHeartbeat", o.keeper.client.RecordLifecycleActionHeartbeat, in, sdk...)
	if o.op.Beat(ctx, lostIfInactive(err)); err != nil {
		return lostIfInactive(err)
	}
	o.op.Step(ctx, StepBeat, "heartbeat recorded")
	return nil
}

func (o operation) complete(ctx context.Context, result Result) error {
	in := &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &o.action.Group, LifecycleHookName: &o.action.Hook, LifecycleActionResult: aws.String(string(result)),
	}
	in.InstanceId, in.LifecycleActionToken = o.action.ids()
	limited, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, _, err := awsreq.Once(limited, "autoscaling:CompleteLifecycleAction", o.keeper.client.CompleteLifecycleAction, in, sendOnce); err != nil {
		return lostIfInactive(err)
	}
	o.op.Step(ctx, StepComplete, "completed with "+string(result))
	return nil
}

// sendOnce turns the SDK's retries off. They would hide a lost reply, and can
// pause for longer than a hook waits.
func sendOnce(o *autoscaling.Options) { o.RetryMaxAttempts = 1 }

// inactive reports whether AWS itself has said that the action, or its group, is no more.
func inactive(err error) bool {
	return errors.Is(err, awserr.ErrNoLifecycleAction) || errors.Is(err, belay.ErrNotFound)
}

func lostIfInactive(err error) error {
	if inactive(err) {
		return lost(err)
	}
	return err
}

func lost(why error) error  { return errclass.Final(fmt.Errorf("%w: %w", ErrLost, why)) }
func isLost(err error) bool { return errors.Is(err, ErrLost) }
