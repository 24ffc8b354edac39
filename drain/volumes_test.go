package drain_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

const attachmentLists = "kube:list volumeattachments"

var boundedVolumes = options{WaitForVolumes: true, VolumeTimeout: time.Minute}

// attachments counts the VolumeAttachments of node a.
func (w *world) attachments() (n int) {
	list, err := w.Admin().StorageV1().VolumeAttachments().List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, a := range list.Items {
		if a.Spec.NodeName == "a" {
			n++
		}
	}
	return n
}

// stickAttachment gives node a a VolumeAttachment that never goes.
func (w *world) stickAttachment() {
	name := "pv-stuck"
	w.Add(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "stuck"},
		Spec:       storagev1.VolumeAttachmentSpec{NodeName: "a", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
	})
}

// aws/aws-node-termination-handler#651
func TestDetachIsAwaitedByItsVolumeAttachment(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, StopTime: 20 * time.Second})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
		w.AddWorkload(cluster.Workload{Name: "kv", Kind: cluster.StatefulSet, Volume: true, Node: "b"})

		run.must(w, boundedVolumes)

		assert.LessOrEqual(t, w.calls(attachmentLists), 6)
		assert.Equal(t, 1, w.attachments(), "that of the pod which stays")
		assert.Less(t, w.elapsed(), 35*time.Second)
		assert.Empty(t, w.warnings())
	})
}

func TestVolumeTimeoutCountsFromTheLastPodAndEndsInAWarning(t *testing.T) {
	eachInBothForms(t, map[string]func(*world){
		"stuck attachment": (*world).stickAttachment,
		"stuck status": func(w *world) {
			w.EditNode("a", func(n *corev1.Node) { n.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "pv-stuck"}} })
		},
		"list failing": func(w *world) { w.cloud.Inject(belaytest.Fail(attachmentLists)) },
	}, func(t *testing.T, w *world, run form, arrange func(*world)) {
		w.add(cluster.Workload{Name: "slow", StopTime: 5 * time.Minute, Edit: graceOf(600)})
		arrange(w)

		run.must(w, boundedVolumes)

		assert.InDelta(t, 362, w.elapsed().Seconds(), 3)
		assert.Len(t, w.stepsOf(belay.StepWarn), 1)
		assert.Contains(t, w.warnings(), "attached: ")
	})
}

func TestVolumesAreAwaitedForGoodWithoutVolumeTimeout(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.stickAttachment()
		_, err := run(w, options{WaitForVolumes: true, Timeout: 10 * time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.ErrorContains(t, err, "volumes are still attached: pv-stuck")
	})
}

func TestBoundedWaitForVolumesEndsBeforeTheDeadline(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.stickAttachment()
		run.must(w, options{WaitForVolumes: true, VolumeTimeout: time.Hour, Deadline: w.start.Add(time.Minute)})
		assert.InDelta(t, 56, w.elapsed().Seconds(), 2)
	})
}

func TestRoleThatMayNotReadStorageGoesByTheNodesStatus(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true})
		w.add(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Volume: true})
		w.cloud.Inject(belaytest.Deny(attachmentLists), belaytest.Deny("kube:get persistentvolume*"))

		run.must(w, boundedVolumes)

		assert.Len(t, w.Node("a").Status.VolumesAttached, 1)
		assert.Less(t, w.elapsed(), 15*time.Second, "the volume of the pod that stays is not waited out")
		assert.Contains(t, w.warnings(), "list volumeattachments denied")
		assert.Contains(t, w.warnings(), "get persistentvolumeclaims denied")
	})
}

func TestManagerWarnsOnceThatItMayNotListVolumeAttachments(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cloud.Inject(belaytest.Deny(attachmentLists))
		for range 3 {
			w.mustDrain(options{WaitForVolumes: true})
		}
		assert.Len(t, w.stepsOf(belay.StepWarn), 1)
	})
}
