// Package undo is the one way that a failed operation takes its changes back.
package undo

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// ErrNothing is a step's answer when it finds nothing of ours to take back. Its
// resource is then neither undone nor left.
var ErrNothing = errors.New("nothing to undo")

// Step takes back one change. Push it before making the change, if a lost reply
// could hide that the change was made.
type Step struct {
	Resource belay.Resource
	// Remedy is the command to offer if the resource is left.
	Remedy string
	// Do is polled as by [poll.Until], and is done only once it has seen the
	// change gone. It may fail with [ErrNothing], or with [Leave].
	Do func(context.Context) (belay.Progress, error)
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

// Stack holds an operation's steps. The zero value is empty, and it is safe for
// concurrent use. Nothing runs it on a panic, so a bug deletes nothing.
type Stack struct {
	mu    sync.Mutex
	steps []*Step
}

// Push adds a step. Call drop once the change is to stay, or is known not to have been made.
func (s *Stack) Push(step Step) (drop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, &step)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.steps = slices.DeleteFunc(s.steps, func(other *Step) bool { return other == &step })
	}
}

// Fail runs and removes the steps, newest first, and returns cause with what was
// undone and left. If there is neither, it returns cause itself.
//
// It ignores the cancellation of ctx and goes on past a failed step. Half of
// timeout is there for whichever steps need it, and the other half is reserved in
// equal parts, so that a step stuck on an outage can't starve the later ones.
func (s *Stack) Fail(ctx context.Context, op *observe.Op, timeout time.Duration, cause error) error {
	s.mu.Lock()
	steps := s.steps
	s.steps = nil
	s.mu.Unlock()

	ctx = observe.Undoing(context.WithoutCancel(ctx))
	failed := &belay.Error{Op: op.String(), Cause: cause}
	end := time.Now().Add(timeout)
	for i, step := range slices.Backward(steps) {
		op.Emit(ctx, belay.Event{Step: belay.StepUndo, Resource: step.Resource, Message: "undoing", Err: cause})
		reserved := timeout / time.Duration(2*len(steps)) * time.Duration(i)
		switch err := step.run(ctx, op, time.Until(end)-reserved); {
		case err == nil:
			failed.Undone = append(failed.Undone, step.Resource)
		case !errors.Is(err, ErrNothing):
			left := step.leftover(err)
			op.Left(ctx, left)
			failed.Left = append(failed.Left, left)
		}
	}
	if len(failed.Undone)+len(failed.Left) == 0 {
		return cause
	}
	return failed
}

func (s *Step) run(ctx context.Context, op *observe.Op, limit time.Duration) error {
	ctx, cancel := poll.WithTimeout(ctx, limit.Round(time.Millisecond))
	defer cancel()
	return poll.Until(ctx, op, s.Do)
}

func (s *Step) leftover(err error) belay.Leftover {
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
