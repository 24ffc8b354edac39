package cycle_test

import (
	"context"
	"slices"
	"testing"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
)

// inEveryRemoval runs a test that takes the first of two nodes away, by every form of cycle and by Remove.
func inEveryRemoval(t *testing.T, test func(t *testing.T, w *world, remove func() error), opts ...func(*belaytest.Options)) {
	spec := belaytest.Group{Desired: 2, Zones: oneZone}
	inEveryForm(t, spec, func(t *testing.T, w *world, roll roller) {
		test(t, w, func() error { _, err := roll(cycle.Selector{Nodes: w.old[:1]}); return err })
	}, opts...)
	t.Run("remove", func(t *testing.T) {
		inWorld(t, spec, func(t *testing.T, w *world) {
			w.floor = 1
			test(t, w, func() error { _, err := w.Remove(t.Context(), w.name(0)); return err })
		}, opts...)
	})
}

func (w *world) beforeTerminating(check func()) {
	w.Inject(belaytest.Before(terminate, check), belaytest.Before("ec2:TerminateInstances", check))
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { metav1.SetMetaDataAnnotation(&p.ObjectMeta, key, value) }
}

// aws/aws-node-termination-handler#651
func TestVolumesDetachBeforeTheInstanceGoes(t *testing.T) {
	inEveryRemoval(t, func(t *testing.T, w *world, remove func() error) {
		// Nothing waits for this pod to start again, so only its volume holds the node.
		w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.name(0), State: cluster.Unready, StopTime: 29 * time.Second})
		attached := true
		w.beforeTerminating(func() {
			list, err := w.cluster.Admin().StorageV1().VolumeAttachments().List(context.Background(), metav1.ListOptions{})
			attached = err != nil
			for _, a := range list.Items {
				attached = attached || a.Spec.NodeName == w.name(0)
			}
		})
		require.NoError(t, remove())
		require.False(t, attached)
	})
}

// aws/aws-node-termination-handler#316
func TestNodeLeavesLoadBalancersBeforeItsPodsGo(t *testing.T) {
	inEveryRemoval(t, func(t *testing.T, w *world, remove func() error) {
		var labels map[string]string
		w.Inject(belaytest.Before(evict, func() { labels = w.cluster.Node(w.name(0)).Labels }).Once())
		require.NoError(t, remove())
		require.Contains(t, labels, corev1.LabelNodeExcludeBalancers)
	})
}

func TestDeadNodeIsReplacedPromptlyAndItsPodsRunOnce(t *testing.T) {
	inEveryRemoval(t, func(t *testing.T, w *world, remove func() error) {
		w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.name(0)})
		w.outside(func() { w.cluster.StopKubelet(w.name(0)) })
		w.excused[w.old[0]], w.floor = true, 1 // its pods can't be seen to stop
		off := false
		w.OnInstance(func(i belaytest.Instance) {
			off = off || (i.ID == w.old[0] && i.State == ec2types.InstanceStateNameTerminated)
		})
		first := w.cluster.Pod("default/db-0").UID
		w.cluster.OnPod(func(_, pod *corev1.Pod) {
			if pod != nil && pod.Name == "db-0" && pod.UID != first && !off {
				w.breach("db-0 was started again while its instance ran")
			}
		})
		began := time.Now()
		require.NoError(t, remove())
		require.Less(t, time.Since(began), 7*time.Minute)
		require.Nil(t, w.cluster.Node(w.name(0)))
		time.Sleep(90 * time.Second)
		require.Len(t, w.podsOf("db"), 1, "its volume did not wait for a forced detach")
	}, func(o *belaytest.Options) { o.TerminateTime = 3 * time.Minute })
}

func TestJobThatAsksFinishesAndAPodThatNeverEndsIsEvicted(t *testing.T) {
	inEveryRemoval(t, func(t *testing.T, w *world, remove func() error) {
		ask := annotated("karpenter.sh/do-not-disrupt", "true")
		job := w.cluster.AddWorkload(cluster.Workload{Name: "job", Kind: cluster.Job, Node: w.name(0), RunTime: 10 * time.Minute, Edit: ask})[0]
		w.cluster.AddWorkload(cluster.Workload{Name: "server", Node: w.name(0), Edit: ask})
		var phase corev1.PodPhase
		w.Inject(belaytest.Before(evict, func() { phase = w.cluster.Pod(job).Status.Phase }).On(job))
		began := time.Now()
		require.NoError(t, remove())
		require.Equal(t, corev1.PodSucceeded, phase)
		require.Less(t, time.Since(began), 13*time.Minute)
	})
}

func TestPodsOwnWordAllowsItsEmptyDir(t *testing.T) {
	inEveryRemoval(t, func(t *testing.T, w *world, remove func() error) {
		w.cluster.AddWorkload(cluster.Workload{Name: "addon", Node: w.name(0), Edit: func(p *corev1.Pod) {
			annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")(p)
			p.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		}})
		require.NoError(t, remove())
	})
}

// aws/aws-node-termination-handler#597
func TestOwnNodeGoesLastAndAloneAndOwnPodLastOfAll(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 4}, func(t *testing.T, w *world, roll roller) {
		own := w.cluster.AddWorkload(cluster.Workload{Name: "a-roller", Node: w.name(0)})[0]
		var others []string
		w.Inject(belaytest.Before(evict, func() { others = w.survivors() }).On(own))
		report, err := roll(all, batchOf(2), func(o *cycle.CycleOptions) { o.OwnPod = own })
		require.NoError(t, err)
		require.Contains(t, reasons(report), cycle.WarnOwnNode)
		require.Subset(t, w.old[:1], others)
		evictions := w.Calls(evict)
		require.Equal(t, own, evictions[len(evictions)-1].Resource)
	})
}

func TestEachStepIsAnEventOnItsNode(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 2, Zones: oneZone}, func(t *testing.T, w *world, roll roller) {
		w.block(1)
		_, err := roll(all, brief)
		require.Error(t, err)
		events := map[string][]string{}
		for _, e := range w.cluster.Events() {
			events[e.InvolvedObject.Name] = append(events[e.InvolvedObject.Name], e.Reason)
		}
		require.Equal(t, []string{"CycleSelected", "CycleDraining", "CycleTerminated"}, events[w.name(0)])
		require.Equal(t, []string{"CycleSelected", "CycleDraining", "CycleUndone"}, events[w.name(1)])
		require.True(t, slices.ContainsFunc(w.cluster.Events(), func(e *corev1.Event) bool { return e.Type == corev1.EventTypeWarning }))
	})
}

func TestDeadNodeGoesFirstWhereverItsReplacementLands(t *testing.T) {
	for seed := range *seeds / 2 {
		inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
			w.outside(func() { w.cluster.StopKubelet(w.name(2)) })
			w.excused[w.old[2]] = true // its pods can't be seen to stop
			report, err := w.Cycle(t.Context(), group, all)
			require.NoError(t, err)
			require.Equal(t, w.old[2], report.Replaced[0].InstanceID)
			w.requireTidy()
		}, seeded(seed))
	}
}
