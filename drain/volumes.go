package drain

import (
	"context"
	"errors"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
)

// volumes holds, for each claim of a pod that stays, the id by which the Node
// lists its volume as attached. It is "" for a claim that has none.
type volumes map[types.NamespacedName]string

// lookUp returns the volumes that won't detach, because their pods stay. It asks only for those not in v.
func (v volumes) lookUp(ctx context.Context, client kubernetes.Interface, claims []types.NamespacedName) (volumes, error) {
	staying := volumes{}
	for _, claim := range claims {
		id, known := v[claim]
		if !known {
			var err error
			if id, err = volumeID(ctx, client.CoreV1(), claim); err != nil && !errors.Is(err, belay.ErrNotFound) {
				return v, err
			}
		}
		staying[claim] = id
	}
	return staying, nil
}

// knows reports whether every claim has been looked up.
func (v volumes) knows(claims []types.NamespacedName) bool {
	return !slices.ContainsFunc(claims, func(claim types.NamespacedName) bool { _, known := v[claim]; return !known })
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

func volumeID(ctx context.Context, core typedcorev1.CoreV1Interface, name types.NamespacedName) (string, error) {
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

// attached returns the node's other volumes.
func (v volumes) attached(node *corev1.Node) (names []string) {
	staying := map[string]bool{}
	for _, id := range v {
		staying["kubernetes.io/csi/"+id] = true
	}
	for _, volume := range node.Status.VolumesAttached {
		if !staying[string(volume.Name)] {
			names = append(names, string(volume.Name))
		}
	}
	return names
}
