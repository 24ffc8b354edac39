package drain

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/observe"
)

// volume is a PersistentVolume, by the names under which it shows as attached.
type volume struct {
	name     string // in a VolumeAttachment
	inStatus string // in the Node's status
	unknown  bool   // it may not be looked up
}

// volumeWait is the wait for a node's volumes to detach. The Node's status costs no
// request, so VolumeAttachments are listed only once that shows nothing to wait for.
type volumeWait struct {
	manager *Manager
	op      *observe.Op
	options *settings
	node    *liveNode
	pods    *podSet

	// staying is the volumes of the pods that stay, which won't detach, by claim.
	staying map[types.NamespacedName]volume
	// attachments is the volumes that had a VolumeAttachment at the last list, which failed if listErr is set.
	attachments []string
	listErr     error
	// since is when the drain was first seen to wait for nothing but volumes.
	since time.Time
}

// applies reports whether there are volumes to wait for at all. A dead node unmounts none.
func (w *volumeWait) applies() bool {
	kubelet, _ := w.node.kubelet(w.options.DeadAfter)
	return w.options.WaitForVolumes && w.node.last != nil && kubelet == kubeletAlive
}

// read brings the wait up to date with live reads.
func (w *volumeWait) read(ctx context.Context) error {
	if w.attachments, w.listErr = nil, nil; !w.applies() {
		return nil
	}
	if len(w.node.last.Status.VolumesAttached) > 0 {
		if err := w.lookUpStaying(ctx); err != nil {
			return err
		}
	}
	if !w.pods.empty() || len(w.inStatus()) > 0 {
		return nil
	}
	if w.listAttachments(ctx); len(w.attachments) == 0 {
		return nil
	}
	return w.lookUpStaying(ctx)
}

func (w *volumeWait) listAttachments(ctx context.Context) {
	source := kubewatch.New[*storagev1.VolumeAttachment]("volumeattachments", w.manager.client.StorageV1().VolumeAttachments(), metav1.ListOptions{})
	all, _, err := source.List(ctx) // the API server can't select them by node
	if belay.Retryable(err) {
		w.listErr = err
	} else if err != nil && !w.manager.warnedOfAttachments.Swap(true) {
		w.op.Warn(ctx, "going by the Node's status, which drops a volume before its detach has finished", err)
	}
	for _, a := range all {
		if name := a.Spec.Source.PersistentVolumeName; a.Spec.NodeName == w.node.Name {
			w.attachments = append(w.attachments, *cmp.Or(name, &a.Name))
		}
	}
}

func (w *volumeWait) lookUpStaying(ctx context.Context) error {
	staying := map[types.NamespacedName]volume{}
	for _, claim := range w.pods.stayingClaims() {
		v, known := w.staying[claim]
		var err error
		if !known {
			v, err = volumeOf(ctx, w.manager.client.CoreV1(), claim)
		}
		switch {
		case errors.Is(err, belay.ErrDenied) && w.options.VolumeTimeout > 0:
			if v.unknown = true; !w.manager.warnedOfClaims.Swap(true) {
				w.op.Warn(ctx, "taking one attached volume to belong to each claim of a pod that stays", err)
			}
		case err != nil && !errors.Is(err, belay.ErrNotFound):
			return err
		}
		staying[claim] = v
	}
	w.staying = staying
	return nil
}

// inStatus returns the volumes to wait for, by the Node's status.
func (w *volumeWait) inStatus() (names []string) {
	for _, v := range w.node.last.Status.VolumesAttached {
		names = append(names, string(v.Name))
	}
	return w.withoutStaying(names)
}

func (w *volumeWait) withoutStaying(names []string) []string {
	unknown := 0
	for _, v := range w.staying {
		if v.unknown {
			unknown++
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name == v.name || name == v.inStatus })
	}
	if len(names) <= unknown {
		return nil
	}
	return names
}

// attached says what is still attached once the pods have gone, or is nil.
func (w *volumeWait) attached() *Blocker {
	if !w.applies() || !w.pods.empty() {
		return nil
	}
	names := w.inStatus()
	if len(names) == 0 {
		names = w.withoutStaying(slices.Clone(w.attachments))
	}
	message := "volumes are still attached: " + strings.Join(names, ", ")
	if w.listErr != nil {
		message = "volumes may still be attached: " + w.listErr.Error()
	} else if len(names) == 0 {
		return nil
	}
	return &Blocker{Resource: w.node.resource(belay.KindNode), Reason: BlockedVolumes, Message: message, Volumes: names}
}

// refresh starts the clock of VolumeTimeout, or stops it if a pod has landed.
func (w *volumeWait) refresh() {
	if !w.pods.empty() {
		w.since = time.Time{}
	} else if w.since.IsZero() && w.options.VolumeTimeout > 0 && w.attached() != nil {
		w.since = time.Now().Truncate(time.Second) // as a mark keeps it
	}
}

// ends returns when the wait is given up, or zero for never.
func (w *volumeWait) ends() time.Time {
	if w.since.IsZero() || w.options.VolumeTimeout == 0 {
		return time.Time{}
	}
	return earliest(w.since.Add(w.options.VolumeTimeout), after(w.options.Deadline, -deadlineMargin))
}

// blocker is [volumeWait.attached] for as long as the wait lasts.
func (w *volumeWait) blocker() *Blocker {
	if passed(w.ends()) {
		return nil
	}
	return w.attached()
}

// needsRead reports whether the drain waits for volumes, and no watch will tell when they have
// gone: only VolumeAttachments show them, or they may be those of a pod that has come to stay.
func (w *volumeWait) needsRead() bool {
	unknown := func(claim types.NamespacedName) bool { _, known := w.staying[claim]; return !known }
	return w.blocker() != nil && (len(w.inStatus()) == 0 || slices.ContainsFunc(w.pods.stayingClaims(), unknown))
}

func claimsOf(pod *corev1.Pod) []types.NamespacedName {
	var claims []types.NamespacedName
	for _, v := range pod.Spec.Volumes {
		switch {
		case v.PersistentVolumeClaim != nil:
			claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim.ClaimName})
		case v.Ephemeral != nil:
			claims = append(claims, types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name + "-" + v.Name})
		}
	}
	return claims
}

func volumeOf(ctx context.Context, core typedcorev1.CoreV1Interface, name types.NamespacedName) (volume, error) {
	claim, err := core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return volume{}, kubeerr.Wrap("get persistentvolumeclaims", err)
	}
	found, err := core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return volume{}, kubeerr.Wrap("get persistentvolumes", err)
	}
	v := volume{name: found.Name}
	if csi := found.Spec.CSI; csi != nil {
		v.inStatus = "kubernetes.io/csi/" + csi.Driver + "^" + csi.VolumeHandle
	} else if ebs := found.Spec.AWSElasticBlockStore; ebs != nil { // migrated to CSI, from "aws://zone/vol-1"
		v.inStatus = "kubernetes.io/csi/ebs.csi.aws.com^" + path.Base(ebs.VolumeID)
	}
	return v, nil
}
