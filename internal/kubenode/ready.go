package kubenode

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// toBeDeleted is the taint with which Cluster Autoscaler claims a Node that it is removing.
const toBeDeleted = "ToBeDeletedByClusterAutoscaler"

// Ready reports whether the kubelet says that the Node is Ready.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Schedulable reports whether the Node is Ready and takes pods, and nobody is removing it.
func Schedulable(node *corev1.Node) bool {
	return Ready(node) && !node.Spec.Unschedulable && node.DeletionTimestamp == nil &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == toBeDeleted })
}
