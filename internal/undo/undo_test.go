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

func TestStepsRunInOrderPastFailuresAfterCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plan undo.Plan
		var ran []string
		add := func(id string, answers ...error) {
			plan = append(plan, undo.Step{Resource: belay.Resource{ID: id}, Remedy: "fix " + id, Do: undo.Once(func(context.Context) (err error) {
				ran, err, answers = append(ran, id), answers[0], answers[1:]
				return err
			})})
		}
		add("denied", belay.ErrDenied)
		add("kept", undo.Leave(belay.LeftKept, errBusy))
		add("nothing", undo.ErrNothing)
		add("flaky", errBusy, nil)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()

		var failed *belay.Error
		require.ErrorAs(t, plan.Fail(ctx, &observe.Op{}, time.Minute, errCause), &failed)

		require.Equal(t, []string{"denied", "kept", "nothing", "flaky", "flaky"}, ran)
		require.Same(t, errCause, failed.Cause)
		require.Equal(t, []belay.Resource{{ID: "flaky"}}, failed.Undone)
		require.Len(t, failed.Left, 2)
		require.Equal(t, belay.Leftover{Resource: belay.Resource{ID: "denied"}, State: belay.LeftFailed, Reason: belay.ErrDenied, Remedy: "fix denied"}, failed.Left[0])
		require.Equal(t, belay.LeftKept, failed.Left[1].State)
		require.Same(t, errCause, undo.Plan{}.Fail(ctx, &observe.Op{}, time.Minute, errCause))
	})
}

func TestStuckStepsDoNotStarveTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var plan undo.Plan
		for range 19 {
			plan = append(plan, undo.Step{Do: undo.Once(func(context.Context) error { return errBusy })})
		}
		plan = append(plan, undo.Step{Do: undo.Once(func(ctx context.Context) error {
			time.Sleep(10 * time.Second)
			return ctx.Err()
		})})
		began := time.Now()

		var failed *belay.Error
		require.ErrorAs(t, plan.Fail(t.Context(), &observe.Op{}, 10*time.Minute, errCause), &failed)

		require.Len(t, failed.Undone, 1)
		require.Len(t, failed.Left, 19)
		require.ErrorIs(t, failed.Left[0].Reason, errBusy)
		require.LessOrEqual(t, time.Since(began), 10*time.Minute)
	})
}

func TestTryStopsAtAPendingStepUntilItsTimeIsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		step := func(id string, answer error) undo.Step {
			return undo.Step{Resource: belay.Resource{ID: id}, Do: undo.Once(func(context.Context) error { return answer })}
		}
		plan := undo.Plan{step("first", nil), step("stuck", errBusy), step("nothing", undo.ErrNothing), step("last", nil)}
		began := time.Now()

		var early, late, blocking belay.Error
		progress, err := plan.Try(t.Context(), &observe.Op{}, began, time.Minute, &early)
		require.False(t, progress.Done)
		require.ErrorIs(t, err, errBusy)
		require.Equal(t, belay.Error{Undone: []belay.Resource{{ID: "first"}}}, early)

		time.Sleep(time.Minute)
		progress, err = plan.Try(t.Context(), &observe.Op{}, began, time.Minute, &late)
		require.NoError(t, err)
		require.True(t, progress.Done)
		plan.Run(t.Context(), &observe.Op{}, time.Minute, &blocking)
		require.Equal(t, blocking.Undone, late.Undone)
		require.Len(t, late.Left, 1)
		require.Equal(t, blocking.Left[0].Resource, late.Left[0].Resource)
		require.ErrorIs(t, late.Left[0].Reason, belay.ErrTimeout)
	})
}
