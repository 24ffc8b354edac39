package inventory_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

func outcomes(r *inventory.Report) map[inventory.Outcome]int {
	counts := map[inventory.Outcome]int{}
	for _, f := range r.Findings {
		counts[f.Outcome]++
	}
	return counts
}

func TestRepairIsOptInAndADryRunByDefault(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		node := w.kube.NodeName(ids[1])
		w.abandonCordon(node)
		w.deleteNodes(ids[0])
		began := time.Now()

		report, err := w.manager().Repair(t.Context(), func(o *inventory.RepairOptions) { o.Kinds = inventory.RepairableKinds() })
		require.NoError(t, err)
		require.Equal(t, []string{"abandoned-cordon " + node + " planned", "instance-without-node " + ids[0] + " deferred"}, summary(report))
		w.repair(func(o *inventory.RepairOptions) { o.Kinds = nil })
		for _, call := range w.Calls("*") {
			require.False(t, call.Writes && !call.At.Before(began), call.Action)
		}

		report = w.repair(func(o *inventory.RepairOptions) { o.Kinds = []inventory.Kind{" Abandoned-Cordon "} })
		require.Equal(t, []string{"abandoned-cordon " + node + " repaired", "instance-without-node " + ids[0]}, summary(report))
		require.False(t, w.kube.Node(node).Spec.Unschedulable)
		require.True(t, w.running(ids[0]))
	})
}

func TestNodeThatComesBackSavesItsInstance(t *testing.T) {
	for name, after := range map[string]time.Duration{"between the sightings": 30 * time.Second, "while its pods are awaited": 119 * time.Second} {
		inCase(t, name, func(t *testing.T, w *world) {
			id := w.workers(2)[0]
			w.deleteNodes(id)
			time.AfterFunc(after, func() { w.register(id) })
			require.Equal(t, []string{"instance-without-node " + id + " cleared"}, summary(w.repair()))
			require.Empty(t, w.Calls(terminate))
		})
	}
	inCase(t, "while the terminate is throttled", func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		w.deleteNodes(id)
		w.Inject(belaytest.Before(terminate, func() { w.register(id) }).Once(), belaytest.Throttle(terminate).Once())
		require.Equal(t, []string{"instance-without-node " + id + " cleared"}, summary(w.repair()))
		require.Empty(t, w.writes(time.Time{}))
	})
	inCase(t, "during the repair before", func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.deleteNodes(ids[0], ids[1])
		w.Inject(belaytest.After(terminate, func() { w.register(ids[1]) }).Once())
		require.Equal(t, []string{"instance-without-node " + ids[0] + " repaired", "instance-without-node " + ids[1] + " cleared"}, summary(w.repair()))
		require.True(t, w.running(ids[1]))
	})
}

func TestOneSightingIsNotEnough(t *testing.T) {
	inCase(t, "only the second", func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.deleteNodes(ids[0])
		time.AfterFunc(30*time.Second, func() { w.deleteNodes(ids[1]) })
		w.repair()
		require.True(t, w.running(ids[1]))
	})
	inCase(t, "of each of two Nodes with one name", func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.staleNode("stale", ids[0])
		again := w.kube.Node("stale")
		again.UID, again.ResourceVersion = "", ""
		time.AfterFunc(30*time.Second, func() {
			w.kube.DeleteNode("stale")
			w.kube.Add(again)
		})
		require.Equal(t, []string{"node-without-instance stale cleared"}, summary(w.repair()))
		require.NotNil(t, w.kube.Node("stale"))
	})
}

func TestNodeThatTurnsReadyAsItIsDeletedSurvives(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.staleNode("stale", w.workers(2)[0])
		w.Inject(belaytest.Before("kube:delete nodes", func() {
			w.kube.EditNode("stale", func(n *corev1.Node) {
				n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
			})
		}).Once())
		require.Equal(t, []string{"node-without-instance stale cleared"}, summary(w.repair()))
		require.NotNil(t, w.kube.Node("stale"))
	})
}

func TestNodeThatAFinalizerHoldsIsDeletedOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.staleNode("stale", w.workers(2)[0])
		w.kube.EditNode("stale", func(n *corev1.Node) { n.Finalizers = []string{"example.com/hold"} })
		w.repair()
		require.Contains(t, w.requireLeftAlone("node-without-instance stale").Findings[0].Evidence, "finalizer")
	})
}

func TestPassStopsAtItsCap(t *testing.T) {
	for name, c := range map[string]struct {
		fleet, most int
		share       float64
		want        int
	}{
		"a tenth of the fleet": {fleet: 20, want: 2},
		"five":                 {fleet: 20, share: 1, want: 5},
		"a number":             {fleet: 20, share: 1, most: 3, want: 3},
		"always one":           {fleet: 8, want: 1},
	} {
		inCase(t, name, func(t *testing.T, w *world) {
			w.deleteNodes(w.workers(c.fleet)[:7]...)
			report := w.repair(func(o *inventory.RepairOptions) { o.MaxRepairs, o.MaxShare = c.most, c.share })
			require.Equal(t, map[inventory.Outcome]int{inventory.OutcomeRepaired: c.want, inventory.OutcomeDeferred: 7 - c.want}, outcomes(report))
			require.Len(t, w.writes(time.Time{}), c.want)
		})
	}
}

func TestRefusedRepairDoesNotUseUpTheCap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		node := w.kube.NodeName(ids[1])
		w.abandonCordon(node)
		w.deleteNodes(ids[0])
		w.Inject(belaytest.Deny("kube:patch nodes"))

		report, err := w.manager().Repair(t.Context(), everything, func(o *inventory.RepairOptions) { o.MaxRepairs = 1 })
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Equal(t, []string{"abandoned-cordon " + node + " failed", "instance-without-node " + ids[0] + " repaired"}, summary(report))
		left := belay.Leftovers(err)
		require.Len(t, left, 1, "the error names what the pass had changed")
		require.Equal(t, ids[0], left[0].Resource.ID)
	})
}

func TestDeniedTerminateChangesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		w.Inject(belaytest.Deny(terminate))
		report, err := w.manager().Repair(t.Context(), everything)
		require.ErrorIs(t, err, belay.ErrDenied)
		require.NotErrorAs(t, err, new(*belay.Error))
		require.Contains(t, report.Findings[0].Message, terminate)
	})
}

func TestLostReplyIsSettledByLooking(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.staleNode("stale", ids[0])
		w.deleteNodes(ids[1])
		w.Inject(belaytest.LoseReply(terminate), belaytest.LoseReply("kube:delete nodes"))
		require.Equal(t, map[inventory.Outcome]int{inventory.OutcomeRepaired: 2}, outcomes(w.repair()))
		require.Equal(t, []string{terminate, "kube:delete nodes"}, w.writes(time.Time{}))
		require.Equal(t, 3, w.Group("workers").Desired)
	})
}

func TestTerminateThatCannotBeSettledIsNamed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		w.deleteNodes(id)
		w.Inject(belaytest.CrashAfter(terminate))
		_, err := w.manager().Repair(t.Context(), everything)
		left := belay.Leftovers(err)
		require.Len(t, left, 1)
		require.Equal(t, id, left[0].Resource.ID)
		require.Equal(t, belay.LeftUnknown, left[0].State)
	})
}

func TestCancelledPassRepairsNothingMore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		report, err := w.manager().Repair(ctx, everything)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.Equal(t, inventory.OutcomeDeferred, report.Findings[0].Outcome)
		require.Empty(t, w.writes(time.Time{}))
	})
}

func TestBadRepairOptionsAreRefusedBeforeAnyCall(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		bare := w.manager(func(o *inventory.Options) { o.Kubernetes, o.EKS = nil, nil })
		for says, o := range map[string]inventory.RepairOptions{
			`"doubt" is not one of`:     {Kinds: []inventory.Kind{inventory.KindDoubt}},
			"needs a Kubernetes client": {Kinds: []inventory.Kind{inventory.KindInstanceWithoutNode}},
			"needs an EKS client":       {Kinds: []inventory.Kind{inventory.KindAbandonedNodegroup}},
			"MaxRepairs: -1":            {MaxRepairs: -1},
			"MaxShare: 10":              {MaxShare: 10},
			"MaxShare: NaN":             {MaxShare: math.NaN()},
			"second sighting":           {Apply: true, Timeout: time.Minute},
		} {
			_, err := bare.Repair(t.Context(), nil, func(r *inventory.RepairOptions) { *r = o })
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, says)
		}
		require.Empty(t, w.Calls("*"))
	})
}

func TestCordonOfANodeThatHasJustGoneIsCleared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		node := w.kube.NodeName(w.workers(3)[0])
		w.abandonCordon(node)
		w.Inject(belaytest.Before("kube:get nodes", func() { w.kube.DeleteNode(node) }).On(node).Once())
		require.Equal(t, []string{"abandoned-cordon " + node + " cleared"}, summary(w.repair()))
	})
}

func TestTimeoutThatPodGraceWouldUseUpIsRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		long := func(o *inventory.RepairOptions) { o.PodGrace = 30 * time.Minute }
		_, err := w.manager().Repair(t.Context(), everything, long)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "PodGrace")
		require.Empty(t, w.Calls("*"))

		w.repair(long, func(o *inventory.RepairOptions) { o.Apply = false })
		w.repair(long, func(o *inventory.RepairOptions) { o.Kinds = []inventory.Kind{inventory.KindAbandonedCordon} })
	})
}
