package heartbeat_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

// preferring is an AWS that goes by one id alone when it is sent both.
type preferring struct {
	heartbeat.API
	token bool
}

func (p preferring) choose(instanceID, token *string) (_, _ *string) {
	switch {
	case instanceID == nil || token == nil:
		return instanceID, token
	case p.token:
		return nil, token
	}
	return instanceID, nil
}

func (p preferring) RecordLifecycleActionHeartbeat(ctx context.Context, in *autoscaling.RecordLifecycleActionHeartbeatInput, opts ...func(*autoscaling.Options)) (*autoscaling.RecordLifecycleActionHeartbeatOutput, error) {
	in.InstanceId, in.LifecycleActionToken = p.choose(in.InstanceId, in.LifecycleActionToken)
	return p.API.RecordLifecycleActionHeartbeat(ctx, in, opts...)
}

func (p preferring) CompleteLifecycleAction(ctx context.Context, in *autoscaling.CompleteLifecycleActionInput, opts ...func(*autoscaling.Options)) (*autoscaling.CompleteLifecycleActionOutput, error) {
	in.InstanceId, in.LifecycleActionToken = p.choose(in.InstanceId, in.LifecycleActionToken)
	return p.API.CompleteLifecycleAction(ctx, in, opts...)
}

func TestOldTokenIsLostWhicheverIDAWSPrefers(t *testing.T) {
	for _, token := range []bool{false, true} {
		terminating(t, time.Minute, func(t *testing.T, w world) {
			w.Keeper = heartbeat.New(preferring{autoscaling.NewFromConfig(w.Config()), token})
			old := w.action
			old.Token = "11111111-1111-4111-8111-111111111111"
			require.ErrorIs(t, w.Hold(t.Context(), old, w.never), heartbeat.ErrLost)
			require.ErrorIs(t, w.Complete(t.Context(), old, heartbeat.Continue), heartbeat.ErrLost)
			require.Zero(t, w.state().Beats)

			require.NoError(t, w.hold(workFor(2*time.Minute)))
			w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
		})
	}
}
