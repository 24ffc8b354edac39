package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// scheduler deals pods out to the open nodes in turn, unless it is the full one.
type scheduler struct {
	cache   *nodeCache // nil unless it is
	open    []string   // the Ready, uncordoned nodes with room, sorted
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
	if s.cache != nil {
		return false
	}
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

// retryWaiting has the full scheduler try its waiting pods again if anything has
// changed that could let one fit, and reports whether it wrote anything.
func (c *Cluster) retryWaiting() bool {
	s := &c.scheduler
	if s.cache == nil || !s.cache.changed {
		return false
	}
	s.cache.changed = false
	s.waiting = slices.DeleteFunc(s.waiting, c.bind)
	return len(c.unsettled) > 0
}

// bind gives a pod a node, and reports whether it no longer needs one.
func (c *Cluster) bind(pod *corev1.Pod) bool {
	if pod = current(c.pods, pod); pod == nil || pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil {
		return true
	}
	node, whyNot := c.pickNode(pod)
	switch {
	case node != "":
		edit(c, c.pods, pod, func(p *corev1.Pod) {
			p.Spec.NodeName = node
			setCondition(p, corev1.PodScheduled, corev1.ConditionTrue, "")
		})
		c.reopen(node)
	case len(pod.Status.Conditions) == 0 || whyNot != unscheduledFor(pod):
		edit(c, c.pods, pod, func(p *corev1.Pod) {
			setCondition(p, corev1.PodScheduled, corev1.ConditionFalse, corev1.PodReasonUnschedulable)
			p.Status.Conditions[len(p.Status.Conditions)-1].Message = whyNot
		})
	}
	return node != ""
}

// unscheduledFor returns what the scheduler last said of a pod.
func unscheduledFor(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			return condition.Message
		}
	}
	return ""
}

// pickNode returns a node that suits a pod, or "". Only the full scheduler says why there is none.
func (c *Cluster) pickNode(pod *corev1.Pod) (node, whyNot string) {
	s := &c.scheduler
	if s.cache != nil {
		return c.bestNode(pod)
	}
	for range s.open {
		node := get[*corev1.Node](c.nodes, s.open[s.turn%len(s.open)])
		s.turn++
		if node != nil && !repels(node, pod) && labels.ValidatedSetSelector(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
			return node.Name, ""
		}
	}
	return "", ""
}
