package undo

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

// Plan is steps in the order in which they run. Nothing runs one on a panic, so a bug deletes nothing.
type Plan []Step

// Fail runs the plan, and returns cause with what was undone and left. If there is
// neither, it returns cause itself.
func (p Plan) Fail(ctx context.Context, op *observe.Op, timeout time.Duration, cause error) error {
	failed := &belay.Error{Op: op.String(), Cause: cause}
	if p.Run(ctx, op, timeout, failed); len(failed.Undone)+len(failed.Left) == 0 {
		return cause
	}
	return failed
}

// Run polls each step to its end, and adds what came of it to failed.
//
// It ignores the cancellation of ctx and goes on past a failed step. Half of
// timeout is there for whichever steps need it, and the other half is reserved in
// equal parts, so that a step stuck on an outage can't starve the later ones.
func (p Plan) Run(ctx context.Context, op *observe.Op, timeout time.Duration, failed *belay.Error) {
	ctx = observe.Undoing(context.WithoutCancel(ctx))
	end := time.Now().Add(timeout)
	for i, step := range p {
		step.announce(ctx, op, failed)
		reserved := timeout / time.Duration(2*len(p)) * time.Duration(len(p)-1-i)
		step.record(ctx, op, step.run(ctx, op, time.Until(end)-reserved), failed)
	}
}

// Try is [Plan.Run] without the waiting, for a step form. It gives each step one try,
// and stops at the first that needs another, with that step's error if it had one.
// Once timeout has passed since began, it leaves such a step and goes on.
//
// Every try starts from the top. For the last to report what Run would, a step must
// go on answering nil, not [ErrNothing], for a change that an earlier try took back.
func (p Plan) Try(ctx context.Context, op *observe.Op, began time.Time, timeout time.Duration, failed *belay.Error) (belay.Progress, error) {
	ctx = observe.Undoing(ctx)
	results := make([]error, len(p))
	for i, step := range p {
		progress, err := step.Do(ctx)
		switch pending := belay.Retryable(err) || (err == nil && !progress.Done); {
		case ctx.Err() != nil && (pending || errors.Is(err, ctx.Err())), pending && time.Since(began) < timeout:
			failed.Undone = append(failed.Undone, p[:i].undone(results)...)
			return belay.Progress{RetryAfter: progress.RetryAfter}, err
		case pending:
			err = errclass.FinalTimeout(timeout, "", err)
		}
		results[i] = err
	}
	for i, step := range p {
		step.announce(ctx, op, failed)
		step.record(ctx, op, results[i], failed)
	}
	return belay.Progress{Done: true}, nil
}

func (p Plan) undone(results []error) (undone []belay.Resource) {
	for i, step := range p {
		if results[i] == nil && !step.BestEffort {
			undone = append(undone, step.Resource)
		}
	}
	return undone
}

func (s Step) announce(ctx context.Context, op *observe.Op, failed *belay.Error) {
	if !s.Quiet {
		op.Emit(ctx, belay.Event{Step: belay.StepUndo, Resource: s.Resource, Message: "undoing", Err: failed.Cause})
	}
}

func (s Step) record(ctx context.Context, op *observe.Op, result error, failed *belay.Error) {
	switch {
	case s.BestEffort && result != nil:
		op.Warn(ctx, "can't undo "+s.Resource.String(), result)
	case s.BestEffort:
	case result == nil:
		failed.Undone = append(failed.Undone, s.Resource)
	case !errors.Is(result, ErrNothing):
		left := s.leftover(result)
		op.Left(ctx, left)
		failed.Left = append(failed.Left, left)
	}
}
