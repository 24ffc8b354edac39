package permissions

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func drainUses() []Use {
	role := []string{"belay-drain"}
	return []Use{
		{Name: "drain/cordon", Needs: []string{"belay-cordon"}, Run: cordon},
		{Name: "drain/drain", Needs: role, Run: drainAndUndo, Slow: []func(*World){drainInSteps, drainToDeadline}},
		{Name: "drain/force", Needs: []string{"belay-drain-force"}, Beside: role, Run: drainByForce},
		{Name: "drain/volumes", Needs: []string{"belay-drain-volumes"}, Beside: role, Run: drainAroundAVolume},
	}
}

func everyMark(o *drain.DrainOptions) { o.Taint, o.ExcludeFromLoadBalancers = true, true }

func cordon(w *World) {
	id := w.group(belaytest.Group{Desired: 1})[0]
	ctx, m, node := w.T.Context(), drain.New(w.Client), w.nodeOf(id).Name
	w.ok(m.Cordon(ctx, node, everyMark))
	require.True(w.T, w.cordoned(id))
	w.ok(m.Uncordon(ctx, node))
	w.abandonCordon(id)
	w.ok(m.Recover(ctx, node))
	require.False(w.T, w.cordoned(id))
}

func drainAndUndo(w *World) {
	ids := w.group(belaytest.Group{Desired: 3})
	ctx, m, nodes := w.T.Context(), drain.New(w.Client), []string{w.busy(ids[0], "a"), w.busy(ids[1], "b")}
	w.ok(m.Drain(ctx, nodes[0], func(o *drain.DrainOptions) { o.DryRun = true }))
	w.ok(m.DrainAll(ctx, nodes, everyMark, func(o *drain.DrainOptions) { o.DaemonSets = drain.DaemonSetsEvict }))
	require.Zero(w.T, w.podsOn(nodes[0])+w.podsOn(nodes[1]))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := m.Drain(ctx, w.stuck(ids[2]), func(o *drain.DrainOptions) {
		o.OnEvent = func(e belay.Event) {
			if e.Step == belay.StepWait {
				cancel()
			}
		}
	})
	require.ErrorContains(w.T, err, "undone: cordon")
	require.False(w.T, w.cordoned(ids[2]))
}

func drainInSteps(w *World) {
	ctx, m, node := w.T.Context(), drain.New(w.Client), w.busy(w.group(belaytest.Group{Desired: 1})[0], "a")
	w.ok(m.Cordon(ctx, node))
	for _, step := range []func(context.Context, string, ...func(*drain.DrainOptions)) (drain.Status, error){m.Evict, m.Check} {
		w.drive(func() (belay.Progress, error) {
			status, err := step(ctx, node)
			return status.Progress, err
		})
	}
	require.Zero(w.T, w.podsOn(node))
}

// drainToDeadline cuts short a deletion that is under way, which must not take "delete pods".
func drainToDeadline(w *World) {
	node := w.busy(w.group(belaytest.Group{Desired: 1})[0], "slow", func(spec *cluster.Workload) {
		hour := int64(time.Hour.Seconds())
		spec.StopTime, spec.Edit = time.Hour, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &hour }
	})
	ctx, m := w.T.Context(), drain.New(w.Client)
	w.ok(m.Cordon(ctx, node))
	w.ok(m.Evict(ctx, node))
	w.ok(m.Drain(ctx, node, func(o *drain.DrainOptions) { o.Deadline = time.Now().Add(time.Minute) }))
	require.Zero(w.T, w.podsOn(node))
}

func drainByForce(w *World) {
	ids := w.group(belaytest.Group{Desired: 2})
	ctx, m, stuck, busy := w.T.Context(), drain.New(w.Client), w.stuck(ids[0]), w.busy(ids[1], "a")
	w.ok(m.Drain(ctx, stuck, func(o *drain.DrainOptions) { o.Force, o.ForceAfter = drain.ForceAll, time.Second }))
	w.ok(m.Drain(ctx, busy, func(o *drain.DrainOptions) { o.Delete = true }))
	require.Zero(w.T, w.podsOn(stuck)+w.podsOn(busy))
}

// drainAroundAVolume ends only if it can tell that the attached volume is of a pod that stays.
func drainAroundAVolume(w *World) {
	id := w.group(belaytest.Group{Desired: 1})[0]
	w.busy(id, "a") // and so the namespace
	ctx, core, data := w.T.Context(), w.Admin.CoreV1(), metav1.ObjectMeta{Name: "data"}
	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	w.ok(core.PersistentVolumes().Create(ctx, &corev1.PersistentVolume{ObjectMeta: data, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-1"}},
	}}, metav1.CreateOptions{}))
	w.ok(core.PersistentVolumeClaims(w.Namespace).Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: data, Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: "data", AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{}))
	name := w.busy(id, "agent", func(spec *cluster.Workload) {
		spec.Edit = func(p *corev1.Pod) {
			claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
			p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: claim}}
		}
	})
	node := w.nodeOf(id)
	node.Status.VolumesAttached = []corev1.AttachedVolume{{Name: "kubernetes.io/csi/ebs.csi.aws.com^vol-1"}}
	w.ok(core.Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{}))

	w.ok(drain.New(w.Client).Drain(ctx, name, func(o *drain.DrainOptions) {
		o.WaitForVolumes, o.PodSelector, o.Timeout = true, "app!=agent", time.Minute
	}))
}
