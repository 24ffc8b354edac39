package undo_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/undo"
)

var (
	errCause = errors.New("cause")
	errBusy  = errclass.Transient(errors.New("busy"))
)

func TestStepsRunNewestFirstPastFailuresAfterCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stack undo.Stack
		var ran []string
		push := func(id string, answers ...error) func() {
			return stack.Push(undo.Step{Resource: belay.Resource{ID: id}, Remedy: "fix " + id, Do: undo.Once(func(context.Context) (err error) {
				ran, err, answers = append(ran, id), answers[0], answers[1:]
				return err
			})})
		}
		push("flaky", errBusy, nil)
		drop := push("dropped")
		push("nothing", undo.ErrNothing)
		push("kept", undo.Leave(belay.LeftKept, errBusy))
		push("denied", belay.ErrDenied)
		drop()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()

		var failed *belay.Error
		require.ErrorAs(t, stack.Fail(ctx, &observe.Op{}, time.Minute, errCause), &failed)

		require.Equal(t, []string{"denied", "kept", "nothing", "flaky", "flaky"}, ran)
		require.Same(t, errCause, failed.Cause)
		require.Equal(t, []belay.Resource{{ID: "flaky"}}, failed.Undone)
		require.Len(t, failed.Left, 2)
		require.Equal(t, belay.Leftover{Resource: belay.Resource{ID: "denied"}, State: belay.LeftFailed, Reason: belay.ErrDenied, Remedy: "fix denied"}, failed.Left[0])
		require.Equal(t, belay.LeftKept, failed.Left[1].State)
		require.Same(t, errCause, stack.Fail(ctx, &observe.Op{}, time.Minute, errCause), "steps run once")
	})
}

func TestStuckStepsDoNotStarveTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stack undo.Stack
		stack.Push(undo.Step{Do: undo.Once(func(ctx context.Context) error {
			time.Sleep(10 * time.Second)
			return ctx.Err()
		})})
		for range 19 {
			stack.Push(undo.Step{Do: undo.Once(func(context.Context) error { return errBusy })})
		}
		began := time.Now()

		var failed *belay.Error
		require.ErrorAs(t, stack.Fail(t.Context(), &observe.Op{}, 10*time.Minute, errCause), &failed)

		require.Len(t, failed.Undone, 1)
		require.Len(t, failed.Left, 19)
		require.ErrorIs(t, failed.Left[0].Reason, errBusy)
		require.LessOrEqual(t, time.Since(began), 10*time.Minute)
	})
}
