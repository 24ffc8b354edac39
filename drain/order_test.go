package drain_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// aws/aws-node-termination-handler#597
func TestOwnPodGoesLast(t *testing.T) {
	type scenario struct {
		env    map[string]string
		option string
		last   bool
	}
	for name, s := range map[string]scenario{
		"by the downward API":  {map[string]string{"POD_NAME": "handler-0", "POD_NAMESPACE": "default"}, "", true},
		"by the host name":     {map[string]string{"HOSTNAME": "handler-0", "POD_NAMESPACE": "default", "KUBERNETES_SERVICE_HOST": "set"}, "", true},
		"by the option":        {map[string]string{"POD_NAME": "web-0"}, " Default/Handler-0 ", true},
		"turned off":           {map[string]string{"POD_NAME": "handler-0"}, "-", false},
		"in another namespace": {nil, "other/handler-0", false},
		"outside a cluster":    {map[string]string{"HOSTNAME": "handler-0"}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			for _, key := range []string{"POD_NAME", "POD_NAMESPACE", "HOSTNAME", "KUBERNETES_SERVICE_HOST"} {
				t.Setenv(key, s.env[key])
			}
			inBothForms(t, func(t *testing.T, w *world, run form) {
				w.add(cluster.Workload{Name: "handler"})
				w.add(cluster.Workload{Name: "web", StopTime: 20 * time.Second})
				w.add(cluster.Workload{Name: "dns", Edit: critical})
				l := w.timeline()
				run.must(w, options{OwnPod: s.option})
				assert.Equal(t, s.last, l.asked["handler-0"] > l.gone["dns-0"])
				assert.Empty(t, w.left())
			})
		})
	}
}

func TestOwnPodOutlastsTheOthersUpToTheDeadline(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "handler", Edit: graceOf(600)})
		w.add(cluster.Workload{Name: "slow", StopTime: time.Hour, Edit: graceOf(600)})
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		l := w.timeline()
		run.must(w, options{OwnPod: "handler-0", Deadline: w.start.Add(2 * time.Minute)})
		assert.Greater(t, l.asked["handler-0"], l.gone["dns-0"])
		assert.InDelta(t, 110, l.asked["handler-0"].Seconds(), 1)
	})
}

func TestOwnPodIsNotWaitedFor(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "roll", Kind: cluster.Job, Edit: doNotDisrupt})
		run.must(w, options{OwnPod: "default/roll-0", WaitFor: drain.ProtectedJob, Timeout: time.Minute})
		assert.Empty(t, w.left())
	})
}

func TestDrainAllTakesItsOwnNodeLast(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "roll"})
		others := w.addFleet(3, cluster.Workload{StopTime: 20 * time.Second})
		l := w.timeline()
		_, err := w.manager.DrainAll(t.Context(), append([]string{"a"}, others...), with(options{OwnPod: "default/roll-0", Parallel: 2}))
		require.NoError(t, err)
		assert.Greater(t, l.asked["roll-0"], 40*time.Second)
	})
}

func TestDeadNodeIsDrainedOnceItsPodsAreTerminating(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Edit: graceOf(3600)})
		w.add(cluster.Workload{Name: "job", Kind: cluster.Job, Edit: doNotDisrupt})
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		db := w.Pod("default/db-0").UID
		w.StopKubelet("a")

		report := run.must(w, options{DeadAfter: time.Minute, WaitFor: drain.ProtectedJob, WaitForVolumes: true})

		assert.InDelta(t, 63, w.elapsed().Seconds(), 3)
		assert.Equal(t, drain.ReasonDeadNode, podIn(t, report, "db-0").Reason)
		assert.Equal(t, db, w.Pod("default/db-0").UID, "it must not start a second time")
		assert.Zero(t, w.calls("kube:delete pods"))
		require.Len(t, w.PodsOn("a"), 3)
		for _, pod := range w.PodsOn("a") {
			assert.NotNil(t, pod.DeletionTimestamp, pod.Name)
		}
	})
}

func TestNodeWhoseKubeletStillReportsGivesPodsTheirGrace(t *testing.T) {
	type scenario struct {
		ready corev1.ConditionStatus
		done  bool
	}
	eachInBothForms(t, map[string]scenario{"not Ready": {corev1.ConditionFalse, true}, "Ready": {corev1.ConditionTrue, false}}, func(t *testing.T, w *world, run form, s scenario) {
		w.add(cluster.Workload{Name: "web", Edit: graceOf(100)})
		w.StopKubelet("a")
		w.EditNode("a", func(n *corev1.Node) { n.Status.Conditions[0].Status = s.ready })
		_, err := run(w, options{DeadAfter: time.Second, Timeout: 3 * time.Minute})
		assert.Equal(t, s.done, err == nil, err)
		assert.GreaterOrEqual(t, w.elapsed(), 110*time.Second)
	})
}

func TestBudgetsHoldOnADeadNode(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.addStuck()
		w.StopKubelet("a")
		_, err := run(w, options{DeadAfter: time.Second, Timeout: 3 * time.Minute})
		assert.ErrorContains(t, err, "blocked by budget default/db")
	})
}

// aws/karpenter-provider-aws#479
func TestPodThatToleratesTheCordonIsLeftAfterAFewEvictions(t *testing.T) {
	eachInBothForms(t, map[string]cluster.Kind{"Deployment": cluster.ReplicaSet, "StatefulSet": cluster.StatefulSet}, func(t *testing.T, w *world, run form, kind cluster.Kind) {
		w.DeleteNode("b")
		w.add(cluster.Workload{Name: "limpet", Kind: kind, Edit: func(p *corev1.Pod) {
			p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}})
		w.add(cluster.Workload{Name: "dns", Edit: critical})

		report := run.must(w, options{Taint: true})

		assert.LessOrEqual(t, w.calls(evictions), 4+1)
		assert.Less(t, w.elapsed(), 30*time.Second)
		require.Len(t, w.left(), 1)
		assert.True(t, slices.ContainsFunc(report.Pods, func(p drain.Pod) bool { return p.Name == w.left()[0] && p.Reason == drain.ReasonReturning }))
		assert.Contains(t, w.warnings(), "leaving pod default/"+w.left()[0])
	})
}

func TestPodThatNamesTheNodeFailsTheDrainUnlessThatIsDoomed(t *testing.T) {
	eachInBothForms(t, map[string]bool{"doomed": true, "not doomed": false}, func(t *testing.T, w *world, run form, doomed bool) {
		w.add(cluster.Workload{Name: "limpet", Edit: func(p *corev1.Pod) { p.Spec.NodeName = "a" }})
		w.add(cluster.Workload{Name: "dns", Edit: critical})

		_, err := run(w, options{Doomed: doomed})

		assert.Equal(t, doomed, err == nil, err)
		assert.Equal(t, !doomed, errors.Is(err, drain.ErrRefused))
		assert.Contains(t, fmt.Sprint(err, w.warnings()), "pod default/"+w.left()[0])
		assert.Len(t, w.left(), 1)
		assert.LessOrEqual(t, w.calls(evictions), 4+1)
		assert.Less(t, w.elapsed(), 30*time.Second)
	})
}

func TestNodeThatComesBackFromTheDeadIsWaitedFor(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "slow", StopTime: time.Hour, Edit: graceOf(3600)})
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet})
		w.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
		ready := func(status corev1.ConditionStatus) {
			w.EditNode("a", func(n *corev1.Node) { n.Status.Conditions[0].Status = status })
		}
		ready(corev1.ConditionUnknown)
		w.after(time.Minute, func() { ready(corev1.ConditionTrue) })

		_, err := run(w, options{DeadAfter: time.Second, Force: drain.ForceAll, ForceAfter: 2 * time.Minute, Timeout: 5 * time.Minute})

		assert.Equal(t, []string{"slow-0"}, w.left())
		assert.ErrorContains(t, err, "pod default/slow-0")
	})
}

func TestRefusedPodIsNotLeftAsOneThatReturns(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		tolerant := func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }
		w.DeleteNode("b")
		w.add(cluster.Workload{Name: "limpet", Edit: tolerant})
		w.add(cluster.Workload{Name: "slow", StopTime: 2 * time.Minute, Edit: graceOf(600)})
		w.after(time.Minute, func() { w.add(cluster.Workload{Name: "precious", Edit: tolerant}) })

		_, err := run(w, options{Filter: func(p *corev1.Pod) (drain.Action, string) {
			if p.Name == "precious-0" {
				return drain.ActionRefuse, "it must not be lost"
			}
			return "", ""
		}})

		require.ErrorIs(t, err, drain.ErrRefused)
		assert.ErrorContains(t, err, "pod default/precious-0: it must not be lost")
	})
}
