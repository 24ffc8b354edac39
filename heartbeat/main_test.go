package heartbeat_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	beat     = "autoscaling:RecordLifecycleActionHeartbeat"
	complete = "autoscaling:CompleteLifecycleAction"
	describe = "autoscaling:DescribeLifecycleHooks"
)

// world is a cloud in which one instance is held by a hook.
type world struct {
	*belaytest.Cloud
	*heartbeat.Keeper
	t      *testing.T
	action heartbeat.Action
}

// terminating runs test in simulated time, with an instance under a terminate hook.
func terminating(t *testing.T, timeout time.Duration, test func(t *testing.T, w world)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain", Timeout: timeout}}})
		test(t, newWorld(t, cloud, cloud.ScaleIn(ids[0])[0]))
	})
}

func newWorld(t *testing.T, cloud *belaytest.Cloud, a belaytest.LifecycleAction) world {
	return world{cloud, heartbeat.New(autoscaling.NewFromConfig(cloud.Config())), t, actionOf(a)}
}

func actionOf(a belaytest.LifecycleAction) heartbeat.Action {
	return heartbeat.Action{Group: a.Group, Hook: a.Hook, InstanceID: a.InstanceID, Token: a.Token, Started: a.Started}
}

func (w world) hold(work func(context.Context) error, opts ...func(*heartbeat.HoldOptions)) error {
	return w.Hold(w.t.Context(), w.action, work, opts...)
}

func (w world) state() belaytest.LifecycleAction { return w.LifecycleActions()[0] }

func (w world) requireEnded(state belaytest.ActionState, result belaytest.Result) {
	w.t.Helper()
	require.Equal(w.t, state, w.state().State)
	require.Equal(w.t, result, w.state().Result)
}

// requireSilence fails if any call follows.
func (w world) requireSilence() {
	w.t.Helper()
	before := len(w.Calls("*"))
	time.Sleep(72 * time.Hour)
	require.Len(w.t, w.Calls("*"), before)
}

// workFor returns work that takes d, unless its context ends first.
func workFor(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w world) never(context.Context) error {
	w.t.Error("the work must not start")
	return nil
}

func every(d time.Duration) func(*heartbeat.HoldOptions) {
	return func(o *heartbeat.HoldOptions) { o.Interval = d }
}

func onFailure(r heartbeat.Result) func(*heartbeat.HoldOptions) {
	return func(o *heartbeat.HoldOptions) { o.FailureResult = r }
}
