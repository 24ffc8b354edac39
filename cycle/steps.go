package cycle

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/lease"
)

// StartCycle makes the checks of [Manager.Cycle] and records the cycle, without
// touching a node. It needs a Key, and can be repeated: it then reports on the cycle
// that it started. Unless the report is Done, go on with [Manager.CheckCycle].
func (m *Manager) StartCycle(ctx context.Context, group string, nodes Selector, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, opName, group, opts, func(ctx context.Context, j *job) (belay.Progress, error) {
		if err := j.findOrPlan(ctx, nodes); err != nil || !j.unfinished() || j.o.DryRun {
			return next(err)
		}
		return j.again(j.save(ctx))
	})
}

// CheckCycle polls once the cycle with the given Key, and takes it as far as it
// can go without waiting. It undoes nothing: after an error that is not
// [belay.Retryable], call [Manager.AbortCycle], or remove the cause and carry on.
// A timeout is reported at every poll until what it awaited has come.
func (m *Manager) CheckCycle(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, opName, group, opts, func(ctx context.Context, j *job) (belay.Progress, error) {
		if err := j.open(ctx); err != nil {
			return next(err)
		}
		if j.unfinished() && !j.keyed() {
			return next(errOtherKey())
		}
		if err := j.resumable(); err != nil || !j.unfinished() {
			return next(err)
		}
		if j.o.DryRun {
			return j.again(nil)
		}
		if j.Phase == phaseHeld {
			j.resume()
		}
		progress, err := j.advance(ctx)
		if err != nil && !j.ended {
			err = j.leave(err, errors.New("a step undoes nothing"))
		}
		return progress, err
	})
}

// AbortCycle is [Manager.Undo] for the cycle with the given Key, without the
// waiting. Repeat it until it is Done, or fails with an error that is not
// [belay.Retryable], which names what is left. With no such cycle it is Done.
func (m *Manager) AbortCycle(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, "abort cycle of auto scaling group", group, opts, func(ctx context.Context, j *job) (belay.Progress, error) {
		switch err := j.open(ctx); {
		case err != nil || !j.unfinished():
			return next(err)
		case !j.keyed():
			return next(errOtherKey())
		case j.o.DryRun:
			return next(nil)
		}
		if j.Phase != phaseUndoing || !j.lease.Live() {
			j.Phase, j.Since = phaseUndoing, time.Now()
		}
		if err := j.commit(ctx); err != nil {
			return next(err)
		}
		progress, err := j.tryUndo(ctx, errUndone())
		if j.ended {
			return next(unlessClean(err))
		}
		return progress, err
	})
}

// Inspect reports on a group's cycle from its Lease, in one request, and changes
// nothing. The report is Done, with no Mark, if there is no unfinished cycle.
func (m *Manager) Inspect(ctx context.Context, group string) (_ Report, err error) {
	ctx, j, err := m.begin(ctx, "inspect cycle of auto scaling group", group, nil)
	defer j.op.End(ctx, &err)
	if err == nil {
		err = j.open(ctx)
	}
	if j.unreadable != nil {
		return j.report(belay.Progress{}), nil
	}
	return j.report(belay.Progress{Done: err == nil && !j.unfinished()}), err
}

func (m *Manager) step(ctx context.Context, name, group string, opts []func(*CycleOptions), do func(context.Context, *job) (belay.Progress, error)) (_ Report, err error) {
	ctx, j, err := m.begin(ctx, name, group, opts)
	defer j.op.End(ctx, &err)
	if err == nil && j.o.Key == "" {
		err = errclass.Invalid("Key", "the steps of a cycle need one")
	}
	var progress belay.Progress
	if err == nil {
		progress, err = do(ctx, j)
	}
	if errors.Is(err, lease.ErrTaken) { // by another step, most likely
		err = errclass.Transient(err)
	}
	return j.report(progress), err
}

func errOtherKey() error { return errclass.Conflict("the group's cycle has another key") }
