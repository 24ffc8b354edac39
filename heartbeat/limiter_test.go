package heartbeat_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

func TestPaceRecoversOnceTheHookCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		cloud := account{holds: 500, hook: 5 * time.Minute, throttled: 6 * time.Second}.hold(t, 7*time.Minute, nil)
		require.Empty(t, lapsed(cloud))
		require.Less(t, len(cloud.Calls(describe)), 30)
		late := slices.DeleteFunc(cloud.Calls(beat), func(c belaytest.Call) bool {
			return c.At.Sub(began) < 5*time.Minute || c.At.Sub(began) >= 5*time.Minute+100*time.Second
		})
		require.InDelta(t, 500, len(late), 100, "each should beat once in a third of the timeout")
	})
}

func TestHoldsThatFitTheRateLimitAllLastAndGetNoWarning(t *testing.T) {
	for _, holds := range []int{300, 450} {
		synctest.Test(t, func(t *testing.T) {
			cloud := account{holds: holds, hook: time.Minute}.hold(t, 3*time.Minute, func(e belay.Event) {
				assert.NotErrorIs(t, e.Err, heartbeat.ErrOverloaded)
			})
			require.Zero(t, len(lapsed(cloud)), "of %d", holds)
		})
	}
}

func TestHoldsThatCannotFitAreWarnedOfBeforeAnyLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var warned atomic.Pointer[time.Time]
		cloud := account{holds: 400, hook: 30 * time.Second}.hold(t, time.Minute, func(e belay.Event) {
			if now := time.Now(); e.Step == belay.StepWarn && errors.Is(e.Err, heartbeat.ErrOverloaded) && warned.CompareAndSwap(nil, &now) {
				assert.ErrorContains(t, e.Err, "400 holds need 13.3 calls a second")
			}
		})
		require.NotNil(t, warned.Load())
		require.NotEmpty(t, lapsed(cloud))
		for _, action := range lapsed(cloud) {
			require.True(t, action.Ended.IsZero() || warned.Load().Before(action.Ended))
		}
	})
}

func TestHoldNearestToLapsingGoesFirst(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		w.AddGroup(belaytest.Group{Name: "batch", Desired: 900, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Hour}}})
		w.SetDesired("batch", 0)
		w.Inject(belaytest.RateLimit("autoscaling:*", 10, 10))
		var holds sync.WaitGroup
		holds.Go(func() { assert.NoError(t, w.hold(workFor(3*time.Minute))) })
		time.Sleep(time.Second)
		for _, a := range w.LifecycleActions()[1:] {
			holds.Go(func() { assert.NoError(t, w.Hold(t.Context(), actionOf(a), workFor(2*time.Minute))) })
		}
		holds.Wait()
		require.Zero(t, len(lapsed(w.Cloud)))
	})
}
