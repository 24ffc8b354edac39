package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

const budgetLists = "kube:list poddisruptionbudgets"

func (w *world) deleteBudget(name string) {
	assert.NoError(w.t, w.Admin().PolicyV1().PodDisruptionBudgets("default").Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

// kubernetes/kubectl#172, kubermatic/kubeone#4105
func TestSpentBudgetIsPacedReportedAndNamed(t *testing.T) {
	type scenario struct {
		faults    []belaytest.Fault
		evictions int
		says      string
	}
	each(t, map[string]scenario{
		"budgets readable": {nil, 10, "pod default/db-0: blocked by budget default/db (1 healthy, 1 needed, 0 disruptions allowed)"},
		"list denied":      {[]belaytest.Fault{belaytest.Deny(budgetLists)}, 61, "pod default/db-0: blocked by a budget: The disruption budget db needs 1 healthy pods and has 1"},
		"list failing":     {[]belaytest.Fault{belaytest.Fail(budgetLists)}, 61, "The disruption budget db needs 1"},
		"watch denied":     {[]belaytest.Fault{belaytest.Deny("kube:watch poddisruptionbudgets")}, 61, "budget default/db (1 healthy"},
	}, func(t *testing.T, w *world, s scenario) {
		w.addStuck()
		w.cloud.Inject(s.faults...)

		report, err := w.drain(options{Timeout: 5 * time.Minute})

		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.True(t, belay.Retryable(err))
		assert.ErrorContains(t, err, s.says)
		assert.InDelta(t, s.evictions, w.calls(evictions), 3)
		require.Len(t, report.Blockers, 1)
		assert.Equal(t, []drain.Budget{{Namespace: "default", Name: "db", CurrentHealthy: 1, DesiredHealthy: 1}}, report.Blockers[0].Budgets)
		assert.Len(t, w.stepsOf(drain.StepBlocked), 1)
		assert.Len(t, w.stepsOf(belay.StepWarn), len(s.faults))
		waits := w.stepsOf(belay.StepWait)
		assert.GreaterOrEqual(t, len(waits), 29)
		assert.Equal(t, report.Blockers, waits[len(waits)-1].Detail)
		w.assertPristine("a")
	})
}

func TestBudgetCostsOneRequestAPod(t *testing.T) {
	type scenario struct {
		budget string
		rounds time.Duration
	}
	each(t, map[string]scenario{"one at a time": {"1", 40}, "a tenth": {"10%", 10}}, func(t *testing.T, w *world, c scenario) {
		w.add(cluster.Workload{Name: "web", Replicas: 40, ReadyTime: 6 * time.Second})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: c.budget})

		w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.Equal(t, 40, w.calls(evictions))
		assert.Less(t, w.elapsed(), c.rounds*6*time.Second, "each eviction follows its budget at once")
	})
}

func TestUnreadableBudgetIsProbedByOnePodForAll(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 40})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "4"})
		w.cloud.Inject(belaytest.Deny(budgetLists))

		w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.LessOrEqual(t, w.calls(evictions), 2*40+15)
	})
}

func TestEvictionFollowsAChangeOfBudgetAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		l := w.timeline()
		w.after(17*time.Second, func() { w.deleteBudget("db") })
		w.mustDrain(options{})
		assert.InDelta(t, 17, l.asked["db-0"].Seconds(), 0.2)
	})
}

func TestOverlappingBudgetsAreNamedUntilFixed(t *testing.T) {
	each(t, map[string][]belaytest.Fault{"readable": nil, "unreadable": {belaytest.Deny(budgetLists)}}, func(t *testing.T, w *world, faults []belaytest.Fault) {
		w.add(cluster.Workload{Name: "web"})
		w.AddBudget(cluster.Budget{Name: "one", MaxUnavailable: "1"})
		w.AddBudget(cluster.Budget{Name: "two", MaxUnavailable: "1"})
		w.cloud.Inject(faults...)

		report, err := w.drain(options{Timeout: time.Minute})
		assert.ErrorContains(t, err, "pod default/web-0: more than one budget selects it")
		assert.Equal(t, drain.BlockedOverlap, report.Blockers[0].Reason)
		assert.Len(t, report.Blockers[0].Budgets, 2-2*len(faults))
		assert.Empty(t, report.Removed())

		w.after(time.Minute, func() { w.deleteBudget("two") })
		w.mustDrain(options{})
		assert.Empty(t, w.left())
	})
}

func TestBudgetThatIsNotProcessedYetIsAwaited(t *testing.T) {
	each(t, map[string][]belaytest.Fault{"readable": nil, "unreadable": {belaytest.Deny(budgetLists)}}, func(t *testing.T, w *world, faults []belaytest.Fault) {
		w.add(cluster.Workload{Name: "web"})
		w.after(12*time.Second, w.PauseBudgets())
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
		w.cloud.Inject(faults...)

		w.mustDrain(options{})

		assert.Less(t, w.elapsed(), 20*time.Second)
		assert.Equal(t, drain.BlockedBudget, w.stepsOf(drain.StepBlocked)[0].Detail.(drain.Blocker).Reason, "client-go must not hide the refusal")
	})
}

func TestUnreadyPodLeavesABrokenBudgetOnlyIfThatAllowsIt(t *testing.T) {
	each(t, map[string]bool{"always allow": true, "if healthy": false}, func(t *testing.T, w *world, allow bool) {
		w.add(cluster.Workload{Name: "web", State: cluster.CrashLooping})
		w.AddBudget(cluster.Budget{Workload: "web", MinAvailable: "1", AlwaysAllow: allow})
		_, err := w.drain(options{Timeout: 10 * time.Second})
		assert.Equal(t, allow, err == nil, err)
		assert.Equal(t, allow, len(w.left()) == 0)
	})
}

func TestDeleteIgnoresBudgets(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		report := w.mustDrain(options{Delete: true})
		assert.Equal(t, drain.OutcomeDeleted, podIn(t, report, "db-0").Outcome)
		assert.Empty(t, w.left())
		assert.Zero(t, w.calls(evictions))
	})
}

func TestForceDeletesOnlyTheChosenPodsAndOnlyInTime(t *testing.T) {
	type scenario struct {
		force  drain.ForcePolicy
		faults []belaytest.Fault
		left   []string
	}
	blind := []belaytest.Fault{belaytest.Deny(budgetLists)}
	each(t, map[string]scenario{
		"never":         {drain.ForceNever, nil, []string{"db-0", "sick-0"}},
		"unready":       {drain.ForceUnready, nil, []string{"db-0"}},
		"unready blind": {" Unready", blind, []string{"db-0"}},
		"all":           {drain.ForceAll, nil, nil},
		"all blind":     {drain.ForceAll, blind, nil},
		"all failing":   {drain.ForceAll, []belaytest.Fault{belaytest.Fail(evictions), blind[0]}, nil},
	}, func(t *testing.T, w *world, s scenario) {
		w.addStuck()
		w.add(cluster.Workload{Name: "sick", State: cluster.CrashLooping})
		w.AddBudget(cluster.Budget{Workload: "sick", MinAvailable: "1"})
		w.cloud.Inject(s.faults...)
		l := w.timeline()

		report, err := w.drain(options{Timeout: 10 * time.Minute, Force: s.force})

		assert.Equal(t, s.left, w.left())
		assert.Equal(t, s.left == nil, err == nil, err)
		assert.Len(t, report.Removed(), 2-len(s.left))
		for _, p := range report.Removed() {
			assert.Equal(t, drain.OutcomeForced, p.Outcome)
			assert.InDelta(t, 300, l.asked[p.Name].Seconds(), 1)
			assert.EqualValues(t, 30, l.grace[p.Name], "a forced pod keeps its grace period")
		}
	})
}

func TestForceLeavesPodsThatCanBeEvictedToTheirBudget(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 20})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "100%"})
		w.mustDrain(options{Force: drain.ForceAll, ForceAfter: time.Nanosecond})
		assert.Zero(t, w.calls("kube:delete pods"))
	})
}

func TestForceRemovesPodsOfADeadKubeletOnlyAfterTheirGrace(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Edit: graceOf(100)})
		w.StopKubelet("a")
		report := w.mustDrain(options{Force: drain.ForceUnready, ForceAfter: time.Second})
		assert.Equal(t, drain.OutcomeForced, podIn(t, report, "web-0").Outcome)
		assert.Empty(t, w.left())
		w.took(110 * time.Second)
	})
}

func TestOverduePodOnAReadyNodeIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.StopKubelet("a")
		w.EditNode("a", func(n *corev1.Node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		})
		report, err := w.drain(options{Timeout: time.Minute})
		assert.ErrorContains(t, err, "the kubelet has not reported it stopped")
		assert.Equal(t, drain.BlockedOverdue, report.Blockers[0].Reason)
	})
}

func TestStalledEvictionDoesNotHoldUpTheRestOfItsBudget(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 6})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "3"})
		w.cloud.Inject(belaytest.Delay(evictions, 3*time.Second).Once())
		var early int
		w.after(2*time.Second, func() { early = w.calls(evictions) })

		w.mustDrain(options{})

		assert.Equal(t, 3, early, "all that the budget allows, and no more")
		assert.Equal(t, 6, w.calls(evictions))
	})
}

func TestPodThatChangesDuringARefusedEvictionIsJudgedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cloud.Inject(belaytest.Delay(evictions, 2*time.Second).Once(), belaytest.Throttle(evictions).Once())
		w.after(time.Second, func() { w.EditPod("default/web-0", func(p *corev1.Pod) { p.Labels["keep"] = "true" }) })

		report := w.mustDrain(options{PodSelector: "!keep"})

		assert.Equal(t, []string{"web-0"}, w.left())
		assert.Empty(t, report.Removed())
	})
}
