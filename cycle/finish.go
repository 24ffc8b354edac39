package cycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

// finish ends a cycle that has no batch under way, and either no node left or an order to stop.
func (j *job) finish(ctx context.Context) (belay.Progress, error) {
	if progress, err := j.restoreMax(ctx); !progress.Done && !errors.Is(err, errMaxInUse) {
		return progress, err
	}

	if len(j.Todo) > 0 {
		if err := j.holdMarks(ctx); err != nil {
			return next(err)
		}
		stopped := errclass.Final(j.withProgress(ErrStopped), context.Canceled)
		return j.close(ctx, phaseHeld, &belay.Error{Op: j.op.String(), Cause: stopped, Left: append(j.sizesLeft(), j.keptMark(ErrStopped))})
	}
	for _, left := range j.sizesLeft() {
		j.op.Left(ctx, left)
	}
	if err := j.unmarkGroup(ctx); err != nil {
		return next(err)
	}
	return j.close(ctx, phaseDone, j.finalError())
}

// sizesLeft names the sizes that stay raised, once the cycle has put back all that it can.
func (j *job) sizesLeft() []belay.Leftover {
	if j.Max == nil {
		return j.surplus()
	}
	reason := fmt.Errorf("%w, %d", errMaxInUse, j.Max.From)
	return append(j.surplus(), belay.Leftover{Resource: j.resource(belay.KindMaxSize), State: belay.LeftKept, Reason: reason, Remedy: showCommand(j.name)})
}

// finalError is the error of a cycle that has replaced every node. It goes by the record
// alone, so that a repeat under the same key gets the same.
func (j *job) finalError() error {
	if left := j.sizesLeft(); len(left) > 0 {
		return &belay.Error{Op: j.op.String(), Cause: errors.New("every node was replaced, but the group's sizes can't be put back"), Left: left}
	}
	return nil
}

// close gives the Lease up, and then answers with outcome. From here on only this is
// repeated: after a release whose reply was lost, any other write would look like a takeover.
func (j *job) close(ctx context.Context, last phase, outcome error) (belay.Progress, error) {
	final, note := *j.record, ""
	if final.Phase = last; last != phaseDone || j.Key != "" {
		note = final.String()
	}
	j.closing = func(ctx context.Context) (belay.Progress, error) {
		if err := j.release(ctx, note); err != nil {
			return next(err)
		}
		j.Phase = last
		return next(outcome)
	}
	return j.closing(ctx)
}

// withProgress adds to a failure how much of the cycle is done, and stays done.
func (j *job) withProgress(cause error) error {
	if _, total := j.counts(); len(j.Replaced) > 0 {
		return fmt.Errorf("%w; %d of %d nodes were replaced", cause, len(j.Replaced), total)
	}
	return cause
}

// keep holds a failed batch as it is.
func (j *job) keep(ctx context.Context, cause error) error {
	ctx, cancel := poll.WithTimeout(context.WithoutCancel(ctx), j.o.UndoTimeout)
	defer cancel()
	reason := errors.New("KeepOnFailure is set")
	err := poll.Retry(ctx, j.op, j.holdMarks)
	if err == nil {
		err = poll.Retry(ctx, j.op, func(ctx context.Context) error { return j.release(ctx, j.String()) })
	}
	if err != nil {
		reason = fmt.Errorf("%w, but the marks will expire: %w", reason, err)
	}
	return j.leave(cause, reason)
}

// holdMarks takes the deadline off every mark.
func (j *job) holdMarks(ctx context.Context) error {
	j.Phase = phaseHeld
	if err := j.commit(ctx); err != nil {
		return err
	}
	if _, err := j.markGroup(ctx); err != nil {
		return err
	}
	if err := j.readNodes(ctx); err != nil {
		return err
	}
	_, err := j.guardNodes(ctx)
	return err
}

// leave undoes nothing, and names all that the cycle has changed or may have.
func (j *job) leave(cause, reason error) error {
	left := append([]belay.Leftover{j.keptMark(reason)}, j.surplus()...)
	add := func(r belay.Resource, reason, remedy string) {
		left = append(left, belay.Leftover{Resource: r, State: belay.LeftKept, Reason: errclass.New(reason, false), Remedy: remedy})
	}
	if j.Max != nil {
		add(j.resource(belay.KindMaxSize), "it is raised", j.maxCommand())
	}
	if j.Batch.adding() {
		add(j.resource(belay.KindCapacity), "the desired size is raised", showCommand(j.name))
	}
	for _, m := range j.Batch.members() {
		if m.Tagged && m.alive() {
			add(j.instance(m), "it may be detached", attachCommand(j.name, m.InstanceID))
		}
		if m.Name != "" && m.Fate != fateRemoved {
			add(belay.Resource{Kind: belay.KindNode, ID: m.Name}, "it may be cordoned or guarded", describeCommand(m.Name))
		}
	}
	return &belay.Error{Op: j.op.String(), Cause: j.withProgress(cause), Left: left}
}

func (j *job) keptMark(reason error) belay.Leftover {
	return belay.Leftover{Resource: j.resource(belay.KindGroup), State: belay.LeftKept, Reason: reason, Remedy: showCommand(j.name)}
}
