package drain_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// reconcile calls Evict, each time from a new process, until it is done.
func (w *world) reconcile(o options) drain.Status {
	w.t.Helper()
	for range 200 {
		began := time.Now()
		status, err := w.process().Evict(w.t.Context(), "a", with(o))
		require.NoError(w.t, err)
		require.Less(w.t, time.Since(began), time.Second, "a step never waits")
		if status.Done {
			return status
		}
		require.Positive(w.t, status.RetryAfter)
		time.Sleep(status.RetryAfter)
	}
	require.FailNow(w.t, "never done")
	return drain.Status{}
}

func TestStepsDrainFromAnyProcess(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 12, Volume: true})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "3"})
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
		l := w.timeline()
		o := options{Key: "k", DaemonSets: drain.DaemonSetsEvict, WaitForVolumes: true, ExcludeFromLoadBalancers: true, LoadBalancerDelay: 10 * time.Second}
		o.UID = w.cordon(o).UID

		w.reconcile(o)

		assert.Equal(t, 14, w.calls(evictions))
		assert.Len(t, w.left(), 1, "the DaemonSet's replacement")
		assert.Empty(t, w.Node("a").Status.VolumesAttached)
		assert.Greater(t, l.asked["web-0"], 10*time.Second)
		assert.Greater(t, l.asked["dns-0"], l.gone["web-9"])
		w.assertHeld()
	})
}

func TestEvictSaysWhatBlocksAndForcesCountingFromTheCordon(t *testing.T) {
	each(t, map[string][]belaytest.Fault{"readable": nil, "unreadable": {belaytest.Deny(budgetLists)}}, func(t *testing.T, w *world, faults []belaytest.Fault) {
		w.addStuck()
		w.cloud.Inject(faults...)
		l := w.timeline()
		o := options{Force: drain.ForceAll, ForceAfter: time.Minute}
		w.cordon(o)

		status, err := w.manager.Evict(t.Context(), "a", with(o))
		require.NoError(t, err)
		assert.False(t, status.Done || status.Changed)
		assert.Equal(t, "db", status.Blockers[0].Budgets[0].Name)

		w.reconcile(o)
		assert.InDelta(t, 61, l.asked["db-0"].Seconds(), 1.5)
	})
}

func TestStepsTouchNoPodWithoutOurCordon(t *testing.T) {
	each(t, map[string]func(*world){
		"none":        func(*world) {},
		"by hand":     func(w *world) { w.EditNode("a", cordonByHand) },
		"another key": func(w *world) { w.cordon(options{Key: "other"}) },
		"lifted":      func(w *world) { w.cordon(options{Key: "k"}); w.EditNode("a", uncordonByHand) },
		"expired":     func(w *world) { w.cordon(options{Key: "k", ExpireAfter: time.Second}); time.Sleep(3 * time.Second) },
		"doomed":      func(w *world) { w.cordon(options{Key: "k"}); w.cordon(options{Doomed: true}) },
	}, func(t *testing.T, w *world, arrange func(*world)) {
		arrange(w)
		status, err := w.manager.Check(t.Context(), "a", with(options{Key: "k"}))
		require.ErrorIs(t, err, drain.ErrNotCordoned)
		assert.False(t, status.Done)

		w.add(cluster.Workload{Name: "web"})
		_, err = w.manager.Evict(t.Context(), "a", with(options{Key: "k"}))
		require.ErrorIs(t, err, drain.ErrNotCordoned)
		assert.Zero(t, w.calls(evictions))
	})
}

func TestCheckSeesAPodThatLandedAfterTheDrain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		o := options{Key: "k", UID: w.mustDrain(options{Key: "k"}).UID}
		status, err := w.manager.Check(t.Context(), "a", with(o))
		require.NoError(t, err)
		assert.True(t, status.Done)

		w.add(cluster.Workload{Name: "late"})
		status, err = w.manager.Check(t.Context(), "a", with(o))
		require.NoError(t, err)
		assert.False(t, status.Done)
		assert.Zero(t, w.calls(evictions))

		w.DeleteNode("a")
		w.AddNode("a")
		_, err = w.manager.Check(t.Context(), "a", with(o))
		assert.ErrorIs(t, err, drain.ErrReplaced)
	})
}

// atlassian-labs/cyclops#65
func TestStepsCarryOnAfterThePinnedNodeIsDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		o := options{UID: w.cordon(options{}).UID}
		w.DeleteNode("a")

		assert.True(t, w.reconcile(o).NodeGone)
		assert.Empty(t, w.left())
		status, err := w.manager.Uncordon(t.Context(), "a", with(o))
		require.NoError(t, err)
		assert.True(t, status.Done)
	})
}

func TestStepsNeitherRetryNorUndo(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cloud.Inject(belaytest.LoseReply(patches).Once())
		_, err := w.manager.Cordon(t.Context(), "a")
		assert.True(t, belay.Retryable(err))
		assert.Equal(t, belay.LeftUnknown, failure(t, err).Left[0].State)
		w.cordon(options{})

		restore := w.cloud.Inject(belaytest.Throttle(evictions))
		_, err = w.manager.Evict(t.Context(), "a")
		assertUnchanged(t, err)
		assert.True(t, belay.Retryable(err))
		assert.Equal(t, 1, w.calls(evictions))
		restore()

		ctx, cancel := context.WithCancel(t.Context())
		w.cloud.Inject(belaytest.After(evictions, cancel))
		_, err = w.manager.Evict(ctx, "a")
		require.ErrorIs(t, err, context.Canceled)
		assert.Empty(t, failure(t, err).Undone)
		w.assertHeld()
	})
}

func TestCheckNamesEveryPodThatKeepsItFromBeingDone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cordon(options{})
		status, err := w.manager.Check(t.Context(), "a")
		require.NoError(t, err)
		assert.False(t, status.Done)
		assert.Equal(t, "pod default/web-0: it has not been asked to leave", status.Blockers.String())
	})
}
