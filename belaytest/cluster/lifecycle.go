package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// unreachableTime is how long a pod tolerates an unreachable node, unless it says otherwise.
const unreachableTime = 5 * time.Minute

func unreachable() corev1.Taint {
	return corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}
}

// outOfService reports whether somebody has declared that a node, which may be nil, is off.
func (c *Cluster) outOfService(node *corev1.Node) bool {
	return c.options.NodeLifecycle && node != nil && !nodeReady(node) &&
		slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// planEviction deletes a pod from its dead node once it has tolerated that for long
// enough. No kubelet confirms it, so the pod stays Terminating.
func (c *Cluster) planEviction(pod *corev1.Pod) {
	wait := unreachableTime
	if tolerates(pod, unreachable()) {
		at := slices.IndexFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == corev1.TaintNodeUnreachable && t.TolerationSeconds != nil
		})
		if at < 0 {
			return
		}
		wait = seconds(*pod.Spec.Tolerations[at].TolerationSeconds)
	}
	c.after(wait, func() {
		if pod := current(c.pods, pod); pod != nil && c.dead[pod.Spec.NodeName] && c.nodes.byKey[pod.Spec.NodeName] != nil {
			c.discard(c.pods, pod, nil)
		}
	})
}

// releaseNode removes from a node that is out of service the pods that are
// terminating, or that don't tolerate the taint, and waits for no unmount.
func (c *Cluster) releaseNode(node *corev1.Node) {
	for _, pod := range all[*corev1.Pod](c.pods, onNode(node.Name)) {
		evicted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key == corev1.TaintNodeOutOfService && t.Effect == corev1.TaintEffectNoExecute && !tolerates(pod, t)
		})
		if (evicted && pod.DeletionTimestamp == nil) || graceLeft(pod) > 0 {
			c.stopPod(pod)
		}
	}
	for _, a := range c.stuck[node.Name] {
		c.beginDetach(a)
	}
	delete(c.stuck, node.Name)
}
