package cluster

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// starting reports whether a pod's containers have yet to run.
func starting(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp == nil && (len(pod.Status.ContainerStatuses) == 0 || heldUp(pod))
}

// heldUp reports whether a pod waits for its node's network or for a volume.
func heldUp(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.State.Waiting.Reason == string(creating)
	})
}

// runPod is the kubelet: it starts a pod that is bound, and stops one that is deleted.
func (c *Cluster) runPod(old, pod *corev1.Pod) {
	if nodeOf(pod) == "" {
		return
	}
	spec := c.specOf(pod)
	switch grace := graceLeft(pod); {
	case grace > 0 && grace != graceLeft(old):
		c.later(min(spec.StopTime, grace), pod, c.stopPod)
	case nodeOf(old) == "" && starting(pod):
		c.later(spec.ReadyTime, pod, c.startContainers)
	case ready(pod) && (old == nil || !ready(old)):
		c.podReady(pod, spec)
	}
}

// specOf returns a pod's workload, if it has one, with the cluster's times where that has none.
func (c *Cluster) specOf(pod *corev1.Pod) (spec Workload) {
	if w := c.workloadOf(pod); w != nil {
		spec = w.Workload
	}
	spec.ReadyTime, spec.StopTime = cmp.Or(spec.ReadyTime, c.options.ReadyTime), cmp.Or(spec.StopTime, c.options.StopTime)
	return spec
}

// later acts on a pod after d, if it is still there and its kubelet is alive.
func (c *Cluster) later(d time.Duration, pod *corev1.Pod, do func(*corev1.Pod)) {
	c.after(d, func() {
		if pod := current(c.pods, pod); pod != nil && !c.dead[pod.Spec.NodeName] {
			do(pod)
		}
	})
}

func (c *Cluster) startContainers(pod *corev1.Pod) {
	if !starting(pod) || c.nodes.byKey[pod.Spec.NodeName] == nil {
		return
	}
	defect, crashes := c.crashOf(pod)
	switch {
	case c.gated(pod) || !c.mounted(pod):
		if !heldUp(pod) {
			c.putState(pod, creating)
		}
	case crashes && defect.After == 0:
		c.putState(pod, CrashLooping)
	case crashes:
		c.putState(pod, Ready)
		c.endReady(defect.After, pod, CrashLooping)
	default:
		c.putState(pod, Ready)
	}
}

func (c *Cluster) putState(pod *corev1.Pod, state PodState) {
	edit(c, c.pods, pod, func(p *corev1.Pod) { setState(p, state) })
}

// endReady puts a pod in a state after d, if it is Ready then.
func (c *Cluster) endReady(d time.Duration, pod *corev1.Pod, state PodState) {
	c.later(d, pod, func(pod *corev1.Pod) {
		if ready(pod) && pod.DeletionTimestamp == nil {
			c.putState(pod, state)
		}
	})
}

// podReady does what a pod's containers do once they run.
func (c *Cluster) podReady(pod *corev1.Pod, spec Workload) {
	if spec.RunTime > 0 {
		c.endReady(spec.RunTime, pod, Succeeded)
	}
	if spec.StartupTaint != "" {
		c.liftTaint(pod.Spec.NodeName, startupTaint(spec.StartupTaint))
	}
	if spec.GatesNode {
		c.resumePods(pod.Spec.NodeName)
	}
}

// gated reports whether a pod must wait for a DaemonSet's pod on its node.
func (c *Cluster) gated(pod *corev1.Pod) bool {
	if w := c.workloadOf(pod); pod.Spec.HostNetwork || (w != nil && w.GatesNode) {
		return false
	}
	return slices.ContainsFunc(c.daemons, func(w *workload) bool {
		if !w.GatesNode {
			return false
		}
		gate := get[*corev1.Pod](c.pods, key(w.Namespace, w.nameOn(pod.Spec.NodeName)))
		return gate != nil && !ready(gate)
	})
}

// resumePods gives the pods that are held up on a node another try.
func (c *Cluster) resumePods(node string) {
	for _, pod := range all[*corev1.Pod](c.pods, onNode(node)) {
		if heldUp(pod) {
			c.later(c.specOf(pod).ReadyTime, pod, c.startContainers)
		}
	}
}

// graceLeft returns the grace period of a pod's deletion, which is zero before it and once the pod has stopped.
func graceLeft(pod *corev1.Pod) time.Duration {
	if pod == nil || pod.DeletionGracePeriodSeconds == nil {
		return 0
	}
	return seconds(*pod.DeletionGracePeriodSeconds)
}

// stopPod ends a pod's containers and removes it, unless a finalizer holds it.
func (c *Cluster) stopPod(pod *corev1.Pod) {
	if len(pod.Finalizers) > 0 && !finished(pod) {
		c.putState(pod, Failed)
	}
	c.discard(c.pods, current(c.pods, pod), new(int64))
}
