package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// criticalPriority is the priority of system-cluster-critical, the lower of the two built-in classes.
const criticalPriority = 2_000_000_000

// wave orders pods: a wave starts when the ones before it have gone, so that
// workloads keep their DNS, network and storage while they stop.
type wave int

const (
	waveOrdinary wave = iota
	waveCritical
	waveDaemon
	waveCriticalDaemon
)

func waveOf(pod *corev1.Pod) wave {
	critical := (pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority) ||
		pod.Spec.PriorityClassName == "system-cluster-critical" || pod.Spec.PriorityClassName == "system-node-critical"
	switch daemon := daemonSet(pod) != ""; {
	case daemon && critical:
		return waveCriticalDaemon
	case daemon:
		return waveDaemon
	case critical:
		return waveCritical
	}
	return waveOrdinary
}

// daemonSet returns the namespace and name of the DaemonSet that controls pod, or "".
func daemonSet(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return pod.Namespace + "/" + owner.Name
	}
	return ""
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// noGraceLeft reports whether pod is deleted with no grace left, so that only finalizers keep it.
func noGraceLeft(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
}

// unreachable reports whether the node is deleted, or says that it is not Ready.
func unreachable(node *corev1.Node) bool {
	return node == nil || slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
}
