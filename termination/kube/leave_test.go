package kube_test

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
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

// attachments counts the volumes that are attached to the node, or still detaching.
func (w *world) attachments() (n int) {
	all, err := w.Admin().StorageV1().VolumeAttachments().List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, a := range all.Items {
		if a.Spec.NodeName == w.node {
			n++
		}
	}
	return n
}

// aws/aws-node-termination-handler#651
func TestInstanceIsHeldUntilItsVolumesHaveDetached(t *testing.T) {
	for _, wait := range []bool{true, false} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.node})
			w.start(func(o *kube.Options) {
				o.Drain = func(_ termination.Notice, d *drain.DrainOptions) { d.WaitForVolumes = d.WaitForVolumes && wait }
			})
			w.ScaleIn(w.id)
			for w.action().State == belaytest.ActionWaiting {
				time.Sleep(100 * time.Millisecond)
			}
			assert.Equal(t, belaytest.ActionCompleted, w.action().State)
			assert.Equal(t, wait, w.attachments() == 0)
		})
	}
}

func TestVolumeThatNeverDetachesKeepsNoInstanceOrSpotDrain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, id := range w.ids[:2] {
			w.EditNode(w.NodeName(id), func(n *corev1.Node) { n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "stuck"}} })
		}
		w.Inject(belaytest.Deny("kube:list volumeattachments"))
		w.start()
		w.ScaleIn(w.id)
		w.Interrupt(w.ids[1])
		time.Sleep(2 * time.Minute)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		assert.Contains(t, w.reasons(), kube.ReasonDrained)
		time.Sleep(30 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)
	})
}

// startInPod runs the only replica as a pod on the node, which dies when that is evicted.
func (w *world) startInPod() {
	w.AddWorkload(cluster.Workload{Name: "handler", Node: w.node, ReadyTime: 150 * time.Second})
	r := w.start()
	w.OnPod(func(_, pod *corev1.Pod) {
		if pod != nil && pod.Name == "handler-0" && pod.DeletionTimestamp != nil {
			r.Crash()
		}
	})
}

// aws/aws-node-termination-handler#597
func TestOwnPodGoesAfterThoseOfEveryNodeThatIsReclaimed(t *testing.T) {
	t.Setenv("POD_NAME", "handler-0")
	t.Setenv("POD_NAMESPACE", "default")
	t.Setenv("NODE_NAME", "")
	inWorld(t, func(t *testing.T, w *world) {
		other := w.NodeName(w.ids[1])
		w.AddWorkload(cluster.Workload{Name: "slow", Replicas: 4, Node: other, ReadyTime: 15 * time.Second})
		w.AddBudget(cluster.Budget{Workload: "slow", MaxUnavailable: "1"})
		w.AddBudget(cluster.Budget{Workload: "app", MaxUnavailable: "1"})
		w.startInPod()
		w.Interrupt(w.id)
		w.Interrupt(w.ids[1])
		time.Sleep(100 * time.Second)
		assert.Empty(t, w.PodsOn(other))
		assert.Empty(t, w.PodsOn(w.node))
	})
}

func TestOwnPodLeavesBeforeTheDeadlineThoughOthersCannot(t *testing.T) {
	t.Setenv("POD_NAME", "handler-0")
	t.Setenv("POD_NAMESPACE", "default")
	t.Setenv("NODE_NAME", "")
	inWorld(t, func(t *testing.T, w *world) {
		w.block()
		w.startInPod()
		w.Interrupt(w.id)
		time.Sleep(100 * time.Second)
		assert.Equal(t, 3, w.running())
		time.Sleep(15 * time.Second)
		assert.Equal(t, 2, w.running())
	})
}

func TestSpotDrainThatRunsOutOfTimeSaysWhatBlockedIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.block()
		failures := make(chan error, 10)
		w.start(func(o *kube.Options) {
			o.OnEvent = func(e belay.Event) {
				if e.Message == "spot notice not handled" {
					failures <- e.Err
				}
			}
		})
		w.Interrupt(w.id)
		time.Sleep(121 * time.Second)
		require.NotEmpty(t, failures)
		assert.ErrorContains(t, <-failures, "default/app-0")
	})
}
