package drain_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestEvictListsOnlyTheBudgetsThatMatter(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.add(cluster.Workload{Namespace: "shop", Name: "web", Replicas: 2})
		w.add(cluster.Workload{Namespace: "dns", Name: "dns", Edit: critical})
		w.add(cluster.Workload{Namespace: "logs", Name: "logs", Kind: cluster.DaemonSet})
		w.AddWorkload(cluster.Workload{Namespace: "elsewhere", Name: "web", Node: "b"})
		w.cordon(options{})
		var lists []string
		w.proxy(http.MethodGet, func(next http.RoundTripper, r *http.Request) (*http.Response, error) {
			if path, ok := strings.CutSuffix(r.URL.Path, "/poddisruptionbudgets"); ok {
				lists = append(lists, strings.TrimPrefix(path, "/apis/policy/v1/"))
			}
			return next.RoundTrip(r)
		})

		status, err := w.manager.Evict(t.Context(), "a")

		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"namespaces/default", "namespaces/shop"}, lists)
		assert.Len(t, status.Removed(), 2)
		assert.Equal(t, drain.BlockedBudget, status.Blockers[0].Reason)
	})
}

func TestNoStepBlocksOnACallThatNeverAnswers(t *testing.T) {
	actions := map[string]string{}
	for _, action := range []string{"get nodes", "patch nodes", "list pods", "list poddisruptionbudgets", "create pods/eviction", "get persistentvolumeclaims"} {
		actions[action] = "kube:" + action
	}
	each(t, actions, func(t *testing.T, w *world, action string) {
		w.add(cluster.Workload{Name: "web", Replicas: 100})
		w.add(cluster.Workload{Name: "api", Replicas: 8})
		w.AddBudget(cluster.Budget{Workload: "api", MaxUnavailable: "100%"})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
		w.cordon(options{})
		w.cloud.Inject(belaytest.Hang(action))
		m := w.manager
		for _, step := range []func(context.Context, string, ...func(*options)) (drain.Status, error){m.Cordon, m.Evict, m.Check, m.Uncordon} {
			began := time.Now()
			_, err := step(t.Context(), "a", with(options{WaitForVolumes: true}))
			assert.True(t, err == nil || belay.Retryable(err), err)
			assert.LessOrEqual(t, time.Since(began), 61*time.Second)
		}
		assert.NotZero(t, w.calls(action))
	})
}

func TestExpiredCredentialsGetTimeToRefreshAndAreThenNamed(t *testing.T) {
	actions := map[string]string{}
	for _, action := range []string{"get nodes", "patch nodes", "list pods", "watch pods", "list nodes", "watch nodes", "create pods/eviction"} {
		actions[action] = "kube:" + action
	}
	each(t, actions, func(t *testing.T, w *world, action string) {
		w.add(cluster.Workload{Name: "web"})
		w.after(time.Minute, w.cloud.Inject(belaytest.Expire(action)))
		w.mustDrain(options{})
		assert.Empty(t, w.left())

		w.addStuck()
		w.cloud.Inject(belaytest.Expire(action))
		began := time.Now()
		_, err := w.drain(options{Taint: true})
		require.ErrorIs(t, err, belay.ErrDenied)
		assert.ErrorContains(t, err, "credentials have expired")
		assert.Less(t, time.Since(began), 6*time.Minute)
	})
}
