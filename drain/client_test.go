package drain_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// proxy gives the world a manager whose requests of one method go to handle.
func (w *world) proxy(method string, handle func(next http.RoundTripper, r *http.Request) (*http.Response, error)) {
	w.manager = drain.New(w.Client(func(c *rest.Config) {
		c.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.Method != method {
					return next.RoundTrip(r)
				}
				return handle(next, r)
			})
		})
	}))
}

func reply(r *http.Request, code int) *http.Response {
	status := fmt.Sprintf(`{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": %d}`, code)
	header := http.Header{"Retry-After": {"1"}, "Content-Type": {"application/json"}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(status)), Request: r}
}

// misreport applies the first request of a method, and answers it with code.
func (w *world) misreport(method string, code int) {
	var done atomic.Bool
	w.proxy(method, func(next http.RoundTripper, r *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		if err != nil || done.Swap(true) {
			return resp, err
		}
		return reply(r, code), resp.Body.Close()
	})
}

func TestCordonThatWasAppliedIsUndoneWhateverItsReply(t *testing.T) {
	each(t, map[string]int{"server error": http.StatusGatewayTimeout, "conflict": http.StatusConflict}, func(t *testing.T, w *world, code int) {
		w.addStuck()
		w.misreport(http.MethodPatch, code)
		_, err := w.drain(brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		w.assertPristine("a")
		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, err).Undone)
	})
}

func TestThrottlingDoesNotHideACordonThatMayHaveBeenApplied(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.misreport(http.MethodPatch, http.StatusGatewayTimeout)
		w.cloud.Inject(belaytest.Throttle(patches).Skip(1))
		_, err := w.manager.Cordon(t.Context(), "a")
		assert.True(t, w.Node("a").Spec.Unschedulable)
		require.Len(t, belay.Leftovers(err), 1)
		assert.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
	})
}

func TestDeletionThatWasAppliedIsListedDespiteAServerError(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "job", Kind: cluster.Job, State: cluster.Succeeded})
		w.misreport(http.MethodDelete, http.StatusGatewayTimeout)
		report := w.mustDrain(options{Delete: true})
		assert.Empty(t, w.left())
		assert.Equal(t, drain.OutcomeDeleted, podIn(t, report, "job-0").Outcome)
	})
}

func TestRequestThatHangsIsTriedAgain(t *testing.T) {
	limits := map[string]time.Duration{
		"delete pods": 30, "get nodes": 30, "patch nodes": 30, "get persistentvolumeclaims": 30, "get persistentvolumes": 30,
		"watch pods": 30, "watch nodes": 30, "list pods": 60, "list nodes": 60,
	}
	for action, seconds := range limits {
		t.Run(action, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.add(cluster.Workload{Name: "web"})
				w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
				w.cloud.Inject(belaytest.Delay("kube:"+action, time.Hour).Once())
				w.mustDrain(options{Delete: true, WaitForVolumes: true})
				assert.Equal(t, []string{"logs-a"}, w.left())
				assert.InDelta(t, float64(seconds)+3, w.elapsed().Seconds(), 3)
			})
		})
	}
}

func TestUndoOutlastsARequestThatHangs(t *testing.T) {
	each(t, map[string]string{"read": "kube:get nodes", "patch": patches}, func(t *testing.T, w *world, action string) {
		w.addStuck()
		w.after(5*time.Second, func() { w.cloud.Inject(belaytest.Delay(action, time.Hour).Once()) })
		_, err := w.drain(brief)
		assert.Empty(t, belay.Leftovers(err))
		w.assertPristine("a")
	})
}

func TestEvictionsDoNotWaitLongForTheBudgets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.addStuck()
		w.cloud.Inject(belaytest.Delay(budgetLists, time.Hour))
		_, err := w.drain(brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.Equal(t, []string{"db-0"}, w.left())
		assert.Len(t, w.stepsOf(belay.StepWarn), 1)
	})
}

func TestLongWaitAtTheRateLimiterFailsNoRequest(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		nodes := w.addFleet(100, cluster.Workload{Kind: cluster.Unmanaged})
		manager := drain.New(w.Client(func(c *rest.Config) { c.QPS, c.Burst = 1, 1 }))
		o := options{AllowUnmanaged: true, Delete: true, OnEvent: func(e belay.Event) { assert.NotEqual(t, belay.StepRetry, e.Step, e.Err) }}
		var group sync.WaitGroup
		for _, node := range nodes {
			group.Go(func() {
				_, err := manager.Drain(t.Context(), node, with(o))
				assert.NoError(t, err)
			})
		}
		group.Wait()
		assert.Empty(t, w.Pods())
	})
}

func TestPodThatOutlivesANotFoundOrAConflictIsNamed(t *testing.T) {
	each(t, map[string]int{"not found": http.StatusNotFound, "conflict": http.StatusConflict}, func(t *testing.T, w *world, code int) {
		w.add(cluster.Workload{Name: "web"})
		w.cordon(options{})
		w.proxy(http.MethodPost, func(_ http.RoundTripper, r *http.Request) (*http.Response, error) {
			return reply(r, code), nil
		})

		status, err := w.manager.Evict(t.Context(), "a")
		require.NoError(t, err)
		require.Len(t, status.Blockers, 1)
		assert.Equal(t, drain.BlockedRequest, status.Blockers[0].Reason)

		_, err = w.drain(brief)
		assert.ErrorContains(t, err, "waiting for pod default/web-0")
	})
}

func TestPlanDoesNotWaitLongForTheBudgets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cloud.Inject(belaytest.Delay(budgetLists, time.Hour))
		_, err := w.drain(options{DryRun: true, Timeout: 10 * time.Second})
		require.NoError(t, err)
		assert.Len(t, w.stepsOf(belay.StepWarn), 1)
	})
}
