package cycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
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
		err = j.retry(ctx, func(ctx context.Context) error { return j.findOrPlan(ctx, nodes) })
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
	j.resume()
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
	return j.undo(ctx, j.withProgress(err))
}

// resume sets a cycle running, and its time limits afresh.
func (j *job) resume() {
	j.Phase, j.Since = phaseRunning, time.Now()
	if j.Batch != nil {
		j.Batch.Waiting = time.Time{}
	}
}
