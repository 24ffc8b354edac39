package drain_test

import (
	"context"
	"math"
	"strings"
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

func (w *world) assertNoWrites() {
	w.t.Helper()
	for _, call := range w.cloud.Calls("*") {
		assert.False(w.t, call.Writes, call.Action)
	}
}

func TestPodsThatWouldBeLostStopTheDrainBeforeAnyChange(t *testing.T) {
	type scenario struct {
		workload        cluster.Workload
		refuses, allows options
		reason          drain.Reason
	}
	veto := func(p *corev1.Pod) (drain.Action, string) {
		if p.Labels["app"] == "x" {
			return drain.ActionRefuse, "mid-backup"
		}
		return "", ""
	}
	each(t, map[string]scenario{
		"unmanaged": {cluster.Workload{Kind: cluster.Unmanaged}, options{AllowEmptyDir: true}, options{AllowUnmanaged: true}, drain.ReasonUnmanaged},
		"emptyDir":  {cluster.Workload{Edit: emptyDir}, options{AllowUnmanaged: true}, options{AllowEmptyDir: true}, drain.ReasonEmptyDir},
		"both": {
			cluster.Workload{Kind: cluster.Unmanaged, Edit: emptyDir},
			options{AllowUnmanaged: true}, options{AllowUnmanaged: true, AllowEmptyDir: true}, drain.ReasonEmptyDir,
		},
		"DaemonSet": {cluster.Workload{Kind: cluster.DaemonSet}, options{DaemonSets: drain.DaemonSetsRefuse}, options{DaemonSets: drain.DaemonSetsEvict}, drain.ReasonDaemonSet},
		"filter":    {cluster.Workload{}, options{Filter: veto}, options{}, drain.ReasonFilter},
	}, func(t *testing.T, w *world, s scenario) {
		s.workload.Name = "x"
		pod := w.add(s.workload)[0]
		w.add(cluster.Workload{Name: "web"})

		report, err := w.drain(s.refuses)

		require.ErrorIs(t, err, drain.ErrRefused)
		require.ErrorIs(t, err, belay.ErrConflict)
		assertUnchanged(t, err)
		assert.False(t, belay.Retryable(err))
		assert.ErrorContains(t, err, "pod "+pod+": ")
		assert.Equal(t, s.reason, podIn(t, report, strings.TrimPrefix(pod, "default/")).Reason)
		w.assertNoWrites()

		assert.Len(t, w.mustDrain(s.allows).Removed(), 2)
	})
}

func TestUnmanagedPodThatLandsLateFailsTheDrain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(5*time.Second, func() { w.add(cluster.Workload{Name: "debug", Kind: cluster.Unmanaged}) })
		_, err := w.drain(options{})
		require.ErrorIs(t, err, drain.ErrRefused)
		assert.Nil(t, w.Pod("default/debug-0").DeletionTimestamp)
		w.assertPristine("a")
	})
}

func TestDaemonSetAndMirrorPodsStay(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Edit: emptyDir})
		w.add(cluster.Workload{Name: "proxy", Kind: cluster.Mirror})
		report := w.mustDrain(options{})
		assert.Equal(t, []string{"logs-a", "proxy-a"}, w.left())
		assert.Equal(t, drain.ReasonDaemonSet, podIn(t, report, "logs-a").Reason)
		assert.Equal(t, drain.ReasonMirror, podIn(t, report, "proxy-a").Reason)
		assert.Zero(t, w.calls(evictions))
	})
}

func TestSelectorAndFilterChoosePods(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.add(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged})
		for _, name := range []string{"web", "cache", "vip"} {
			w.add(cluster.Workload{Name: name})
		}
		actions := map[string]drain.Action{"vip": drain.ActionSkip, "db": drain.ActionDelete, "bare": drain.ActionEvict}

		report := w.mustDrain(options{
			PodSelector: " app != cache ",
			Filter:      func(p *corev1.Pod) (drain.Action, string) { return actions[p.Labels["app"]], "my rule" },
		})

		assert.Equal(t, []string{"cache-0", "vip-0"}, w.left())
		assert.Equal(t, drain.ReasonNotSelected, podIn(t, report, "cache-0").Reason)
		assert.Equal(t, "skip pod default/vip-0: my rule", podIn(t, report, "vip-0").String())
		assert.Equal(t, drain.OutcomeDeleted, podIn(t, report, "db-0").Outcome)
	})
}

func TestUnknownActionOfAFilterIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		_, err := w.drain(options{Filter: func(*corev1.Pod) (drain.Action, string) { return "zap", "" }})
		assert.ErrorContains(t, err, `unknown action "zap"`)
		w.assertNoWrites()
	})
}

func TestPodLongInDeletionCanBeSkipped(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.StopKubelet("a")
		report := w.mustDrain(options{SkipTerminatingAfter: 45 * time.Second})
		w.took((30 + 45) * time.Second)
		pod := podIn(t, report, "web-0")
		assert.Equal(t, drain.ActionSkip, pod.Action)
		assert.Equal(t, drain.OutcomeEvicted, pod.Outcome)
		assert.False(t, pod.Gone)
	})
}

func TestDryRunReturnsThePlanAndChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 3})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "2"})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})

		report := w.mustDrain(options{DryRun: true, Taint: true, Force: drain.ForceAll})

		w.assertNoWrites()
		assert.True(t, report.DryRun)
		assert.Empty(t, report.Removed())
		var plan []string
		for _, p := range report.Pods {
			plan = append(plan, p.String())
		}
		assert.Equal(t, []string{
			"skip pod default/logs-a: a DaemonSet runs it",
			"evict pod default/web-0: its controller will recreate it",
			"evict pod default/web-1: its controller will recreate it",
			"evict pod default/web-2: its controller will recreate it",
		}, plan)
		assert.Equal(t, "pod default/web-2: blocked by budget default/web (1 healthy, 1 needed, 0 disruptions allowed)", report.Blockers.String())
	})
}

func TestBadInputIsNamedBeforeAnyRequest(t *testing.T) {
	type input struct {
		node string
		o    options
	}
	simulate(t, func(t *testing.T, w *world) {
		for says, in := range map[string]input{
			"node name: it is empty":                  {" ", options{}},
			`node name: "a,spec.x=y"`:                 {"a,spec.x=y", options{}},
			"no more than 253":                        {strings.Repeat("a", 1000), options{}},
			`PodSelector: "app in ("`:                 {"a", options{PodSelector: "app in ("}},
			"Timeout: -1s is negative":                {"a", options{Timeout: -time.Second}},
			"GracePeriod: -1s is negative":            {"a", options{GracePeriod: -time.Second}},
			"Parallel: -1 is negative":                {"a", options{Parallel: -1}},
			`Force: "hard"`:                           {"a", options{Force: "hard"}},
			`DaemonSets: "keep"`:                      {"a", options{DaemonSets: "keep"}},
			"ForceAfter: it needs Force":              {"a", options{ForceAfter: time.Minute}},
			"ExpireAfter: it needs a Key":             {"a", options{ExpireAfter: time.Minute}},
			"Advice: it needs a Key":                  {"a", options{Advice: true}},
			"can't go with Doomed":                    {"a", options{Advice: true, Key: "k", Doomed: true}},
			`OwnPod: "a/b/c"`:                         {"a", options{OwnPod: "a/b/c"}},
			"DeadAfter: -1s is negative":              {"a", options{DeadAfter: -time.Second}},
			"LoadBalancerDelay: it needs ExcludeFrom": {"a", options{LoadBalancerDelay: time.Minute}},
		} {
			report, err := w.manager.Drain(t.Context(), in.node, nil, with(in.o))
			assert.NotNil(t, report)
			_, all := w.manager.DrainAll(t.Context(), []string{"b", in.node}, with(in.o))
			errs := []error{err, all}
			m := w.manager
			for _, step := range []func(context.Context, string, ...func(*options)) (drain.Status, error){m.Cordon, m.Evict, m.Check, m.Uncordon, m.Recover} {
				_, err := step(t.Context(), in.node, with(in.o))
				errs = append(errs, err)
			}
			for _, err := range errs {
				assert.ErrorIs(t, err, belay.ErrInvalid)
				assert.ErrorContains(t, err, says)
			}
		}
		assert.Zero(t, w.calls("*"))

		_, err := drain.New(nil).Drain(t.Context(), "a")
		assert.ErrorContains(t, err, "invalid client")
	})
}

func TestInputAsTypedWorks(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		_, err := w.manager.Drain(t.Context(), " A\r\n", with(options{Timeout: math.MaxInt64, UndoTimeout: math.MaxInt64, Key: "team: \"a\"\n"}))
		require.NoError(t, err)
		assert.Empty(t, w.left())
		assert.True(t, w.mark().HasKey("team: \"a\"\n"))
	})
}

func TestUnknownNodeIsNamed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, err := w.manager.Drain(t.Context(), "typo")
		require.ErrorIs(t, err, belay.ErrNotFound)
		assert.EqualError(t, err, `drain node typo: get nodes: nodes "typo" not found`)
		_, err = w.manager.Drain(t.Context(), "typo", with(options{UID: "1"}))
		assert.ErrorIs(t, err, belay.ErrNotFound)
		_, err = w.manager.Evict(t.Context(), "typo")
		assert.ErrorIs(t, err, belay.ErrNotFound)
		_, err = w.manager.Uncordon(t.Context(), "typo")
		assert.ErrorIs(t, err, belay.ErrNotFound)
	})
}

func TestMissingVerbIsNamedBeforeAnyPodIsRemoved(t *testing.T) {
	verbs := map[string]string{}
	for _, verb := range []string{"get nodes", "patch nodes", "list nodes", "watch nodes", "list pods", "watch pods", "create pods/eviction"} {
		verbs[verb] = verb
	}
	each(t, verbs, func(t *testing.T, w *world, verb string) {
		w.add(cluster.Workload{Name: "web", Replicas: 20})
		w.cloud.Inject(belaytest.Deny("kube:" + verb))

		report, err := w.drain(options{})

		require.ErrorIs(t, err, belay.ErrDenied)
		assert.ErrorContains(t, err, verb+" denied")
		assert.False(t, belay.Retryable(err))
		assert.Less(t, w.elapsed(), time.Second)
		assert.Empty(t, report.Removed())
		w.assertPristine("a")
	})
}

func TestDoNotDisruptKnowsBothAutoscalers(t *testing.T) {
	started := metav1.NewTime(time.Now().Add(-time.Hour))
	for annotation, want := range map[[2]string]bool{
		{"karpenter.sh/do-not-disrupt", "true"}:                     true,
		{"karpenter.sh/do-not-disrupt", "false"}:                    false,
		{"karpenter.sh/do-not-disrupt", "2h"}:                       true,
		{"karpenter.sh/do-not-disrupt", "30m"}:                      false,
		{"karpenter.sh/do-not-evict", "True "}:                      true,
		{"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"}: true,
		{"cluster-autoscaler.kubernetes.io/safe-to-evict", "true"}:  false,
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{StartTime: &started}}
		pod.Annotations = map[string]string{annotation[0]: annotation[1]}
		assert.Equal(t, want, drain.DoNotDisrupt(pod), annotation)
	}
	assert.False(t, drain.DoNotDisrupt(nil))
}
