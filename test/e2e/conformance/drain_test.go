package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/test/e2e/stack"
)

func (w *world) drain(opts ...func(*drain.DrainOptions)) (*drain.Report, error) {
	minute := func(o *drain.DrainOptions) { o.Timeout = time.Minute }
	return drain.New(w.api).Drain(w.t.Context(), w.node, append([]func(*drain.DrainOptions){minute}, opts...)...)
}

// drained asserts that a drain succeeds, and leaves the node cordoned with that many pods.
func (w *world) drained(left int, opts ...func(*drain.DrainOptions)) *drain.Report {
	w.t.Helper()
	report, err := w.drain(opts...)
	require.NoError(w.t, err)
	require.Len(w.t, w.list(on(w.node)), left)
	require.True(w.t, w.getNode().Spec.Unschedulable)
	return report
}

// blocked asserts that a drain times out for one reason, and takes its mark away.
func (w *world) blocked(reason drain.BlockReason) drain.Blocker {
	w.t.Helper()
	report, err := w.drain(func(o *drain.DrainOptions) { o.Timeout = 5 * time.Second })
	require.ErrorIs(w.t, err, belay.ErrTimeout)
	require.NotEmpty(w.t, report.Blockers)
	require.Equal(w.t, reason, report.Blockers[0].Reason, err)
	require.Empty(w.t, w.getNode().Annotations)
	return report.Blockers[0]
}

func drainScenarios() []scenario {
	table := []scenario{
		{name: "drain moves pods to another node", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 3})
			w.run(cluster.Workload{Name: "db", Kind: cluster.StatefulSet})
			require.Len(t, w.drained(0).Removed(), 4)
			stack.Await(t, "the replacements", func() bool { return len(w.list(on(w.spare))) == 4 })
			require.Equal(t, w.spare, w.pod("db-0").Spec.NodeName)
		}},
		{name: "drain keeps within a budget", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 4})
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			for _, pod := range w.drained(0).Pods {
				require.Equal(t, drain.OutcomeEvicted, pod.Outcome)
			}
			w.awaitBudget("web", counts{4, 3, 4, 1})
		}},
		{name: "drain names a blocking budget and lifts its cordon", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 2})
			w.protect(cluster.Budget{Workload: "web", MinAvailable: "2"})
			require.Equal(t, []drain.Budget{{Namespace: w.namespace, Name: "web", CurrentHealthy: 2, DesiredHealthy: 2}}, w.blocked(drain.BlockedBudget).Budgets)
			require.False(t, w.getNode().Spec.Unschedulable)
			require.Len(t, w.list(on(w.node)), 2)
		}},
		{name: "drain leaves an admin's cordon when budgets overlap", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web"})
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			w.protect(cluster.Budget{Name: "all", MaxUnavailable: "1"})
			require.NoError(t, w.patchNode(types.MergePatchType, `{"spec":{"unschedulable":true}}`))
			w.blocked(drain.BlockedOverlap)
			require.True(t, w.getNode().Spec.Unschedulable)
		}},
		{name: "drain leaves DaemonSet and mirror pods", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
			w.run(cluster.Workload{Name: "proxy", Kind: cluster.Mirror})
			w.run(cluster.Workload{Name: "web"})
			require.Len(t, w.drained(2).Removed(), 1)
		}},
		{name: "drain removes finished, pending and unready pods", run: func(t *testing.T, w *world) {
			for _, state := range []cluster.PodState{cluster.Succeeded, cluster.Failed, cluster.Pending, cluster.Unready, cluster.CrashLooping} {
				w.run(cluster.Workload{Name: string(state), Kind: cluster.Job, State: state})
			}
			require.Len(t, w.drained(0).Removed(), 5)
		}},
		{name: "drain refuses an unmanaged pod before any change", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged})
			before := w.getNode()
			_, err := w.drain()
			require.ErrorIs(t, err, drain.ErrRefused)
			require.Equal(t, before, w.getNode())
		}},
		{name: "drain names a finalizer", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Edit: withFinalizer})
			require.Equal(t, []string{"example.com/hold"}, w.blocked(drain.BlockedFinalizer).Finalizers)
		}},
		{name: "drain names a dead kubelet", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web"})
			w.StopKubelet(t, w.node)
			w.blocked(drain.BlockedKubelet)
			require.NotNil(t, w.pod("web-0").DeletionTimestamp)
		}},
	}
	for _, permission := range []string{"patch nodes", "list pods", "create pods/eviction"} {
		table = append(table, scenario{name: "drain may not " + strings.ReplaceAll(permission, "/", " "), run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web"})
			w.api = w.clientWithout(t, permission)
			_, err := w.drain()
			require.ErrorIs(t, err, belay.ErrDenied)
			require.ErrorContains(t, err, permission)
			require.False(t, w.getNode().Spec.Unschedulable)
			require.Nil(t, w.pod("web-0").DeletionTimestamp)
		}})
	}
	return table
}
