package drain_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// brief is a drain with every part of a cordon, that soon gives up.
var brief = options{Timeout: 20 * time.Second, Taint: true, ExcludeFromLoadBalancers: true}

// kubernetes/kubernetes#37592, awesomenix/drainsafe#1
func TestFailedDrainLiftsOnlyOurCordon(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.AddWorkload(cluster.Workload{Name: "kv", Node: "b"})
		w.AddBudget(cluster.Budget{Workload: "kv", MinAvailable: "1"})
		w.EditNode("b", func(n *corev1.Node) {
			cordonByHand(n)
			n.Labels[corev1.LabelNodeExcludeBalancers] = "admin"
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "admin", Effect: corev1.TaintEffectNoSchedule})
		})
		before := w.Node("b")

		results, err := w.manager.DrainAll(t.Context(), []string{"a", "b"}, with(brief))

		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, results[0].Err).Undone)
		assert.Empty(t, belay.Leftovers(err))
		w.assertPristine("a")
		after := w.Node("b")
		assert.Equal(t, before.Spec, after.Spec)
		assert.Equal(t, before.Labels, after.Labels)
		assert.Empty(t, after.Annotations)
	})
}

func TestUndoKeepsWhatOthersAddedMeanwhile(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		taint := func() {
			w.EditNode("a", func(n *corev1.Node) {
				n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
			})
		}
		w.cloud.Inject(belaytest.Before(patches, taint).Skip(1).Once()) // between undo's read and its write
		_, err := w.drain(brief)
		assert.Empty(t, failure(t, err).Left)
		w.assertPristine("a")
		assert.True(t, hasTaint(w.Node("a"), "theirs"))
	})
}

func TestCordonByHandJustBeforeOursIsNotOurs(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.cloud.Inject(belaytest.Before(patches, func() { w.EditNode("a", cordonByHand) }).Once())
		_, err := w.drain(options{Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.True(t, w.Node("a").Spec.Unschedulable)
		assert.Zero(t, w.mark())
	})
}

func TestCancelledDrainIsUndoneAndListsWhatItEvicted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.add(cluster.Workload{Name: "web", Replicas: 2})
		ctx, cancel := context.WithCancel(t.Context())
		w.after(10*time.Second, cancel)

		report, err := w.drainUnder(ctx, brief)

		require.ErrorIs(t, err, context.Canceled)
		assert.EqualError(t, err, "drain node a: context canceled; "+
			"waiting for pod default/db-0: blocked by budget default/db (1 healthy, 1 needed, 0 disruptions allowed); "+
			"2 of 3 pods were told to go, and can't be put back; undone: cordon a")
		assert.Len(t, report.Removed(), 2)
		w.assertPristine("a")
		assert.True(t, w.stepsOf(belay.StepUndo)[0].Undoing)
	})
}

func TestKeepOnFailureHoldsTheCordonAndNamesIt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		o := brief
		o.KeepOnFailure = true
		_, err := w.drain(o)

		left := failure(t, err).Left
		require.Len(t, left, 1)
		assert.Equal(t, belay.LeftKept, left[0].State)
		assert.Equal(t, "kubectl uncordon a; kubectl label node a node.kubernetes.io/exclude-from-external-load-balancers-; "+
			"kubectl taint node a belay/draining-; kubectl annotate node a belay/cordon-", left[0].Remedy)
		w.assertHeld()

		_, err = w.process().Uncordon(t.Context(), "a")
		require.NoError(t, err)
		w.assertPristine("a")
	})
}

func TestKeepOnFailureKeepsNothingThatSomebodyLifted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(time.Second, func() { w.EditNode("a", uncordonByHand) })
		_, err := w.drain(options{KeepOnFailure: true, Taint: true})
		assert.Empty(t, belay.Leftovers(err))
		w.assertPristine("a")
	})
}

func TestFailedDrainLeavesAnEarlierHeldCordonAsItWas(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		_, err := w.process().Cordon(t.Context(), "a", with(options{Key: "k"}))
		require.NoError(t, err)
		before := w.Node("a")
		o := brief
		o.Key = "k"

		_, err = w.drain(o)

		require.ErrorIs(t, err, belay.ErrTimeout)
		after := w.Node("a")
		assert.Equal(t, before.Spec, after.Spec)
		assert.Equal(t, before.Annotations, after.Annotations)
		assert.NotContains(t, after.Labels, corev1.LabelNodeExcludeBalancers)
	})
}

func TestUndoThatFailsIsNamedBesideTheCause(t *testing.T) {
	each(t, map[string]belaytest.Fault{"denied": belaytest.Deny(patches), "outage": belaytest.Fail("kube:*")}, func(t *testing.T, w *world, fault belaytest.Fault) {
		w.addStuck()
		w.after(5*time.Second, func() { w.cloud.Inject(fault) })

		_, err := w.drain(options{Timeout: 20 * time.Second, UndoTimeout: time.Minute})

		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.NotErrorIs(t, err, belay.ErrDenied)
		left := failure(t, err).Left
		require.Len(t, left, 1)
		assert.Equal(t, cordonOfA, left[0].Resource)
		assert.Equal(t, belay.LeftFailed, left[0].State)
		assert.Equal(t, w.mark().Remedy, left[0].Remedy)
		assert.Equal(t, belay.MarkLive, w.mark().State)
		assert.LessOrEqual(t, w.elapsed(), 81*time.Second)
	})
}

func TestDrainStopsEvictingOnceItsCordonIsGone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 5})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
		w.after(3*time.Second, func() { w.EditNode("a", uncordonByHand) })

		report, err := w.drain(brief)

		require.ErrorIs(t, err, drain.ErrNotCordoned)
		assert.ErrorIs(t, err, belay.ErrConflict)
		assert.False(t, belay.Retryable(err))
		assert.Len(t, report.Removed(), 1)
		w.assertPristine("a")
	})
}

func TestCordonWhoseMarkWasRemovedIsNamedAndLeft(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(3*time.Second, func() { w.EditNode("a", func(n *corev1.Node) { delete(n.Annotations, markKey) }) })
		_, err := w.drain(options{})
		require.ErrorIs(t, err, drain.ErrNotCordoned)
		assert.Equal(t, belay.LeftUnknown, failure(t, err).Left[0].State)
		assert.True(t, w.Node("a").Spec.Unschedulable)
	})
}

func TestPanicInACallbackStopsGoroutinesAndUndoesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 20})
		assert.PanicsWithValue(t, "bug", func() {
			_, _ = w.manager.Drain(t.Context(), "a", with(options{OnEvent: func(e belay.Event) {
				if e.Step == drain.StepEvict {
					panic("bug")
				}
			}}))
		})
		assert.Equal(t, belay.MarkLive, w.mark().State)
	})
}

func TestKeepOnFailureLeavesTheMarkOfALaterAttempt(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		first := make(chan error)
		go func() {
			_, err := w.process().Drain(t.Context(), "a", with(options{Key: "k", Timeout: time.Minute, KeepOnFailure: true}))
			first <- err
		}()
		time.Sleep(5 * time.Second)

		_, err := w.drain(options{Key: "k", Timeout: 2 * time.Minute})

		assert.Empty(t, belay.Leftovers(<-first))
		w.assertPristine("a")
		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, err).Undone)
	})
}

func TestPodThatWasEvictedAndThenSkippedStillCounts(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.add(cluster.Workload{Name: "web", Replicas: 2})
		w.StopKubelet("a")
		_, err := w.drain(options{Timeout: time.Minute, SkipTerminatingAfter: time.Second})
		assert.ErrorContains(t, err, "2 of 3 pods were told to go")
	})
}
