package cycle

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/internal/kubenode"
)

// releaseWithin is how long Kubernetes gets to release a dead Node's pods and volumes.
const releaseWithin = time.Minute

// deleteNode deletes the Node of an instance that is terminating, or that is off if the Node is dead.
//
// A dead Node is first declared out of service. Kubernetes then removes the pods that its
// kubelet never will, and detaches their volumes without its usual wait of 6 minutes.
func deleteNode(ctx context.Context, v *view, node *corev1.Node, dead bool) (done bool, err error) {
	if dead {
		if released, err := release(ctx, v, node); !released {
			return false, unlessGone(err)
		}
	}
	err = unlessGone(kubenode.Delete(ctx, v.client, node))
	return err == nil, err
}

func release(ctx context.Context, v *view, node *corev1.Node) (done bool, err error) {
	i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
	if i < 0 {
		now := metav1.Now()
		taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute, TimeAdded: &now}
		_, err := kubenode.Patch{Taints: append(slices.Clone(node.Spec.Taints), taint)}.Apply(ctx, v.client, node)
		return false, err
	}
	if since := node.Spec.Taints[i].TimeAdded; since == nil || time.Since(since.Time) > releaseWithin {
		return true, nil
	}
	pods, err := v.podsOn(ctx, node.Name)
	stuck := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	return err == nil && !stuck && len(node.Status.VolumesAttached) == 0, err
}
