package asg_test

import (
	"encoding/json"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func TestIncreaseAddsToTheLiveSizeAndWaitsForService(t *testing.T) {
	for weight, instances := range map[int]int{0: 12, 4: 3} {
		withScaler(t, belaytest.Group{Desired: 4, Weight: weight, WarmPool: 1}, func(t *testing.T, w scaling) {
			w.SetDesired("web", 8)
			inc, err := w.scaler.Increase(t.Context(), "web", 4)
			require.NoError(t, err)
			require.Equal(t, asg.Resize{Group: "web", From: 8, To: 12, Proven: true}, inc.Resize)
			require.Equal(t, 12, w.cached().Desired)
			require.Len(t, w.Group("web").Instances, instances)
			require.Len(t, inc.Launched, instances/3)
			for _, id := range inc.Launched {
				require.EqualValues(t, "InService", w.Instance(id).Lifecycle)
			}
		})
	}
}

func TestIncreaseIsRefusedByName(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2, Max: 4}, func(t *testing.T, w scaling) {
		for delta, want := range map[int]string{0: "not positive", -1: "not positive", 3: "above the maximum, 4", math.MaxInt: "above the maximum"} {
			_, err := w.scaler.Increase(t.Context(), "web", delta)
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, want)
		}
		w.UpdateGroup("web", func(g *belaytest.Group) { g.Suspended = []string{"Launch"} })
		_, err := w.scaler.Increase(t.Context(), "web", 1)
		require.ErrorContains(t, err, "Launch process is suspended")
		w.requireNoWrites(t)
	})
}

func TestFailedLaunchesGiveTheReasonAndKeepTheSize(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.FailLaunches("web", 1, "You are not authorized to use launch template")
		began := time.Now()
		inc, err := w.scaler.Increase(t.Context(), "web", 3)
		var failed *asg.LaunchError
		require.ErrorAs(t, err, &failed)
		require.ErrorContains(t, err, "not authorized to use launch template")
		require.Less(t, time.Since(began), 2*time.Minute)
		require.Len(t, inc.Launched, 1)
		require.Equal(t, belay.LeftKept, belay.Leftovers(err)[0].State)
		require.Equal(t, 5, w.desired())

		w.Configure(func(o *belaytest.Options) { o.PageSize = 1 })
		failures, err := w.scaler.LaunchFailures(t.Context(), "web", began)
		require.NoError(t, err)
		require.Equal(t, failed.Failures, failures)
		failures, err = w.scaler.LaunchFailures(t.Context(), "web", time.Now())
		require.NoError(t, err)
		require.Empty(t, failures)
	})
}

func TestIncreaseOutlastsABriefShortage(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		time.AfterFunc(20*time.Second, w.FailLaunches("web", 0, "none in this zone"))
		_, err := w.scaler.Increase(t.Context(), "web", 1)
		require.NoError(t, err)
		require.Len(t, w.Group("web").Instances, 3)
	})
}

func TestIncreaseAddsOnceWhateverBefallsItsRequest(t *testing.T) {
	for name, tc := range map[string]struct {
		fault  belaytest.Fault
		proven bool
	}{
		"lost reply":   {belaytest.LoseReply(resizeCall), false},
		"late":         {belaytest.ApplyLate(resizeCall, 20*time.Second), false},
		"server error": {belaytest.Fail(resizeCall), true},
		"throttled":    {belaytest.Throttle(resizeCall), true},
	} {
		t.Run(name, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
				w.lag(10 * time.Second)
				w.Inject(tc.fault.Once())
				inc, err := w.scaler.Increase(t.Context(), "web", 3)
				require.NoError(t, err)
				require.Equal(t, asg.Resize{Group: "web", From: 5, To: 8, Proven: tc.proven}, inc.Resize)
				require.Equal(t, 8, w.cached().Desired)
				require.Len(t, w.survivors(), 8)
			})
		})
	}
}

func TestLostReplyNeverOverwritesAnAutoscaler(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.LoseReply(resizeCall).Once(), belaytest.After(resizeCall, func() { w.SetDesired("web", 20) }).Once())
		inc, err := w.scaler.StartIncrease(t.Context(), "web", 1)
		require.NoError(t, err)
		require.False(t, inc.Proven)
		require.Equal(t, 20, w.desired())
	})
}

func TestUnclearStartNamesTheDoubt(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.ApplyLate(resizeCall, 20*time.Second))
		_, err := w.scaler.StartIncrease(t.Context(), "web", 1)
		require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
		require.ErrorContains(t, err, "desired size 5 to 6 may have been applied")
		require.False(t, belay.Retryable(err))
		require.Len(t, w.survivors(), 6)
	})
}

func TestConcurrentIncreasesAddUpThoughReadsLag(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling) {
		w.lag(10 * time.Second)
		var wg sync.WaitGroup
		for delta := 1; delta <= 4; delta++ {
			wg.Go(func() {
				_, err := w.scaler.Increase(t.Context(), "web", delta)
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		require.Equal(t, 11, w.desired())
	})
}

func TestIncreaseStepsRepeatAcrossProcesses(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		upTo := func(o *asg.IncreaseOptions) { o.UpTo = 4 }
		_, err := w.scaler.StartIncrease(t.Context(), "web", 2, upTo)
		require.NoError(t, err)
		again, err := w.another().StartIncrease(t.Context(), "web", 2, upTo)
		require.NoError(t, err)
		require.False(t, again.Done)

		stored, err := json.Marshal(again)
		require.NoError(t, err)
		var inc asg.Increase
		require.NoError(t, json.Unmarshal(stored, &inc))
		for !inc.Done {
			time.Sleep(inc.RetryAfter)
			inc, err = w.another().CheckIncrease(t.Context(), inc)
			require.NoError(t, err)
		}
		require.Equal(t, 4, w.desired())
		require.EqualValues(t, "InService", w.Instance(w.Group("web").Instances[3]).Lifecycle)
	})
}

func TestIncreaseBesideAScaleIn(t *testing.T) {
	for name, ours := range map[string]bool{"of an old instance": false, "of ours": true} {
		t.Run(name, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
				time.AfterFunc(10*time.Second, func() { w.ScaleIn(w.Group("web").Instances[map[bool]int{true: 2}[ours]]) })
				_, err := w.scaler.Increase(t.Context(), "web", 1)
				if ours {
					require.ErrorIs(t, err, belay.ErrConflict)
				} else {
					require.NoError(t, err)
				}
				require.Equal(t, 2, w.desired())
			})
		})
	}
}

func TestFailedIncreaseIsRetryableOnlyIfARepeatAddsNothing(t *testing.T) {
	for upTo, retryable := range map[int]bool{0: false, 6: true, 7: true, 10: false} {
		withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
			hurried := func(o *asg.IncreaseOptions) { o.UpTo, o.Timeout = upTo, time.Second }
			_, err := w.scaler.Increase(t.Context(), "web", 2, hurried)
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.Equal(t, retryable, belay.Retryable(err), upTo)

			first := w.desired()
			_, _ = w.scaler.Increase(t.Context(), "web", 2, hurried)
			require.Equal(t, retryable, w.desired() == first, upTo)
		})
	}
}
