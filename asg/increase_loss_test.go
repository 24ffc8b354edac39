package asg_test

import (
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

// increaseBothWays runs test with the blocking call, and with steps that move between processes.
func increaseBothWays(t *testing.T, spec belaytest.Group, test func(t *testing.T, w scaling, increase func(delta int) error)) {
	t.Run("blocking", func(t *testing.T) {
		withScaler(t, spec, func(t *testing.T, w scaling) {
			test(t, w, func(delta int) error {
				_, err := w.scaler.Increase(t.Context(), "web", delta)
				return err
			})
		})
	})
	t.Run("steps", func(t *testing.T) {
		withScaler(t, spec, func(t *testing.T, w scaling) {
			test(t, w, func(delta int) error {
				inc, err := w.scaler.StartIncrease(t.Context(), "web", delta)
				for err == nil && !inc.Done && time.Since(inc.Started) < time.Hour {
					time.Sleep(inc.RetryAfter)
					inc, err = w.another().CheckIncrease(t.Context(), inc)
				}
				return err
			})
		})
	})
}

// beforeEachPoll does something to each new instance, before a read can show it.
func (w scaling) beforeEachPoll(do func(id string)) {
	w.Inject(belaytest.Before(describeCall, func() {
		for _, i := range w.Instances() {
			if !slices.Contains(w.ids, i.ID) && i.Lifecycle != types.LifecycleStateTerminating {
				do(i.ID)
			}
		}
	}))
}

func requireLaunchError(t *testing.T, err error, reason string) {
	t.Helper()
	var launch *asg.LaunchError
	require.ErrorAs(t, err, &launch)
	require.ErrorContains(t, launch, reason)
	require.Len(t, belay.Leftovers(err), 1)
}

func TestInstancesThatKeepDyingInTheirLaunchHookFailAnIncrease(t *testing.T) {
	spec := belaytest.Group{Desired: 1, Hooks: []belaytest.Hook{{Name: "join", Transition: belaytest.Launching, Timeout: time.Minute}}}
	increaseBothWays(t, spec, func(t *testing.T, _ scaling, increase func(int) error) {
		began := time.Now()
		err := increase(3)
		requireLaunchError(t, err, "terminated before it entered service")
		require.NotErrorIs(t, err, belay.ErrTimeout)
		require.Less(t, time.Since(began), 6*time.Minute)
	})
}

func TestTimeoutOfAnIncreaseSaysWhatWasLost(t *testing.T) {
	spec := belaytest.Group{Desired: 1, Hooks: []belaytest.Hook{{Name: "join", Transition: belaytest.Launching, Timeout: 10 * time.Minute}}}
	withScaler(t, spec, func(t *testing.T, w scaling) {
		_, err := w.scaler.Increase(t.Context(), "web", 3)
		require.ErrorIs(t, err, belay.ErrTimeout)
		requireLaunchError(t, err, "terminated before it entered service")
	})
}

func TestNewInstancesThatAreUnhealthyFailAnIncrease(t *testing.T) {
	increaseBothWays(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling, increase func(int) error) {
		w.beforeEachPoll(w.SetUnhealthy)
		err := increase(3)
		requireLaunchError(t, err, "is unhealthy")
		require.NotErrorIs(t, err, belay.ErrTimeout)
	})
}

func TestNewInstancesThatKeepBeingReplacedFailAnIncrease(t *testing.T) {
	increaseBothWays(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling, increase func(int) error) {
		w.Configure(func(o *belaytest.Options) { o.Latency = time.Nanosecond })
		w.beforeEachPoll(func(id string) {
			if w.Instance(id).Lifecycle == types.LifecycleStateInService {
				w.Kill(id)
			}
		})
		err := increase(3)
		requireLaunchError(t, err, "entered service, and has left it")
		require.NotErrorIs(t, err, belay.ErrTimeout)
	})
}

func TestIncreaseOutlivesAFewLosses(t *testing.T) {
	increaseBothWays(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling, increase func(int) error) {
		w.Configure(func(o *belaytest.Options) { o.LaunchTime = 4 * time.Minute })
		w.SetUnhealthy(w.ids[0]) // which is not of this increase's making
		for _, at := range []time.Duration{time.Minute, 3 * time.Minute} {
			time.AfterFunc(at, func() { all := w.Group("web").Instances; w.Kill(all[len(all)-1]) })
		}
		w.Inject(belaytest.Deny("autoscaling:DescribeScalingActivities").Skip(20))
		require.NoError(t, increase(1))
	})
}
