package heartbeat_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

func TestFailedBeatIsRetriedBeforeTheHookLapses(t *testing.T) {
	for name, c := range map[string]struct {
		fault    belaytest.Fault
		interval time.Duration
	}{
		"first beat":    {belaytest.Throttle(beat).Times(5), 0},
		"throttled":     {belaytest.Throttle(beat).Skip(3).Times(7), 0},
		"server errors": {belaytest.Fail(beat).Skip(3).Times(7), 0},
		"hung":          {belaytest.Delay(beat, time.Hour).Skip(3).Times(2), 0},
		"little room":   {belaytest.Throttle(beat).Skip(3).Times(3), 28 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			terminating(t, 30*time.Second, func(t *testing.T, w world) {
				w.Inject(c.fault)
				require.NoError(t, w.hold(workFor(10*time.Minute), every(c.interval)))
				w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
			})
		})
	}
}

func TestLapsedHookCancelsTheWorkWithTheLastError(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		w.Inject(belaytest.Throttle(beat).Skip(3))
		err := w.hold(workFor(time.Hour))
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.ErrorContains(t, err, "Throttling")
		require.False(t, belay.Retryable(err))
		time.Sleep(time.Second)
		w.requireEnded(belaytest.ActionTimedOut, belaytest.Abandon)
		require.Less(t, time.Since(w.state().Ended), 2*time.Second)
	})
}

func TestDeniedBeatFailsAtOnce(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny(beat).Skip(2))
		err := w.hold(workFor(time.Hour))
		require.ErrorIs(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, beat)
		require.Len(t, w.Calls(beat), 3)
		require.ErrorIs(t, w.hold(w.never), belay.ErrDenied)
	})
}

func TestHookThatCannotBeDescribedIsHeldWithAWarning(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.Deny(describe), belaytest.Fail(describe), belaytest.Delay(describe, time.Hour)} {
		terminating(t, 30*time.Second, func(t *testing.T, w world) {
			w.Inject(fault)
			steps := map[belay.Step]int{}
			require.NoError(t, w.hold(workFor(10*time.Minute), func(o *heartbeat.HoldOptions) {
				o.OnEvent = func(e belay.Event) { steps[e.Step]++ }
			}))
			w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
			require.Equal(t, 1, steps[belay.StepWarn])
			require.InDelta(t, w.state().Beats, steps[heartbeat.StepBeat], 1)
		})
	}
}

func TestGivenHookTimeoutNeedsNoDescribe(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		err := w.hold(workFor(time.Hour), func(o *heartbeat.HoldOptions) { o.HookTimeout = 30 * time.Second })
		require.ErrorIs(t, err, heartbeat.ErrExpired)
		require.Empty(t, w.Calls(describe))
	})
}

// holdAll holds n instances of one group at once, and returns the cloud afterwards.
func holdAll(t *testing.T, n int, d time.Duration, faults ...belaytest.Fault) *belaytest.Cloud {
	cloud := belaytest.New()
	cloud.AddGroup(belaytest.Group{Name: "web", Desired: n, Hooks: []belaytest.Hook{{Name: "drain", Timeout: 30 * time.Second}}})
	cloud.SetDesired("web", 0)
	cloud.Inject(faults...)
	keeper := heartbeat.New(autoscaling.NewFromConfig(cloud.Config()))
	var holds sync.WaitGroup
	for _, a := range cloud.LifecycleActions() {
		holds.Go(func() { assert.NoError(t, keeper.Hold(t.Context(), actionOf(a), workFor(d))) })
	}
	holds.Wait()
	return cloud
}

func TestHoldsThatBeginTogetherShareADescribeAndSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		cloud := holdAll(t, 100, 25*time.Second)
		require.Len(t, cloud.Calls(describe), 1)
		perSecond := map[time.Duration]int{}
		for _, call := range cloud.Calls(beat)[100:] {
			perSecond[call.At.Sub(began).Truncate(time.Second)]++
		}
		for _, beats := range perSecond {
			require.Less(t, beats, 40)
		}
	})
}

// sparseHooks describes a hook with nothing but its name.
type sparseHooks struct{ *autoscaling.Client }

func (sparseHooks) DescribeLifecycleHooks(_ context.Context, in *autoscaling.DescribeLifecycleHooksInput, _ ...func(*autoscaling.Options)) (*autoscaling.DescribeLifecycleHooksOutput, error) {
	return &autoscaling.DescribeLifecycleHooksOutput{LifecycleHooks: []types.LifecycleHook{{}, {LifecycleHookName: &in.LifecycleHookNames[0]}}}, nil
}

func TestHookWithNilFieldsIsTakenForTheShortest(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		w.Keeper = heartbeat.New(sparseHooks{autoscaling.NewFromConfig(w.Config())})
		require.NoError(t, w.hold(workFor(5*time.Minute)))
	})
}
