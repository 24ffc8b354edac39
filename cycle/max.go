package cycle

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/remedy"
)

var errMaxInUse = errors.New("the desired size is above the old maximum")

func (j *job) full(more int) string {
	return fmt.Sprintf("%s is full: its desired size is %d and its maximum %d, with no room for %d more, and RaiseMax is not set",
		j.name, j.group.Desired, j.group.Max, more)
}

// makeRoom is done when the desired size can rise by more.
func (j *job) makeRoom(ctx context.Context, more int) (belay.Progress, error) {
	live := j.group.Max
	raise := &maxRaise{From: live, Prior: live, To: j.group.Desired + more}
	switch {
	case raise.To <= live:
		return next(nil)
	case !j.RaiseMax:
		return next(errclass.Conflict("%s", j.full(more)))
	case j.Max != nil && (live == j.Max.To || live == j.Max.Prior || recent(j.Changed)):
		raise.From, raise.To = j.Max.From, max(raise.To, j.Max.To)
	}
	earlier := j.Max
	j.Max = raise
	if err := j.tagGroup(ctx); err != nil {
		j.Max = earlier
		return next(err)
	}
	switch err := j.setMax(ctx, raise.To); {
	case errors.Is(err, belay.ErrDenied):
		j.Max = earlier
		return next(err)
	case err == nil && earlier != nil && earlier.To == raise.To: // the reads may lag for a while yet
		return j.wait(ctx, "AWS to show the raised maximum")
	default:
		return j.again(err)
	}
}

// restoreMax puts the maximum back, if it is still ours and the desired size fits.
// AWS would lower a desired size that does not, and terminate whatever it chose.
func (j *job) restoreMax(ctx context.Context) (belay.Progress, error) {
	if j.Max == nil {
		return next(nil)
	}
	ours := j.group.Max != j.Max.From && (j.group.Max == j.Max.To || j.group.Max == j.Max.Prior)
	fits := j.group.Desired <= j.Max.From
	switch {
	case recent(j.Changed) && (!ours || !fits || j.Batch.adding()):
		return j.wait(ctx, "AWS to show the group's sizes")
	case ours && !fits:
		return next(fmt.Errorf("%w, %d", errMaxInUse, j.Max.From))
	case ours:
		if err := j.setMax(ctx, j.Max.From); err != nil {
			return next(err)
		}
	}
	j.Max = nil
	return next(nil)
}

func (j *job) setMax(ctx context.Context, size int) error {
	if size > j.group.Max {
		j.Changed = time.Now()
	}
	if err := j.commit(ctx); err != nil {
		return err
	}
	err := change(ctx, func(ctx context.Context) error {
		// Sent once, so that each try follows a fresh read of the desired size.
		_, err := j.m.groups.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &j.name, MaxSize: aws.Int32(int32(size))}, sendOnce)
		return awserr.Wrap("autoscaling:UpdateAutoScalingGroup", err)
	})
	if err == nil {
		j.emit(ctx, belay.Event{Step: StepMaxSize, Message: fmt.Sprintf("maximum size %d to %d", j.group.Max, size)})
	}
	return err
}

// maxCommand lowers the maximum only if the desired size is known to fit. Otherwise
// running it would have AWS terminate nodes undrained.
func (j *job) maxCommand() string {
	if j.group.Name == "" || j.group.Desired > j.Max.From || j.Batch.adding() {
		return showCommand(j.name)
	}
	return remedy.Command("aws", "autoscaling", "update-auto-scaling-group", "--auto-scaling-group-name", j.name, "--max-size", strconv.Itoa(j.Max.From))
}

// sendOnce turns the SDK's retries off, since they would repeat a change whose reply was lost.
func sendOnce(o *autoscaling.Options) { o.RetryMaxAttempts = 1 }
