package drain_test

import (
	"encoding/json"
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

func TestDrainEmptiesTheNodeAndHoldsItsCordon(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 30})
		w.AddWorkload(cluster.Workload{Name: "other", Node: "b"})

		report := w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.Len(t, w.PodsOn("b"), 31)
		w.assertHeld()
		assert.Equal(t, w.Node("a").UID, report.UID)
		assert.Len(t, report.Removed(), 30)
		assert.Empty(t, report.Blockers)
		for _, p := range report.Pods {
			assert.True(t, p.Gone)
			assert.Equal(t, drain.OutcomeEvicted, p.Outcome)
		}
		assert.Equal(t, 30, w.calls(evictions))
		assert.LessOrEqual(t, w.calls("kube:*"), 30+11)

		assert.Len(t, w.stepsOf(drain.StepCordon), 1)
		assert.Len(t, w.stepsOf(drain.StepEvict), 30)
		last := w.stepsOf(drain.StepGone)[29]
		assert.Equal(t, [2]int{30, 30}, [2]int{last.Done, last.Total})
		assert.IsType(t, drain.Pod{}, last.Detail)
	})
}

// aws/karpenter-provider-aws#633
func TestDrainEndsOnlyWhenThePodIsGone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "slow", StopTime: 90 * time.Second, Edit: graceOf(120)})
		w.mustDrain(options{})
		assert.Empty(t, w.left())
		w.took(90 * time.Second)
		assert.LessOrEqual(t, w.calls("kube:*"), 12, "waiting costs no requests")
	})
}

// kubernetes/kubernetes#138555
func TestPodRecreatedElsewhereIsNeverEvicted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		old := w.Pod("default/db-0").UID
		w.after(20*time.Second, func() {
			assert.NoError(t, w.Admin().CoreV1().Pods("default").Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
		})

		report := w.mustDrain(options{})

		time.Sleep(time.Minute)
		pod := w.Pod("default/db-0")
		assert.NotEqual(t, old, pod.UID)
		assert.Nil(t, pod.DeletionTimestamp)
		assert.Empty(t, report.Removed())
	})
}

// kubernetes/kubernetes#138555
func TestRequestInFlightSparesAPodThatInheritedTheName(t *testing.T) {
	each(t, map[string]options{"evict": {}, "delete": {Delete: true}}, func(t *testing.T, w *world, o options) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet})
		w.cloud.Inject(belaytest.Delay(evictions, 20*time.Second))
		w.cloud.Inject(belaytest.Delay("kube:delete pods", 20*time.Second))
		heirs := make(chan *corev1.Pod, 1)
		w.after(time.Second, func() {
			assert.NoError(t, w.Admin().CoreV1().Pods("default").Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
			time.Sleep(10 * time.Second)
			heirs <- w.Pod("default/db-0")
		})

		report := w.mustDrain(o)

		heir := <-heirs
		assert.Equal(t, heir, w.Pod("default/db-0"))
		assert.Equal(t, "b", heir.Spec.NodeName)
		assert.Empty(t, report.Removed())
	})
}

// kubernetes/kubernetes#93947
func TestPodOfATerminatingNamespaceIsAwaited(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Namespace: "old", Name: "web"})
		w.DeleteNamespace("old")

		w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.Equal(t, 1, w.calls(evictions))
		assert.Equal(t, drain.BlockedNamespace, w.stepsOf(drain.StepBlocked)[0].Detail.(drain.Blocker).Reason)
	})
}

// kubernetes-sigs/cluster-api#1870
func TestDeadKubeletIsNamedAndBudgetsStillHold(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.addStuck()
		// Otherwise Kubernetes itself evicts it after 5 minutes.
		w.EditPod("default/db-0", func(p *corev1.Pod) {
			p.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists}}
		})
		w.StopKubelet("a")

		report, err := w.drain(options{Timeout: 5 * time.Minute})

		require.ErrorIs(t, err, belay.ErrTimeout)
		w.took(5 * time.Minute)
		assert.ErrorContains(t, err, "pod default/web-0: it is terminating, but the node is not Ready")
		require.Len(t, report.Blockers, 2)
		assert.Equal(t, drain.BlockedBudget, report.Blockers[0].Reason)
		assert.Equal(t, drain.BlockedKubelet, report.Blockers[1].Reason)
		assert.Nil(t, w.Pod("default/db-0").DeletionTimestamp)
		assert.NotNil(t, w.Pod("default/web-0"), "nothing is forced by default")
	})
}

// atlassian-labs/cyclops#75
func TestPodsThatAreNotReadyDoNotBlock(t *testing.T) {
	states := map[string]cluster.PodState{}
	for _, s := range []cluster.PodState{cluster.Succeeded, cluster.Failed, cluster.CrashLooping, cluster.Unready, cluster.Pending} {
		states[string(s)] = s
	}
	each(t, states, func(t *testing.T, w *world, state cluster.PodState) {
		// The budget has nothing to spare, but this pod is no part of what it protects.
		w.AddWorkload(cluster.Workload{Name: "well", Node: "b", Replicas: 2})
		w.add(cluster.Workload{Name: "sick", State: state})
		w.AddBudget(cluster.Budget{Name: "all", MinAvailable: "2"})

		w.mustDrain(options{})

		assert.Empty(t, w.left())
		assert.Less(t, w.elapsed(), 4*time.Second)
	})
}

func TestFinishedPodNeverBlocks(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "done", Kind: cluster.Unmanaged, State: cluster.Succeeded, Edit: func(p *corev1.Pod) {
			emptyDir(p)
			doNotDisrupt(p)
			p.Finalizers = []string{"example.com/audit"}
		}})
		report := w.mustDrain(options{WaitFor: drain.DoNotDisrupt, Timeout: time.Minute})
		assert.Equal(t, drain.ReasonFinished, podIn(t, report, "done-0").Reason)
		assert.NotNil(t, w.Pod("default/done-0").DeletionTimestamp)
	})
}

func TestFinalizerIsNamedAndNeverRemoved(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Edit: func(p *corev1.Pod) { p.Finalizers = []string{"example.com/audit"} }})

		report, err := w.drain(options{Timeout: 10 * time.Minute, Force: drain.ForceAll})

		assert.ErrorContains(t, err, "pod default/web-0: kept by finalizer example.com/audit")
		require.Len(t, report.Blockers, 1)
		assert.Equal(t, drain.BlockedFinalizer, report.Blockers[0].Reason)
		assert.Equal(t, []string{"example.com/audit"}, report.Blockers[0].Finalizers)
		assert.NotEmpty(t, w.Pod("default/web-0").Finalizers)
	})
}

func TestPodThatLandsLateIsEvicted(t *testing.T) {
	cases := map[string]func(w *world, land func()){
		"before the cordon": func(w *world, land func()) { w.cloud.Inject(belaytest.Before(patches, land).Once()) },
		"during the wait":   func(w *world, land func()) { w.after(time.Second, land) },
		"after the watch":   func(w *world, land func()) { w.cloud.Inject(belaytest.Before("kube:list pods", land).Skip(1).Once()) },
	}
	each(t, cases, func(t *testing.T, w *world, arrange func(*world, func())) {
		w.add(cluster.Workload{Name: "web"})
		arrange(w, func() { w.add(cluster.Workload{Name: "late"}) })
		report := w.mustDrain(options{})
		assert.Empty(t, w.left())
		assert.Equal(t, drain.OutcomeEvicted, podIn(t, report, "late-0").Outcome)
	})
}

func TestPodThatLandsOnAnEmptyNodeIsEvicted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cloud.Inject(belaytest.Before(patches, func() { w.add(cluster.Workload{Name: "late"}) }).Once())
		assert.Len(t, w.mustDrain(options{}).Removed(), 1)
		assert.Empty(t, w.left())
	})
}

func TestPodThatKeepsComingBackIsEvictedAtAPace(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "limpet", Edit: func(p *corev1.Pod) { p.Spec.NodeName = "a" }})
		_, err := w.drain(options{Timeout: time.Minute})
		assert.ErrorContains(t, err, "landed despite the cordon")
		assert.LessOrEqual(t, w.calls(evictions), 13)
	})
}

func TestDrainOutlivesItsNode(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(5*time.Second, func() { w.DeleteNode("a") })
		report := w.mustDrain(options{})
		assert.True(t, report.NodeGone)
		assert.Empty(t, w.left())
	})
}

func TestDrainStopsWhenAnotherNodeTakesTheName(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(5*time.Second, func() {
			w.DeleteNode("a")
			w.AddNode("a")
			w.add(cluster.Workload{Name: "innocent"})
		})
		_, err := w.drain(options{})
		require.ErrorIs(t, err, drain.ErrReplaced)
		assert.Nil(t, w.Pod("default/innocent-0").DeletionTimestamp)
		w.assertPristine("a")
	})
}

func TestReportSurvivesJSON(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		report, _ := w.drain(options{Timeout: time.Second})
		data, err := json.Marshal(report)
		require.NoError(t, err)
		assert.Contains(t, string(data), `"budgets":[{"namespace":"default","name":"db","disruptionsAllowed":0,"currentHealthy":1,"desiredHealthy":1}]`)
		var back drain.Report
		require.NoError(t, json.Unmarshal(data, &back))
		assert.Equal(t, *report, back)
	})
}

func emptyDir(p *corev1.Pod) {
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
}

func doNotDisrupt(p *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&p.ObjectMeta, "karpenter.sh/do-not-disrupt", "true")
}
