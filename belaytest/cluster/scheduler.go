package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// scheduler deals pods out to the open nodes in turn.
type scheduler struct {
	open    []string // the Ready, uncordoned nodes with room, sorted
	turn    int
	waiting []*corev1.Pod // oldest first
}

func (c *Cluster) placePod(old, pod *corev1.Pod) {
	switch {
	case old == nil && nodeOf(pod) == "":
		if !c.bind(pod) {
			c.scheduler.waiting = append(c.scheduler.waiting, pod)
		}
	case old == nil:
		c.reopen(nodeOf(pod))
	case pod == nil:
		if c.reopen(nodeOf(old)) {
			c.bindWaiting()
		}
	}
}

// reopen notes whether a node takes pods, and reports whether it has just begun to.
func (c *Cluster) reopen(name string) bool {
	s, node := &c.scheduler, get[*corev1.Node](c.nodes, name)
	open := node != nil && nodeReady(node) && !node.Spec.Unschedulable &&
		int64(len(c.pods.shelves[onNode(name)])) < node.Status.Allocatable.Pods().Value()
	switch i, was := slices.BinarySearch(s.open, name); {
	case open && !was:
		s.open = slices.Insert(s.open, i, name)
		return true
	case was && !open:
		s.open = slices.Delete(s.open, i, i+1)
	}
	return false
}

func (c *Cluster) bindWaiting() {
	s := &c.scheduler
	var unfit []*corev1.Pod
	for ; len(s.waiting) > 0 && len(s.open) > 0; s.waiting = s.waiting[1:] {
		if !c.bind(s.waiting[0]) {
			unfit = append(unfit, s.waiting[0])
		}
	}
	if len(unfit) > 0 {
		s.waiting = append(unfit, s.waiting...)
	}
}

// bind gives a pod a node, and reports whether it no longer needs one.
func (c *Cluster) bind(pod *corev1.Pod) bool {
	if pod = current(c.pods, pod); pod == nil || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil {
		return true
	}
	node := c.pickNode(pod)
	switch {
	case node != "":
		edit(c, c.pods, pod, func(p *corev1.Pod) {
			p.Spec.NodeName = node
			setCondition(p, corev1.PodScheduled, corev1.ConditionTrue, "")
		})
		c.reopen(node)
	case len(pod.Status.Conditions) == 0:
		edit(c, c.pods, pod, func(p *corev1.Pod) {
			setCondition(p, corev1.PodScheduled, corev1.ConditionFalse, corev1.PodReasonUnschedulable)
		})
	}
	return node != ""
}

// pickNode returns the next open node that suits a pod, or "".
func (c *Cluster) pickNode(pod *corev1.Pod) string {
	s := &c.scheduler
	for range s.open {
		node := get[*corev1.Node](c.nodes, s.open[s.turn%len(s.open)])
		s.turn++
		if node != nil && suits(node, pod) {
			return node.Name
		}
	}
	return ""
}

func suits(node *corev1.Node, pod *corev1.Pod) bool {
	for _, taint := range node.Spec.Taints {
		tolerated := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect) &&
				(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
		})
		if !tolerated && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return false
		}
	}
	return labels.ValidatedSetSelector(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels))
}
