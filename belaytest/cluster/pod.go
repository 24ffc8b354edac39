package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodState is how a pod is doing.
type PodState string

// The states of a pod.
const (
	Ready        PodState = "ready"
	Unready      PodState = "unready"       // running, with a failing probe
	CrashLooping PodState = "crash-looping" // running, with a container in CrashLoopBackOff
	Pending      PodState = "pending"       // on a node, with an image that can't be pulled
	Succeeded    PodState = "succeeded"
	Failed       PodState = "failed"
)

// creating is the state of a pod that waits for its node's network or for a volume.
const creating PodState = "ContainerCreating"

// SetPodState puts the pod "namespace/name" in a state, where it stays.
func (c *Cluster) SetPodState(pod string, state PodState) {
	c.EditPod(pod, func(p *corev1.Pod) { setState(p, state) })
}

func setState(pod *corev1.Pod, state PodState) {
	phase, isReady := corev1.PodRunning, corev1.ConditionFalse
	container := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now())}}
	switch state {
	case Ready:
		isReady = corev1.ConditionTrue
	case Unready:
	case CrashLooping:
		container = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	case Pending:
		phase, container = corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}
	case creating:
		phase, container = corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: string(creating)}}
	case Succeeded:
		phase, container = corev1.PodSucceeded, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}}
	case Failed:
		phase, container = corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 1}}
	default:
		panic("cluster: unknown pod state " + string(state))
	}
	pod.Status.Phase, pod.Status.ContainerStatuses = phase, nil
	for _, spec := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{Name: spec.Name, Ready: state == Ready, State: container})
	}
	setCondition(pod, corev1.PodReady, isReady, "")
}

func setCondition(pod *corev1.Pod, name corev1.PodConditionType, status corev1.ConditionStatus, reason string) {
	others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == name })
	others = append(others, corev1.PodCondition{Type: name, Status: status, Reason: reason, LastTransitionTime: metav1.NewTime(now())})
	pod.Status.Conditions = others
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// live reports whether a pod, which may be nil, counts towards its controller's replicas.
func live(pod *corev1.Pod) bool { return pod != nil && pod.DeletionTimestamp == nil && !finished(pod) }

// nodeOf returns the node that a pod, which may be nil, is bound to.
func nodeOf(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	return pod.Spec.NodeName
}
