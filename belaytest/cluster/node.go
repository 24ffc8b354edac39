package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	podsPerNode = 110
	// orphanTime is how long the real garbage collector leaves pods whose Node has gone.
	orphanTime = time.Minute
)

// AddNode creates a Ready Node that has no instance and no provider ID. The edits run first.
func (c *Cluster) AddNode(name string, edits ...func(*corev1.Node)) {
	node := c.newNode(name)
	for _, change := range edits {
		change(node)
	}
	c.Add(node)
}

// DeleteNode does what kubectl delete node does. The instance runs on and never
// registers again, and the Node's pods are removed a minute later.
func (c *Cluster) DeleteNode(name string) {
	c.lock()
	defer c.unlock()
	c.discard(c.nodes, mustGet[*corev1.Node](c.nodes, name), nil)
}

// StopKubelet kills a node's kubelet for good. The Node and its pods stop being
// Ready at once, and a pod that is deleted gracefully stays Terminating.
func (c *Cluster) StopKubelet(node string) {
	c.lock()
	defer c.unlock()
	c.stopKubelet(mustGet[*corev1.Node](c.nodes, node))
}

func (c *Cluster) stopKubelet(node *corev1.Node) {
	if c.dead[node.Name] {
		return
	}
	c.dead[node.Name] = true
	edit(c, c.nodes, node, func(n *corev1.Node) {
		n.Status.Conditions = readiness(corev1.ConditionUnknown, "NodeStatusUnknown")
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule})
		if c.options.NodeLifecycle {
			addTaint(n, unreachable())
		}
	})
	for _, pod := range all[*corev1.Pod](c.pods, onNode(node.Name)) {
		if c.options.NodeLifecycle {
			c.planEviction(pod)
		}
		if ready(pod) {
			edit(c, c.pods, pod, func(p *corev1.Pod) { setCondition(p, corev1.PodReady, corev1.ConditionFalse, "") })
		}
	}
}

func (c *Cluster) newNode(name string) *corev1.Node {
	room := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(podsPerNode, resource.DecimalSI)}
	if c.options.FullScheduler {
		room[corev1.ResourceCPU], room[corev1.ResourceMemory] = *resource.NewQuantity(2, resource.DecimalSI), *resource.NewQuantity(8<<30, resource.BinarySI)
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}, Annotations: map[string]string{}},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room.DeepCopy(), Conditions: readiness(corev1.ConditionTrue, "KubeletReady")},
	}
}

func readiness(status corev1.ConditionStatus, reason string) []corev1.NodeCondition {
	at := metav1.NewTime(now())
	return []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, Reason: reason, LastHeartbeatTime: at, LastTransitionTime: at}}
}

func nodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// nodeChanged is the controllers that watch Nodes.
func (c *Cluster) nodeChanged(old, node *corev1.Node) {
	if node == nil {
		c.reopen(old.Name)
		c.after(orphanTime, func() { c.collectOrphans(old.Name) })
		return
	}
	if old == nil {
		delete(c.dead, node.Name)
		for _, w := range c.daemons {
			c.startPod(w, "", node.Name)
		}
	} else if c.options.FullWorkloads && len(c.daemons) > 0 && !samePlacement(old, node) {
		c.startDaemons(node.Name)
	}
	if node = current(c.nodes, node); c.outOfService(node) {
		c.releaseNode(node)
		node = current(c.nodes, node)
	}
	if node != nil {
		c.taintIfCordoned(node)
		if c.reopen(node.Name) || !node.Spec.Unschedulable {
			c.bindWaiting()
		}
	}
}

// taintIfCordoned makes the unschedulable taint follow the cordon, in a write of its own.
func (c *Cluster) taintIfCordoned(node *corev1.Node) {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	isCordon := func(t corev1.Taint) bool { return t.MatchTaint(&cordon) }
	if slices.ContainsFunc(node.Spec.Taints, isCordon) == node.Spec.Unschedulable {
		return
	}
	edit(c, c.nodes, node, func(n *corev1.Node) {
		if n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isCordon); n.Spec.Unschedulable {
			n.Spec.Taints = append(n.Spec.Taints, cordon)
		}
	})
}

func (c *Cluster) collectOrphans(node string) {
	if c.nodes.byKey[node] == nil {
		for _, pod := range all[*corev1.Pod](c.pods, onNode(node)) {
			c.stopPod(pod)
		}
	}
}
