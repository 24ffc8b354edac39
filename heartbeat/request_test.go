package heartbeat_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

func TestStepsEndWhenTheirCallNeverAnswers(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.Inject(belaytest.Hang("*"))
		began := time.Now()
		_, beatErr := w.Beat(t.Context(), w.action)
		completeErr := w.Complete(t.Context(), w.action, heartbeat.Continue)
		for _, err := range []error{beatErr, completeErr} {
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.True(t, belay.Retryable(err))
		}
		require.Less(t, time.Since(began), 30*time.Second, "the shortest hook would have lapsed")
	})
}

func TestHoldOutlastsOneBadAnswerToAnyCall(t *testing.T) {
	for _, action := range []string{describe, beat, complete} {
		for _, fault := range []func(string) belaytest.Fault{belaytest.Hang, belaytest.Expire} {
			terminating(t, 30*time.Second, func(t *testing.T, w world) {
				w.Inject(fault(action).Once())
				require.NoError(t, w.hold(workFor(time.Minute)), action)
				w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
			})
		}
	}
}

func TestExpiredCredentialsHaveAsLongAsTheHookToRefresh(t *testing.T) {
	terminating(t, time.Hour, func(t *testing.T, w world) {
		require.NoError(t, w.hold(func(ctx context.Context) error {
			defer w.Inject(belaytest.Expire("*"))()
			return workFor(50 * time.Minute)(ctx)
		}))
	})
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.Inject(belaytest.Expire(beat).Skip(1))
		err := w.hold(workFor(time.Hour))
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.ErrorContains(t, err, "ExpiredToken")
	})
}

// unknownKey lets the first beat through, and then for half an hour answers as AWS does to a key that it doesn't know.
type unknownKey struct {
	heartbeat.API
	began time.Time
}

func (c unknownKey) RecordLifecycleActionHeartbeat(
	ctx context.Context, in *autoscaling.RecordLifecycleActionHeartbeatInput, opts ...func(*autoscaling.Options),
) (*autoscaling.RecordLifecycleActionHeartbeatOutput, error) {
	if since := time.Since(c.began); since > time.Second && since < 30*time.Minute {
		return nil, &smithy.GenericAPIError{Code: "InvalidClientTokenId", Fault: smithy.FaultClient}
	}
	return c.API.RecordLifecycleActionHeartbeat(ctx, in, opts...)
}

func TestHoldOutlastsCredentialsThatAreUnknownForAWhile(t *testing.T) {
	terminating(t, time.Hour, func(t *testing.T, w world) {
		w.Keeper = heartbeat.New(unknownKey{autoscaling.NewFromConfig(w.Config()), time.Now()})
		require.NoError(t, w.hold(workFor(90*time.Minute)))
	})
}

func TestNilClientIsNamed(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.Keeper = heartbeat.New(nil)
		_, startErr := w.Start(t.Context(), w.action)
		_, beatErr := w.Beat(t.Context(), w.action)
		for _, err := range []error{w.hold(w.never), startErr, beatErr, w.Complete(t.Context(), w.action, heartbeat.Continue)} {
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, "client")
		}
	})
}
