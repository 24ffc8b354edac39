package request_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request"
)

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestRequestThatGetsNoAnswerEndsAtItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		err := request.Do(t.Context(), hang)
		require.Equal(t, request.Timeout, time.Since(began))
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.True(t, belay.Retryable(err))
		require.Equal(t, request.MaybeApplied, request.OutcomeOf(err))
	})
}

func TestOnlyARefusalShowsThatNothingWasApplied(t *testing.T) {
	require.Equal(t, request.Applied, request.OutcomeOf(nil))
	require.Equal(t, request.MaybeApplied, request.OutcomeOf(errors.New("unclassified")))
	require.Equal(t, request.NotApplied, request.OutcomeOf(errclass.Rejected(errors.New("no"))))
}

func TestGracefulAwaitsAnAnswerBrieflyAndSendsNothingAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		require.Error(t, request.Graceful(ctx, hang))
		require.Equal(t, 6*time.Second, time.Since(began))
		err := request.Graceful(ctx, func(context.Context) error { panic("sent") })
		require.Equal(t, request.NotApplied, request.OutcomeOf(err))
	})
}
