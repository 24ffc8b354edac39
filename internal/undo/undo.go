// Package undo is the one way that a failed operation takes its changes back.
package undo

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// ErrNothing is a step's answer when it finds nothing of ours to take back. Its
// resource is then neither undone nor left.
var ErrNothing = errors.New("nothing to undo")

// Step takes back one change. Plan one too for a change that a lost reply could hide.
type Step struct {
	Resource belay.Resource
	// Remedy is the command to offer if the resource is left.
	Remedy string
	// Do is polled as by [poll.Until], and is done only once it has seen the
	// change gone. It may fail with [ErrNothing], or with [Leave].
	Do func(context.Context) (belay.Progress, error)
	// Quiet is for a step that only waits, or only helps another. Its start is not reported.
	Quiet bool
	// BestEffort makes the step neither undone nor left. Its failure is only a warning.
	BestEffort bool
	// Explain, if set, may reword the leftover of a step that failed or ran out of time.
	Explain func(*belay.Leftover)
}

// Once adapts a call that is done when it succeeds to [Step.Do].
func Once(call func(context.Context) error) func(context.Context) (belay.Progress, error) {
	return func(ctx context.Context) (belay.Progress, error) { return belay.Progress{Done: true}, call(ctx) }
}

type leftError struct {
	error
	state belay.LeftState
}

func (e leftError) Unwrap() error { return e.error }

// Leave ends a step with its resource left in the given state. A step that fails
// in any other way leaves it [belay.LeftFailed].
func Leave(state belay.LeftState, reason error) error {
	return leftError{errclass.Final(reason), state}
}

func (s Step) run(ctx context.Context, op *observe.Op, limit time.Duration) error {
	ctx, cancel := poll.WithTimeout(ctx, limit.Round(time.Millisecond))
	defer cancel()
	return poll.Until(ctx, op, s.Do)
}

func (s Step) leftover(err error) belay.Leftover {
	left := belay.Leftover{Resource: s.Resource, State: belay.LeftFailed, Reason: err, Remedy: s.Remedy}
	var chosen leftError
	if errors.As(err, &chosen) {
		left.State = chosen.state
	}
	if s.Explain != nil {
		s.Explain(&left)
	}
	return left
}
