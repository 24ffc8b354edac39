package drain_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// refuse answers the evictions of pods whose name has the prefix with a Status, for as long as lasts.
func (w *world) refuse(prefix string, lasts time.Duration, code int, message string) {
	w.wrap = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if r.Method != http.MethodPost || !strings.Contains(r.URL.Path, "/pods/"+prefix) || w.elapsed() >= lasts {
				return next.RoundTrip(r)
			}
			response := reply(r, code)
			response.Header.Del("Retry-After")
			status := fmt.Sprintf(`{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d, "message": %q}`, code, message)
			response.Body = io.NopCloser(strings.NewReader(status))
			return response, nil
		})
	}
	w.manager = w.process()
}

type denial struct {
	code    int
	message string
}

func denials() map[string]denial {
	all := map[string]denial{
		"policy":       {http.StatusUnprocessableEntity, `pods "db-0" is forbidden: ValidatingAdmissionPolicy 'guard' with binding 'all' denied request: not now`},
		"webhook down": {http.StatusInternalServerError, `Internal error occurred: failed calling webhook "guard.example.com": connection refused`},
	}
	for _, code := range []int{400, 401, 403, 404, 405, 409, 429, 500} {
		all[strconv.Itoa(code)] = denial{code, `admission webhook "guard.example.com" denied the request: not now`}
	}
	return all
}

func TestAdmissionDenialBlocksOnlyItsPodAndIsRetried(t *testing.T) {
	eachInBothForms(t, denials(), func(t *testing.T, w *world, run form, d denial) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet})
		w.add(cluster.Workload{Name: "web", Replicas: 3})
		w.AddBudget(cluster.Budget{Name: "all", MinAvailable: "3"})
		w.refuse("db", 3*time.Minute, d.code, d.message)

		report, err := run(w, options{Timeout: 150 * time.Second, KeepOnFailure: true})

		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.ErrorContains(t, err, "pod default/db-0: "+d.message)
		assert.Equal(t, []string{"db-0"}, w.left())
		assert.Equal(t, drain.BlockedAdmission, report.Blockers[0].Reason)
		assert.Equal(t, drain.OutcomeUntouched, podIn(t, report, "db-0").Outcome)

		run.must(w, options{})
		assert.Empty(t, w.left())
	})
}

func TestAdmissionDenialYieldsToForce(t *testing.T) {
	eachInBothForms(t, denials(), func(t *testing.T, w *world, run form, d denial) {
		w.add(cluster.Workload{Name: "db"})
		w.refuse("db", time.Hour, d.code, d.message)
		l := w.timeline()
		run.must(w, options{Force: drain.ForceAll, ForceAfter: time.Minute})
		assert.InDelta(t, 60, l.asked["db-0"].Seconds(), 1.5)
	})
}

func TestNegativeBudgetIsNoMissingPermission(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "db"})
		w.refuse("db", 20*time.Second, http.StatusForbidden, `poddisruptionbudget.policy "db" is forbidden: pdb disruptions allowed is negative`)
		run.must(w, options{})
		assert.Equal(t, drain.BlockedBudget, w.stepsOf(drain.StepBlocked)[0].Detail.(drain.Blocker).Reason)
	})
}

func TestServerWithNoEvictionAPIIsNamed(t *testing.T) {
	eachInBothForms(t, map[string]denial{
		"not found":   {http.StatusNotFound, "the server could not find the requested resource"},
		"not allowed": {http.StatusMethodNotAllowed, "the server does not allow this method on the requested resource"},
		"too old":     {http.StatusBadRequest, `Eviction in version "v1" cannot be handled as a Eviction: no kind "Eviction" is registered for version "policy/v1"`},
	}, func(t *testing.T, w *world, run form, d denial) {
		w.add(cluster.Workload{Name: "web"})
		w.refuse("", time.Hour, d.code, d.message)
		report, err := run(w, options{})
		assert.ErrorContains(t, err, "the API server has no eviction API")
		assert.NotErrorIs(t, err, belay.ErrNotFound)
		assert.False(t, belay.Retryable(err))
		assert.Empty(t, report.Removed())
		assert.Less(t, w.elapsed(), time.Second)
	})
}

func TestBudgetThatFailsToSyncIsNamed(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.addStuck()
		w.PauseBudgets()
		budgets := w.Admin().PolicyV1().PodDisruptionBudgets("default")
		budget, err := budgets.Get(t.Context(), "db", metav1.GetOptions{})
		require.NoError(t, err)
		budget.Status.Conditions = []metav1.Condition{{Type: "DisruptionAllowed", Status: "False", Reason: "SyncFailed", Message: "found no controller"}}
		_, err = budgets.UpdateStatus(t.Context(), budget, metav1.UpdateOptions{})
		require.NoError(t, err)

		report, err := run(w, options{Timeout: time.Minute})

		assert.ErrorContains(t, err, "blocked by budget default/db (SyncFailed: found no controller)")
		assert.NotEmpty(t, report.Blockers[0].Budgets[0].Problem)
	})
}
