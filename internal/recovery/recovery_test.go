package recovery_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/recovery"
)

func TestWaitGivesEachStateItsOwnTime(t *testing.T) {
	limits, began := recovery.Limits{Timeout: 9 * time.Minute, ScaleDown: 30 * time.Second}, time.Now()
	for name, c := range map[string]struct {
		states          []recovery.State
		after           time.Duration
		left            bool // a replica has left meanwhile
		awaited, failed bool
	}{
		"missing for a moment":          {[]recovery.State{recovery.Missing}, 29 * time.Second, false, true, false},
		"scaled down":                   {[]recovery.State{recovery.Missing}, 30 * time.Second, false, false, false},
		"slow to stop":                  {[]recovery.State{recovery.Stopping}, time.Hour, false, true, false},
		"slow to start":                 {[]recovery.State{recovery.Unready}, 9 * time.Minute, false, true, false},
		"never started":                 {[]recovery.State{recovery.Unready}, 10 * time.Minute, false, true, true},
		"moving one replica at a time":  {[]recovery.State{recovery.Unready}, time.Hour, true, true, false},
		"crashing":                      {[]recovery.State{recovery.Crashing}, 4 * time.Minute, false, true, true},
		"crashing while another starts": {[]recovery.State{recovery.Crashing, recovery.Unready}, 4 * time.Minute, false, true, false},
	} {
		wait, health := recovery.Wait{Baseline: recovery.Baseline{"shop/web": 2}}, recovery.Health{Remaining: 5}
		for _, state := range c.states {
			health.Short = append(health.Short, recovery.Shortfall{Key: "shop/web", Resource: recovery.Resource("shop/web"), Have: 1, Want: 2, State: state})
		}
		_, _, err := wait.Judge(health, limits, began)
		require.NoError(t, err, name)
		if c.left {
			health.Remaining--
		}
		awaited, scaledDown, err := wait.Judge(health, limits, began.Add(c.after))
		require.Equal(t, c.awaited, len(awaited.Short) > 0, name)
		require.Equal(t, 2-len(scaledDown), wait.Baseline["shop/web"], name)
		if require.Equal(t, c.failed, err != nil, name); c.failed {
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.ErrorContains(t, err, "shop/web has 1 of 2 ready")
		}
	}
}

func TestOneReadWithoutACrashingReplicaIsNoScaleDown(t *testing.T) {
	wait, now := recovery.Wait{Baseline: recovery.Baseline{"shop/db": 1}}, time.Now()
	for _, state := range []recovery.State{recovery.Missing, recovery.Crashing, recovery.Missing} {
		now = now.Add(time.Minute)
		health := recovery.Health{Short: []recovery.Shortfall{{Key: "shop/db", Want: 1, State: state}}}
		awaited, _, err := wait.Judge(health, recovery.Limits{Timeout: time.Hour, ScaleDown: 30 * time.Second}, now)
		require.NoError(t, err)
		require.Len(t, awaited.Short, 1)
	}
}
