package drain

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
)

// volumes holds, for each claim of a pod that stays, the id by which the Node
// lists its volume as attached. It is "" for a claim that has none.
type volumes map[types.NamespacedName]string

// findStayingVolumes looks up the volumes that won't detach, because their pods stay.
func (j *nodeDrain) findStayingVolumes(ctx context.Context) error {
	if !j.o.WaitForVolumes || j.gone || len(j.node.Status.VolumesAttached) == 0 {
		return nil
	}
	staying := volumes{}
	for _, p := range j.pods.all {
		if p.Gone || p.awaited() {
			continue
		}
		for _, claim := range claimsOf(p.pod) {
			id, known := j.volumes[claim]
			if !known {
				var err error
				if id, err = j.volumeID(ctx, claim); err != nil && !errors.Is(err, belay.ErrNotFound) {
					return err
				}
			}
			staying[claim] = id
		}
	}
	j.volumes = staying
	return nil
}

// volumesInDoubt reports whether the drain waits only for volumes, of which some
// may belong to a pod that has come to stay since they were looked up.
func (j *nodeDrain) volumesInDoubt() bool {
	if slices.ContainsFunc(j.pods.all, (*trackedPod).awaited) || len(j.volumeBlockers()) == 0 {
		return false
	}
	unknown := func(claim types.NamespacedName) bool { _, known := j.volumes[claim]; return !known }
	return slices.ContainsFunc(j.pods.all, func(p *trackedPod) bool { return !p.Gone && slices.ContainsFunc(claimsOf(p.pod), unknown) })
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

func (j *nodeDrain) volumeID(ctx context.Context, name types.NamespacedName) (string, error) {
	core := j.m.core()
	claim, err := core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName == "" {
		return "", kubeerr.Wrap("get persistentvolumeclaims", err)
	}
	volume, err := core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	switch {
	case err != nil:
		return "", kubeerr.Wrap("get persistentvolumes", err)
	case volume.Spec.CSI != nil:
		return volume.Spec.CSI.Driver + "^" + volume.Spec.CSI.VolumeHandle, nil
	case volume.Spec.AWSElasticBlockStore != nil: // migrated to CSI, from "aws://zone/vol-1"
		return "ebs.csi.aws.com^" + path.Base(volume.Spec.AWSElasticBlockStore.VolumeID), nil
	}
	return "", nil
}

func (j *nodeDrain) volumeBlockers() Blockers {
	if !j.o.WaitForVolumes || j.node == nil {
		return nil
	}
	staying := map[string]bool{}
	for _, id := range j.volumes {
		staying["kubernetes.io/csi/"+id] = true
	}
	var attached []string
	for _, v := range j.node.Status.VolumesAttached {
		if !staying[string(v.Name)] {
			attached = append(attached, string(v.Name))
		}
	}
	if len(attached) == 0 {
		return nil
	}
	return Blockers{{
		Resource: nodeResource(j.name), Reason: BlockedVolumes, Volumes: attached,
		Message: "volumes are still attached: " + strings.Join(attached, ", "),
	}}
}
