package cycle

import (
	"context"
	"errors"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// StartCycle makes the checks of [Manager.Cycle] and records the cycle, without
// touching a node. It needs a Key, and can be repeated: it then reports on the cycle
// that it started. Unless the report is Done, go on with [Manager.CheckCycle].
func (m *Manager) StartCycle(ctx context.Context, group string, nodes Selector, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, opCycle, group, opts, func(ctx context.Context, c *call) (belay.Progress, error) {
		if nodes = nodes.normal(); nodes.empty() {
			return belay.Progress{Done: true}, nil
		}
		return c.roll.Start(ctx, c.request(nodes))
	})
}

// CheckCycle polls once the cycle with the given Key, and takes it as far as it
// can go without waiting. It undoes nothing: after an error that is not
// [belay.Retryable], call [Manager.AbortCycle], or remove the cause and carry on.
// A timeout is reported at every poll until what it awaited has come.
func (m *Manager) CheckCycle(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, opCycle, group, opts, func(ctx context.Context, c *call) (belay.Progress, error) { return c.roll.Check(ctx) })
}

// AbortCycle is [Manager.Undo] for the cycle with the given Key, without the
// waiting. Repeat it until it is Done, or fails with an error that is not
// [belay.Retryable], which names what is left. With no such cycle it is Done.
func (m *Manager) AbortCycle(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.step(ctx, "abort cycle of auto scaling group", group, opts, func(ctx context.Context, c *call) (belay.Progress, error) {
		return c.roll.Abort(ctx)
	})
}

// Inspect reports on a group's cycle from its Lease, in one request, and changes
// nothing. The report is Done, with no Mark, if there is no unfinished cycle.
func (m *Manager) Inspect(ctx context.Context, group string) (_ Report, err error) {
	ctx, c, err := m.begin(ctx, "inspect cycle of auto scaling group", group, nil)
	defer c.op.End(ctx, &err)
	var progress belay.Progress
	if err == nil {
		progress, err = c.roll.Inspect(ctx)
	}
	return c.report(progress), err
}

// step makes a call that doesn't wait.
func (m *Manager) step(ctx context.Context, name, group string, opts []func(*CycleOptions), do func(context.Context, *call) (belay.Progress, error)) (_ Report, err error) {
	ctx, c, err := m.begin(ctx, name, group, opts)
	defer c.op.EndStep(ctx, &err)
	if err == nil && c.options.Key == "" {
		err = errclass.Invalid("Key", "the steps of a cycle need one")
	}
	var progress belay.Progress
	if err == nil {
		progress, err = do(ctx, c)
	}
	if errors.Is(err, errclass.ErrTaken) { // by another step, most likely
		err = errclass.Transient(err)
	}
	return c.report(progress), err
}
