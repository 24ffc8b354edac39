package drain_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestDrainSurvivesBrokenWatches(t *testing.T) {
	each(t, map[string]func(*world){
		"closed": func(w *world) { w.CloseWatches() },
		"expired": func(w *world) {
			w.cloud.Inject(belaytest.Delay("kube:watch *", 8*time.Second).Times(3))
			w.CloseWatches()
			w.after(7*time.Second, w.Compact)
		},
		"outage": func(w *world) {
			w.after(3*time.Minute, w.cloud.Inject(belaytest.Fail("kube:*")))
			w.CloseWatches()
		},
	}, func(t *testing.T, w *world, disturb func(*world)) {
		w.add(cluster.Workload{Name: "web", Replicas: 6, StopTime: 5 * time.Second})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "2"})
		w.after(3*time.Second, func() {
			disturb(w)
			w.add(cluster.Workload{Name: "late"})
		})

		report := w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.Len(t, report.Removed(), 7)
		assert.Less(t, w.calls("*"), 200)
		w.assertHeld()
	})
}

func TestEvictionsGoOnWhileTheWatchIsDown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 105})
		w.cloud.Inject(belaytest.Fail("kube:watch pods"), belaytest.Fail("kube:list pods").Skip(1))
		_, err := w.drain(options{Timeout: 15 * time.Second})
		assert.ErrorIs(t, err, belay.ErrTimeout, "accepted is not done")
		assert.Empty(t, w.left())
	})
}

func TestNodeDeletedWhileUnwatchedIsNoticed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "db", Volume: true})
		w.cloud.Inject(belaytest.Before("kube:list nodes", func() { w.DeleteNode("a") }).Once())
		assert.True(t, w.mustDrain(options{WaitForVolumes: true, Timeout: 2 * time.Minute}).NodeGone)
	})
}

// keikoproj/lifecycle-manager#189
func TestOutageIsNeverNodeNotFound(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cloud.Inject(belaytest.Fail("kube:*"))
		report, err := w.drain(options{Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.NotErrorIs(t, err, belay.ErrNotFound)
		assert.ErrorContains(t, err, "etcdserver: request timed out")
		assert.True(t, belay.Retryable(err))
		assert.False(t, report.NodeGone)
		assertUnchanged(t, err)
	})
}

func TestEvictionThatHangsIsTriedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cloud.Inject(belaytest.Delay(evictions, time.Hour).Once())
		w.mustDrain(options{})
		assert.Less(t, w.elapsed(), 40*time.Second)
	})
}

// faultsAt returns each kind of fault, for one action.
func faultsAt(action string, cancel func()) map[string]belaytest.Fault {
	return map[string]belaytest.Fault{
		"denied": belaytest.Deny(action), "throttled": belaytest.Throttle(action), "failed": belaytest.Fail(action),
		"reply lost": belaytest.LoseReply(action), "late": belaytest.ApplyLate(action, 10*time.Second),
		"stale":     belaytest.Stale(action, time.Minute),
		"cancelled": belaytest.Before(action, cancel), "cancelled after": belaytest.After(action, cancel),
		"crashed": belaytest.Crash(action), "crashed after": belaytest.CrashAfter(action),
	}
}

func TestNoFaultAtAnyCallLosesAnything(t *testing.T) {
	o := options{Timeout: 25 * time.Second, UndoTimeout: 20 * time.Second, Taint: true, ExcludeFromLoadBalancers: true}
	for name, stuck := range map[string]bool{"drain that succeeds": false, "drain that fails": true} {
		arrange := func(w *world) {
			w.add(cluster.Workload{Name: "web", Replicas: 2})
			w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			if stuck {
				w.addStuck()
			}
		}
		var clean []belaytest.Call
		simulate(t, func(t *testing.T, w *world) {
			arrange(w)
			_, err := w.drain(o)
			require.Equal(t, stuck, err != nil)
			clean = w.cloud.Calls("*")
		})
		seen := map[string]int{}
		for _, call := range clean {
			nth := seen[call.Action]
			seen[call.Action]++
			for kind := range faultsAt("", nil) {
				t.Run(fmt.Sprintf("%s/%s %d %s", name, call.Action, nth, kind), func(t *testing.T) {
					simulate(t, func(t *testing.T, w *world) {
						arrange(w)
						ctx, cancel := context.WithCancel(t.Context())
						defer cancel()
						w.cloud.Inject(faultsAt(call.Action, cancel)[kind].Skip(nth).Once())
						l := w.timeline()

						report, err := w.drainUnder(ctx, o)

						if !stuck && slices.Contains([]string{"throttled", "failed", "reply lost", "late", "stale"}, kind) {
							require.NoError(t, err, "a passing fault is ridden out")
						}
						w.assertAccountedFor(report, err, l)
					})
				})
			}
		}
	}
}

// assertAccountedFor checks that every change is done, undone or named, and that recovery lifts what was left.
func (w *world) assertAccountedFor(report *drain.Report, err error, l timeline) {
	time.Sleep(10 * time.Minute) // for late requests to arrive, and marks to be abandoned
	synctest.Wait()
	for name := range l.asked {
		assert.NotEqual(w.t, drain.OutcomeUntouched, podIn(w.t, report, name).Outcome, name)
	}
	assert.NotContains(w.t, l.asked, "db-0")
	if err == nil {
		assert.Empty(w.t, w.left())
		w.assertHeld()
		return
	}
	var failed *belay.Error
	assert.True(w.t, errors.As(err, &failed) || len(l.asked) == 0, "pods were evicted: %v", err)
	if len(belay.Leftovers(err)) > 0 {
		assert.Equal(w.t, cordonOfA, failed.Left[0].Resource)
		if w.mark().State == belay.MarkHeld { // only the last reply was missing
			assert.Empty(w.t, w.left())
			return
		}
		_, err := w.process().Recover(w.t.Context(), "a")
		require.NoError(w.t, err)
	}
	w.assertPristine("a")
}
