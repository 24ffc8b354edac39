package cycle_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

const writeLease = "kube:update leases"

func TestLostReplyToTheReleaseIsNoTakeover(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.Inject(belaytest.After("autoscaling:DeleteTags", func() { w.Inject(belaytest.LoseReply(writeLease).Once()) }).Once())
		report, err := w.Cycle(t.Context(), group, all)
		require.NoError(t, err)
		require.True(t, report.Done)
		w.requireTidy()
	})
}

func TestDisplacedOwnerDoesNotCordonOrGuardAgain(t *testing.T) {
	for _, guarded := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			w.block(0)
			if guarded { // by somebody else, so that only the cordon is ours
				w.cluster.EditNode(w.name(0), func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, guardKey, "true") })
			}
			aborted := make(chan time.Time, 1)
			_, err := w.Cycle(t.Context(), group, all, keyed, once(drain.StepEvict, func() {
				time.AfterFunc(30*time.Second, func() {
					// This one's undo is held up once the old node is back in service.
					other := w.NewProcess()
					w.Inject(belaytest.Crash("kube:list nodes").From(other))
					_, _ = newManager(other, w.cluster).AbortCycle(t.Context(), group, keyed)
					if !guarded {
						w.cluster.EditNode(w.name(0), func(n *corev1.Node) { clear(n.Annotations) })
					}
					aborted <- time.Now()
				})
			}))
			require.ErrorIs(t, err, belay.ErrConflict)
			since := <-aborted
			for _, call := range w.Calls("kube:patch nodes") {
				require.True(t, call.At.Before(since), "it patched %s afterwards", call.Resource)
			}
		})
	}
}

func TestUndoAttachesThoughTheClusterIsDown(t *testing.T) {
	for _, outage := range []belaytest.Fault{belaytest.Fail("kube:*"), belaytest.Delay("kube:*", time.Hour)} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := w.Cycle(ctx, group, all, detaching, once(drain.StepEvict, func() { w.Inject(outage); cancel() }))
			require.Contains(t, leftKinds(err), belay.KindCordon)
			require.Equal(t, w.old, w.survivors())
		})
	}
}

func TestHeldCycleWhoseRecordIsLostCanBeUndone(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		_, _ = w.Cycle(t.Context(), group, all, detaching, brief, func(o *cycle.CycleOptions) { o.KeepOnFailure = true })
		w.setNote(t, "")
		_, err := w.Recover(t.Context(), group)
		require.ErrorContains(t, err, "held, not abandoned")
		_, err = w.Undo(t.Context(), group)
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		w.requireNoMarks()
		require.Equal(t, w.old, w.survivors())
	})
}

func TestRecoveryWithoutTheRecordSparesAnAutoscalersInstance(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.CrashAfter(detach), detaching)
		w.setNote(t, "")
		time.Sleep(8 * time.Minute)
		_, err := w.Recover(t.Context(), group, once(cycle.StepAttach, func() { w.ScaleOut(group) }))
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Empty(t, w.Calls(terminate))
	})
}

func TestCycleTooLargeToRecordIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.AddGroup(belaytest.Group{Name: group, Desired: 600, Max: 1200})
		_, err := newManager(cloud.NewProcess(), cluster.New(cloud)).Cycle(t.Context(), group, all, batchOf(600))
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "600 nodes, 600 at a time, are too many")
		require.Empty(t, cloud.Calls("kube:create leases"))
	})
}

func TestLostReplyToTheReleaseHidesNoLeftover(t *testing.T) {
	loseRelease := func(w *world) {
		w.Inject(belaytest.After("autoscaling:DeleteTags", func() { w.Inject(belaytest.LoseReply(writeLease).Once()) }).Once())
	}
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.FailLaunches(group, 0, "no capacity")
		_, err := w.StartCycle(t.Context(), group, all, keyed)
		require.NoError(t, err)
		_, _ = w.drive((*cycle.Manager).CheckCycle)
		loseRelease(w)
		_, err = w.drive((*cycle.Manager).AbortCycle, without(cycle.FeatureGiveUp))
		require.Contains(t, leftKinds(err), belay.KindCapacity)
	})
	inWorld(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world) {
		_, err := w.StartCycle(t.Context(), group, all, keyed, raising)
		require.NoError(t, err)
		loseRelease(w)
		_, err = w.drive((*cycle.Manager).CheckCycle, once(cycle.StepRemoved, func() { w.ScaleOut(group) }))
		require.Equal(t, []belay.Kind{belay.KindMaxSize}, leftKinds(err))
	})
}
