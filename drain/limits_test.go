package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestForceComesWithinAShortTimeout(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		l := w.timeline()
		w.mustDrain(options{Force: drain.ForceAll, Timeout: 5 * time.Minute})
		assert.InDelta(t, 150, l.asked["db-0"].Seconds(), 1)
	})
}

func TestForceAfterBeyondTheTimeoutIsKeptWithAWarning(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.add(cluster.Workload{Name: "web"})
		_, err := w.drain(options{Force: drain.ForceAll, ForceAfter: time.Minute, Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.Equal(t, []string{"db-0"}, w.left())
		assert.Len(t, w.stepsOf(belay.StepWarn), 1)
	})
}

func TestLoadBalancerDelayThatCanOnlyTimeOutIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		o := options{ExcludeFromLoadBalancers: true, LoadBalancerDelay: time.Minute, Timeout: time.Minute}
		_, err := w.drain(o)
		assert.ErrorIs(t, err, belay.ErrInvalid)
		_, err = w.manager.DrainAll(t.Context(), []string{"a", "b"}, with(o))
		assert.ErrorIs(t, err, belay.ErrInvalid)
		plan, kept := o, o
		plan.DryRun, kept.KeepOnFailure = true, true
		w.mustDrain(plan)
		w.assertNoWrites()

		// The delay runs on under a cordon that stays.
		_, err = w.drain(kept)
		require.ErrorIs(t, err, belay.ErrTimeout)
		w.mustDrain(o)
		assert.Empty(t, w.left())
	})
}

func TestPassedDeadlineIsNotRetryable(t *testing.T) {
	each(t, map[string]time.Duration{"before the call": -time.Second, "during it": time.Minute}, func(t *testing.T, w *world, in time.Duration) {
		w.addStuck()
		_, err := w.drain(options{Deadline: w.start.Add(in)})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.False(t, belay.Retryable(err))
		w.assertPristine("a")
	})
}

func TestTimeoutBeforeTheDeadlineIsRetryable(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		_, err := w.drain(options{Timeout: time.Minute, Deadline: w.start.Add(time.Hour)})
		assert.True(t, belay.Retryable(err))
	})
}

func TestDeletionThatEndsJustBeforeTheDeadlineIsShortened(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "slow", Kind: cluster.StatefulSet, StopTime: time.Hour, Edit: graceOf(59)})
		w.add(cluster.Workload{Name: "web", StopTime: time.Hour, Edit: graceOf(3600)})
		require.NoError(t, w.Admin().CoreV1().Pods("default").Delete(t.Context(), "slow-0", metav1.DeleteOptions{}))
		l := w.timeline()
		w.mustDrain(options{Deadline: w.start.Add(time.Minute)})
		assert.InDelta(t, 55, l.gone["slow-0"].Seconds(), 1)
		assert.Equal(t, 2, w.calls(evictions), "a grace period that was cut to fit is not cut again")
	})
}
