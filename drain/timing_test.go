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

func critical(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" }

func TestOrdinaryPodsGoFirstAndDaemonSetsLast(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "cni", Kind: cluster.DaemonSet, Edit: critical})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		w.add(cluster.Workload{Name: "web", StopTime: 20 * time.Second})
		l := w.timeline()

		report := w.mustDrain(options{DaemonSets: drain.DaemonSetsEvict})

		assert.Greater(t, l.asked["dns-0"], l.gone["web-0"])
		assert.Greater(t, l.asked["logs-a"], l.gone["dns-0"])
		assert.Greater(t, l.asked["cni-a"], l.gone["logs-a"])
		assert.Len(t, report.Removed(), 4, "the DaemonSets' replacements stay")
		assert.Len(t, w.left(), 2)
	})
}

func TestOverduePodDoesNotHoldUpLaterOnes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		w.add(cluster.Workload{Name: "web", Edit: func(p *corev1.Pod) { p.Finalizers = []string{"example.com/audit"} }})
		_, err := w.drain(options{Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.Equal(t, []string{"web-0"}, w.left())
	})
}

func TestGracePeriodReplacesThePods(t *testing.T) {
	each(t, map[string]time.Duration{"shorter": 7 * time.Second, "longer": time.Minute, "never zero": time.Millisecond}, func(t *testing.T, w *world, grace time.Duration) {
		w.add(cluster.Workload{Name: "web"})
		l := w.timeline()
		w.mustDrain(options{GracePeriod: grace})
		assert.EqualValues(t, max(grace/time.Second, 1), l.grace["web-0"])
	})
}

func TestDeadlineCutsGracePeriodsAndWaitsToFit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "slow", StopTime: time.Hour, Edit: graceOf(3600)})
		w.add(cluster.Workload{Name: "web"})
		w.add(cluster.Workload{Name: "dns", Edit: critical})
		w.add(cluster.Workload{Name: "job", Edit: doNotDisrupt})
		w.addStuck()
		l := w.timeline()

		w.mustDrain(options{Deadline: w.start.Add(2 * time.Minute), WaitFor: drain.DoNotDisrupt, Force: drain.ForceAll})

		assert.Empty(t, w.left())
		assert.Less(t, w.elapsed(), 2*time.Minute)
		assert.EqualValues(t, 114, l.grace["slow-0"])
		assert.EqualValues(t, 30, l.grace["web-0"])
		for _, name := range []string{"dns-0", "job-0", "db-0"} {
			assert.InDelta(t, 85, l.asked[name].Seconds(), 1, "%s waits for as long as it can", name)
			assert.InDelta(t, 30, l.grace[name], 1, name)
		}
	})
}

func TestDeadlineShortensADeletionUnderWay(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "slow", Kind: cluster.StatefulSet, StopTime: time.Hour, Edit: graceOf(3600)})
		require.NoError(t, w.Admin().CoreV1().Pods("default").Delete(t.Context(), "slow-0", metav1.DeleteOptions{}))
		time.Sleep(time.Second)
		w.mustDrain(options{Deadline: w.start.Add(time.Minute)})
		assert.Empty(t, w.left())
		assert.Equal(t, 1, w.calls(evictions))
	})
}

func TestBudgetsHoldUpToTheDeadline(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		_, err := w.drain(options{Deadline: w.start.Add(3 * time.Hour)})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.ErrorContains(t, err, "the deadline 2000-01-01T03:00:00Z has passed; waiting for pod default/db-0")
		w.took(3 * time.Hour)
		assert.Nil(t, w.Pod("default/db-0").DeletionTimestamp)
	})
}

func TestDeadlineInThePastChangesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		_, err := w.drain(options{Deadline: w.start.Add(-time.Second)})
		assert.ErrorIs(t, err, belay.ErrTimeout)
		assert.Zero(t, w.calls("*"))
	})
}

func TestPodThatAsksNotToBeDisruptedIsAwaited(t *testing.T) {
	each(t, map[string]func(*world){
		"it finishes": func(w *world) { w.SetPodState("default/job-0", cluster.Succeeded) },
		"it relents":  func(w *world) { w.EditPod("default/job-0", func(p *corev1.Pod) { p.Annotations = nil }) },
	}, func(t *testing.T, w *world, release func(*world)) {
		w.add(cluster.Workload{Name: "job", Kind: cluster.Job, Edit: doNotDisrupt})
		o := options{WaitFor: drain.DoNotDisrupt, Timeout: 10 * time.Minute, Force: drain.ForceAll}
		report, err := w.drain(o)
		assert.ErrorContains(t, err, "pod default/job-0: it asks not to be disrupted")
		assert.Equal(t, drain.BlockedDoNotDisrupt, report.Blockers[0].Reason)
		assert.Empty(t, report.Removed())

		w.after(time.Minute, func() { release(w) })
		w.mustDrain(o)
		assert.Empty(t, w.left())
		assert.Less(t, w.elapsed(), 11*time.Minute+5*time.Second)
	})
}

func TestNodeLeavesLoadBalancersBeforeAnyEviction(t *testing.T) {
	each(t, map[string]int{"with pods": 1, "empty": 0}, func(t *testing.T, w *world, pods int) {
		for range pods {
			w.add(cluster.Workload{Name: "web"})
		}
		l := w.timeline()
		w.after(time.Second, func() { assert.Contains(t, w.Node("a").Labels, corev1.LabelNodeExcludeBalancers) })

		w.mustDrain(options{ExcludeFromLoadBalancers: true, LoadBalancerDelay: 45 * time.Second})

		assert.InDelta(t, 47, w.elapsed().Seconds(), 2)
		for _, at := range l.asked {
			assert.Greater(t, at, 45*time.Second)
		}
	})
}

func TestVolumesAreAwaitedExceptThoseOfPodsThatStay(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
		require.Len(t, w.Node("a").Status.VolumesAttached, 2)

		report, err := w.drain(options{WaitForVolumes: true, Timeout: 5 * time.Second, KeepOnFailure: true})
		assert.ErrorContains(t, err, "node a: volumes are still attached")
		require.Len(t, report.Blockers, 1)
		assert.Len(t, report.Blockers[0].Volumes, 1)

		w.mustDrain(options{WaitForVolumes: true})
		assert.Len(t, w.Node("a").Status.VolumesAttached, 1)
		w.took(12 * time.Second)
	})
}

func TestEphemeralAndInTreeVolumesOfPodsThatStayAreNotAwaited(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Edit: func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
		}})
		disk := corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1a/vol-1"}}
		w.Add(
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "logs-a-data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "pv"}},
			&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{PersistentVolumeSource: disk}})
		w.EditNode("a", func(n *corev1.Node) {
			n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/ebs.csi.aws.com^vol-1"}}
		})
		w.mustDrain(options{WaitForVolumes: true, Timeout: time.Second})
		assert.Len(t, w.Node("a").Status.VolumesAttached, 1)
	})
}

func TestVolumesThatCannotBeLookedUpFailBeforeAnyChange(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
		w.cloud.Inject(belaytest.Deny("kube:get persistentvolumes"))
		_, err := w.drain(options{WaitForVolumes: true})
		assert.ErrorContains(t, err, "get persistentvolumes denied")
		w.assertNoWrites()
	})
}

func TestVolumeOfAPodThatComesToBeSkippedIsNotAwaited(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true})
		w.StopKubelet("a")
		w.mustDrain(options{WaitForVolumes: true, SkipTerminatingAfter: time.Minute})
		assert.Len(t, w.Node("a").Status.VolumesAttached, 1)
		w.took(90 * time.Second)
	})
}
