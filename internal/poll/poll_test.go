package poll_test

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
	"github.com/belay/belay/internal/poll"
)

var errBusy = errclass.Transient(errors.New("busy"))

func TestRetriesArePacedForHoursAndTheTimeoutKeepsTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := poll.WithTimeout(t.Context(), 2*time.Hour)
		defer cancel()
		calls := 0
		err := poll.Retry(ctx, &observe.Op{}, func(ctx context.Context) error {
			if calls++; calls == 300 { // this one hangs until the deadline
				<-ctx.Done()
				return ctx.Err()
			}
			return errBusy
		})
		require.EqualError(t, err, "timed out after 2h0m0s; last error: busy")
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.ErrorIs(t, err, errBusy)
		require.Equal(t, 300, calls)
	})
}

func TestFinalErrorEndsAtOnceWithItsWrapping(t *testing.T) {
	final, calls := errclass.Final(errBusy), 0
	require.Same(t, final, poll.Retry(t.Context(), &observe.Op{}, func(context.Context) error { calls++; return final }))
	require.Equal(t, 1, calls)
}

func TestUntilPausesAsAskedAndForgetsErrorsThatPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		calls := 0
		err := poll.Until(ctx, &observe.Op{}, func(context.Context) (belay.Progress, error) {
			if calls++; calls == 1 {
				return belay.Progress{}, errBusy
			}
			return belay.Progress{RetryAfter: time.Minute}, nil
		})
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.NotErrorIs(t, err, errBusy)
		require.Equal(t, 11, calls)
	})
}

func TestNothingRunsUnderAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("shutting down")
	cancel(cause)
	err := poll.Retry(ctx, &observe.Op{}, func(context.Context) error { panic("called") })
	require.ErrorIs(t, err, cause)
	require.ErrorIs(t, err, context.Canceled)
}

func TestExpiredCredentialsGetTimeToRefreshAndAreThenADenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		expired, began := errclass.Transient(errors.New("ExpiredToken"), errclass.ErrCredentials), time.Now()
		require.NoError(t, poll.Retry(t.Context(), &observe.Op{}, func(context.Context) error {
			if time.Since(began) < 90*time.Second {
				return expired
			}
			return nil
		}))

		began = time.Now()
		err := poll.Retry(t.Context(), &observe.Op{}, func(context.Context) error { return expired })
		require.ErrorIs(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, "credentials have expired")
		require.False(t, belay.Retryable(err))
		require.Less(t, time.Since(began), 3*time.Minute)
	})
}
