package cycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/internal/poll"
)

// Cycle replaces the chosen nodes of an Auto Scaling group, and returns once the
// last is terminating and its marks are gone. It reports on errors too.
//
// A full group, a node of another group, or a pod in the first batch that may not
// be removed fails it before any change, as does another cycle of the group, with
// [belay.ErrConflict]. It takes the current batch back after a later failure, unless
// KeepOnFailure is set, and after a cancellation, unless Key or KeepOnFailure is set:
// it lifts its cordons and guards, attaches what it detached, drains and terminates
// the replacements that are then spare, and puts the maximum back.
func (m *Manager) Cycle(ctx context.Context, group string, nodes Selector, opts ...func(*CycleOptions)) (_ Report, err error) {
	ctx, j, err := m.begin(ctx, opName, group, opts)
	defer j.op.End(ctx, &err)
	if err == nil {
		err = j.retry(ctx, func(ctx context.Context) error { return j.prepare(ctx, nodes) })
	}
	if err == nil {
		err = j.run(ctx)
	}
	return j.report(belay.Progress{Done: err == nil}), err
}

// Resume carries on a group's cycle from wherever it was left, as [Manager.Cycle]
// would have. The cycle must be stopped, kept, dead for [CycleOptions.ExpireAfter],
// or under the same key. If there is none, the error is [belay.ErrNotFound].
func (m *Manager) Resume(ctx context.Context, group string, opts ...func(*CycleOptions)) (_ Report, err error) {
	ctx, j, err := m.begin(ctx, opName, group, opts)
	defer j.op.End(ctx, &err)
	if err == nil {
		err = j.retry(ctx, j.open)
	}
	if err == nil {
		err = j.resumable()
	}
	if err == nil {
		err = j.run(ctx)
	}
	return j.report(belay.Progress{Done: err == nil}), err
}

const opName = "cycle auto scaling group"

// retry repeats a call that is outside any batch, for as long as a batch may take.
func (j *job) retry(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := poll.WithTimeout(ctx, j.o.BatchTimeout)
	defer cancel()
	return poll.Retry(ctx, j.op, call)
}

// run takes the Lease, and advances the cycle to its end.
func (j *job) run(ctx context.Context) error {
	if !j.unfinished() || j.o.DryRun {
		return nil
	}
	j.wake()
	var sent bool
	err := j.retry(ctx, func(ctx context.Context) error {
		err := j.commit(ctx)
		sent = sent || !kubeerr.Rejected(err)
		return err
	})
	if err != nil && (!sent || !j.unmarked || errors.Is(err, lease.ErrTaken)) {
		return err
	}
	if err == nil {
		err = poll.Until(ctx, j.op, j.advance)
	}

	switch {
	case err == nil, j.ended:
		return err
	case errors.Is(err, lease.ErrTaken):
		return j.leave(err, errors.New("another process has taken the cycle over"))
	case ctx.Err() != nil && j.o.Key != "":
		return j.leave(err, errors.New("a cancelled cycle with a Key waits to be resumed"))
	case j.o.KeepOnFailure:
		return j.keep(ctx, err)
	}
	if ctx.Err() != nil && j.awaited != "" {
		err = fmt.Errorf("%w, %s", err, j.awaited)
	}
	return j.undo(ctx, j.tally(err))
}

// wake sets a cycle running, and its time limits afresh.
func (j *job) wake() {
	j.Phase, j.Since = phaseRunning, time.Now()
	if j.Batch != nil {
		j.Batch.Waiting = time.Time{}
	}
}

// keep holds a failed batch as it is.
func (j *job) keep(ctx context.Context, cause error) error {
	ctx, cancel := poll.WithTimeout(context.WithoutCancel(ctx), j.o.UndoTimeout)
	defer cancel()
	reason := errors.New("KeepOnFailure is set")
	if err := poll.Retry(ctx, j.op, j.hold); err != nil {
		reason = fmt.Errorf("%w, but the marks will expire: %w", reason, err)
	}
	return j.leave(cause, reason)
}

// hold takes the deadline off every mark, and gives the Lease up.
func (j *job) hold(ctx context.Context) error {
	j.Phase = phaseHeld
	if err := j.commit(ctx); err != nil {
		return err
	}
	if _, err := j.markGroup(ctx); err != nil {
		return err
	}
	if err := j.lookAtNodes(ctx); err != nil {
		return err
	}
	if _, err := j.guardNodes(ctx); err != nil {
		return err
	}
	return j.release(ctx, j.String())
}

// leave undoes nothing, and names all that the cycle has changed or may have.
func (j *job) leave(cause, reason error) error {
	left := []belay.Leftover{j.keptMark(reason)}
	add := func(r belay.Resource, reason, remedy string) {
		left = append(left, belay.Leftover{Resource: r, State: belay.LeftKept, Reason: errclass.New(reason, false), Remedy: remedy})
	}
	if j.Max != nil {
		add(j.resource(belay.KindMaxSize), "it is raised", j.maxCommand())
	}
	if b := j.Batch; b != nil && (b.Added > 0 || b.Raising != 0) {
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
	return &belay.Error{Op: j.op.String(), Cause: j.tally(cause), Left: left}
}

func (j *job) keptMark(reason error) belay.Leftover {
	return belay.Leftover{Resource: j.resource(belay.KindGroup), State: belay.LeftKept, Reason: reason, Remedy: showCommand(j.name)}
}
