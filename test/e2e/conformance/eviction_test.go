package conformance

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/e2e/stack"
)

func evictionScenarios() []scenario {
	return []scenario{
		{name: "eviction only begins a deletion", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", StopTime: never})
			require.NoError(t, w.evict("web-0", &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}))
			require.Nil(t, w.pod("web-0").DeletionTimestamp)
			require.NoError(t, w.evict("web-0", nil))
			require.EqualValues(t, 30, *w.pod("web-0").DeletionGracePeriodSeconds)
			refused(t, w.evict("other", nil), 404, `pods "other" not found`)
		}},
		{name: "eviction of another UID conflicts and still spends the budget", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 2})
			other := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions("other")}
			refused(t, w.evict("web-0", other), 409, "UID in")
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			refused(t, w.evict("web-0", other), 409, "UID in")
			w.awaitBudget("web", counts{2, 1, 1, 0})
			refused(t, w.evict("web-1", other), 429, "DisruptionBudget")
			require.Nil(t, w.pod("web-0").DeletionTimestamp)
		}},
		{name: "a spent budget refuses with no retry hint", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 3, ReadyTime: never, StopTime: never})
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "10%"})
			w.awaitBudget("web", counts{3, 2, 3, 1})
			require.NoError(t, w.evict("web-0", nil))
			w.awaitBudget("web", counts{3, 2, 2, 0})
			status := refused(t, w.evict("web-1", nil), 429, "DisruptionBudget: The disruption budget web needs 2 healthy pods and has 2 currently")
			require.Zero(t, status.Details.RetryAfterSeconds)
			require.NoError(t, w.evict("web-0", nil), "a pod that is being deleted bypasses its budget")
		}},
		{name: "a budget counts by its form", run: func(_ *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 3})
			w.run(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged})
			w.protect(cluster.Budget{Name: "share", Workload: "web", MinAvailable: "50%"})
			w.protect(cluster.Budget{Name: "all", MinAvailable: "1"})
			w.protect(cluster.Budget{Workload: "bare", MaxUnavailable: "1"})
			w.awaitBudget("share", counts{3, 2, 3, 1})
			w.awaitBudget("all", counts{4, 1, 4, 3})
			w.awaitBudget("bare", counts{0, 0, 1, 0})
		}},
		{name: "a stale or negative budget refuses", alone: true, run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 2})
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			w.PauseControllers(t)
			budgets := w.api.PolicyV1().PodDisruptionBudgets(w.namespace)
			_, err := budgets.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"status":{"disruptionsAllowed":-1}}`), metav1.PatchOptions{}, "status")
			refused(t, err, 422, "status.disruptionsAllowed")
			_, err = budgets.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":{"maxUnavailable":2}}`), metav1.PatchOptions{})
			require.NoError(t, err)
			status := refused(t, w.evict("web-0", nil), 429, "DisruptionBudget: The disruption budget web is still being processed")
			require.EqualValues(t, 10, status.Details.RetryAfterSeconds)
		}},
		{name: "a budget over a controller with no scale never allows", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "job", Kind: cluster.Job})
			w.protect(cluster.Budget{Workload: "job", MaxUnavailable: "1"})
			require.Equal(t, "SyncFailed", w.budget("job").Status.Conditions[0].Reason)
			refused(t, w.evict("job-0", nil), 429, "DisruptionBudget")
		}},
		{name: "two budgets are a server error", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web"})
			w.protect(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			w.protect(cluster.Budget{Name: "all", MaxUnavailable: "1"})
			refused(t, w.evict("web-0", nil), 500, "more than one PodDisruptionBudget")
		}},
		{name: "finished and pending pods bypass a budget", run: func(t *testing.T, w *world) {
			w.protect(cluster.Budget{Name: "all", MinAvailable: "9"})
			for _, state := range []cluster.PodState{cluster.Succeeded, cluster.Failed, cluster.Pending} {
				w.run(cluster.Workload{Name: string(state), Kind: cluster.Unmanaged, State: state, StopTime: never})
				require.NoError(t, w.evict(string(state)+"-0", nil))
			}
			require.Equal(t, []string{"pending-0"}, w.list(on(w.node)), "a finished pod gets no grace period")
		}},
		{name: "an unready pod goes by its budget's policy", run: func(t *testing.T, w *world) {
			for _, name := range []string{"strict", "lax"} {
				w.run(cluster.Workload{Name: name, State: cluster.Unready})
				w.protect(cluster.Budget{Workload: name, MinAvailable: "1", AlwaysAllow: name == "lax"})
			}
			refused(t, w.evict("strict-0", nil), 429, "needs 1 healthy pods and has 0")
			require.NoError(t, w.evict("lax-0", nil))
		}},
		{name: "an unready pod goes if its budget is met", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "well"})
			w.run(cluster.Workload{Name: "sick", State: cluster.CrashLooping})
			w.protect(cluster.Budget{Name: "all", MinAvailable: "1"})
			refused(t, w.evict("well-0", nil), 429, "DisruptionBudget")
			require.NoError(t, w.evict("sick-0", nil))
		}},
		{name: "a terminating namespace forbids eviction", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", StopTime: never})
			require.NoError(t, w.api.CoreV1().Namespaces().Delete(t.Context(), w.namespace, metav1.DeleteOptions{}))
			var err error
			stack.Await(t, "admission to notice", func() bool {
				err = w.evict("web-0", &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
				return err != nil
			})
			refused(t, err, 403, string(corev1.NamespaceTerminatingCause))
		}},
		{name: "a denial names the verb and the resource", run: func(t *testing.T, w *world) {
			w.api = w.clientWithout(t, "create pods/eviction")
			refused(t, w.evict("web-0", nil), 403, `cannot create resource "pods/eviction" in API group "" in the namespace "`+w.namespace)
		}},
	}
}
