package cycle

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
)

// detachesPerCall is the most instances in one detach call.
const detachesPerCall = 20

// detach takes the old instances out of the group, which then replaces them.
func (j *job) detach(ctx context.Context) (belay.Progress, error) {
	inside := filter(j.Batch.Old, func(m *member) bool { return m.alive() && !m.Out })
	if !j.Detach || len(inside) == 0 {
		return next(nil)
	}
	if slices.ContainsFunc(inside, func(m *member) bool { return m.Sent != "" || !j.inService(m) }) {
		return j.wait(ctx, "AWS to show whether %v are detached", ids(inside))
	}
	// Attaching raises the desired size, so without this room there is no way back.
	if progress, err := j.makeRoom(ctx, j.needed()); err != nil || !progress.Done {
		return progress, err
	}
	if err := j.tagInstances(ctx, inside); err != nil {
		return next(err)
	}
	for chunk := range slices.Chunk(inside, detachesPerCall) {
		err := j.send(ctx, requestDetach, chunk, func(ctx context.Context) error {
			_, err := j.m.groups.DetachInstances(ctx, &autoscaling.DetachInstancesInput{
				AutoScalingGroupName: &j.name, InstanceIds: ids(chunk), ShouldDecrementDesiredCapacity: aws.Bool(false),
			}, sendOnce)
			return membershipError("autoscaling:DetachInstances", err)
		})
		if err != nil {
			return next(err)
		}
	}
	return j.again(nil)
}

// reattach is done once AWS has taken the member back, or there is nothing to take back.
func (j *job) reattach(ctx context.Context, m *member) (belay.Progress, error) {
	_, listed := j.listed[m.InstanceID]
	switch {
	case m.Sent != "":
		return j.wait(ctx, "AWS to show what came of the request to %s %s", m.Sent, m)
	case !m.alive() || !m.Out:
		return next(nil)
	case listed:
		return j.wait(ctx, "%s to finish detaching", m)
	}
	if progress, err := j.makeRoom(ctx, m.Units); err != nil || !progress.Done {
		return progress, err
	}
	return next(j.send(ctx, requestAttach, []*member{m}, func(ctx context.Context) error {
		_, err := j.m.groups.AttachInstances(ctx, &autoscaling.AttachInstancesInput{AutoScalingGroupName: &j.name, InstanceIds: []string{m.InstanceID}}, sendOnce)
		return membershipError("autoscaling:AttachInstances", err)
	}))
}

// awaitAttached waits for an attached member to be in service, gives it back the scale-in
// protection that it had, and removes its mark.
func (j *job) awaitAttached(ctx context.Context, m *member) (belay.Progress, error) {
	if m.alive() && !j.inService(m) {
		return j.wait(ctx, "%s to be in service", m)
	}
	if m.alive() && j.listed[m.InstanceID].Protected != m.Protected {
		set := j.m.scaler.Unprotect
		if m.Protected {
			set = j.m.scaler.Protect
		}
		if _, err := set(ctx, j.name, []string{m.InstanceID}); err != nil {
			return next(causeOf(err))
		}
	}
	return next(j.untagInstance(ctx, m))
}

// membershipError makes a refusal retryable if it says only that our read was behind.
func membershipError(action awserr.Action, err error) error {
	err = awserr.Wrap(action, err)
	for _, fragment := range []string{"is not part of", "is not in InService", "is already part of", "update the AutoScalingGroup sizes"} {
		if awserr.Says(err, fragment) {
			return errclass.Transient(err, belay.ErrConflict)
		}
	}
	if awserr.Code(err) == "ScalingActivityInProgress" {
		return errclass.Transient(err, belay.ErrConflict)
	}
	return err
}
