package cluster

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// minFeasible is how many suitable nodes the real scheduler finds, at least, before it stops searching.
const minFeasible = 100

// attempt is one try at placing a pod, with all that doesn't depend on the node worked out.
type attempt struct {
	pod           *corev1.Pod
	asked, scored resources
	volumes       []*corev1.NodeSelector // where each of its volumes can be attached
	hard, soft    []spread
	// The domains that its own anti-affinity rules out, and those that other pods' does.
	shunned, barred []domain
}

func (c *Cluster) newAttempt(pod *corev1.Pod) *attempt {
	a := &attempt{pod: pod, shunned: c.shunnedBy(pod), barred: c.barredTo(pod)}
	a.asked, a.scored = requests(pod)
	a.hard, a.soft = c.spreadsOf(pod)
	for _, name := range claimsOf(pod) {
		if claim := get[*corev1.PersistentVolumeClaim](c.claims, key(pod.Namespace, name)); claim != nil {
			if pv := get[*corev1.PersistentVolume](c.volumes, claim.Spec.VolumeName); pv != nil && pv.Spec.NodeAffinity != nil {
				a.volumes = append(a.volumes, pv.Spec.NodeAffinity.Required)
			}
		}
	}
	return a
}

// bestNode returns the node that the full scheduler chooses for a pod, or else why there is none.
func (c *Cluster) bestNode(pod *corev1.Pod) (node, whyNot string) {
	s, a := &c.scheduler, c.newAttempt(pod)
	nodes := s.cache.sorted
	if len(nodes) == 0 {
		return "", "no nodes available to schedule pods"
	}
	enough := max(minFeasible, len(nodes)*max(50-len(nodes)/125, 5)/100)
	var feasible []*nodeInfo
	reasons := map[string]int{}
	tried := 0
	for ; tried < len(nodes) && len(feasible) < enough; tried++ {
		n := nodes[(s.turn+tried)%len(nodes)]
		if reason := a.objection(n); reason != "" {
			reasons[reason]++
		} else {
			feasible = append(feasible, n)
		}
	}
	if len(feasible) == 0 {
		return "", unschedulable(len(nodes), reasons)
	}
	s.turn += tried%len(nodes) + 1
	return a.best(feasible, nodes).Name, ""
}

func unschedulable(nodes int, reasons map[string]int) string {
	var parts []string
	for reason, count := range reasons {
		parts = append(parts, fmt.Sprint(count, " ", reason))
	}
	slices.Sort(parts)
	return fmt.Sprintf("0/%d nodes are available: %s.", nodes, strings.Join(parts, ", "))
}

// objection returns the first reason why the pod can't run on a node, or "". The
// order and the words are the real scheduler's.
func (a *attempt) objection(n *nodeInfo) string {
	pod, within := a.pod, func(d domain) bool { return d.holds(n.Node) }
	switch {
	case n.Spec.Unschedulable && !tolerates(pod, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return "node(s) were unschedulable"
	case repels(n.Node, pod), !n.ready && !tolerates(pod, corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}):
		return "node(s) had untolerated taint(s)"
	case !selects(pod, n.Node):
		return "node(s) didn't match Pod's node affinity/selector"
	case n.requested.pods >= n.allocatable.pods:
		return "Too many pods"
	case a.asked.cpu > 0 && n.requested.cpu+a.asked.cpu > n.allocatable.cpu:
		return "Insufficient cpu"
	case a.asked.memory > 0 && n.requested.memory+a.asked.memory > n.allocatable.memory:
		return "Insufficient memory"
	case slices.ContainsFunc(a.volumes, func(s *corev1.NodeSelector) bool { return !matchesNode(s, n.Node) }):
		return "node(s) didn't match PersistentVolume's node affinity"
	case slices.ContainsFunc(a.hard, func(s spread) bool { return !s.allows(n.Node) }):
		return "node(s) didn't match pod topology spread constraints"
	case slices.ContainsFunc(a.shunned, within):
		return "node(s) didn't match pod anti-affinity rules"
	case slices.ContainsFunc(a.barred, within):
		return "node(s) didn't satisfy existing pods anti-affinity rules"
	}
	return ""
}

func tolerates(pod *corev1.Pod, taint corev1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == taint.Key) && (t.Effect == "" || t.Effect == taint.Effect) &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
	})
}

// repels reports whether a node has a taint that keeps a pod off it.
func repels(node *corev1.Node, pod *corev1.Pod) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(pod, t)
	})
}

// selects reports whether a pod's node selector and required node affinity allow a node.
func selects(pod *corev1.Pod, node *corev1.Node) bool {
	if !labels.ValidatedSetSelector(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
		return false
	}
	affinity := pod.Spec.Affinity
	return affinity == nil || affinity.NodeAffinity == nil || matchesNode(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, node)
}

func matchesNode(selector *corev1.NodeSelector, node *corev1.Node) bool {
	return selector == nil || slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchExpressions)+len(term.MatchFields) > 0 &&
			meets(node.Labels, term.MatchExpressions) && meets(labels.Set{"metadata.name": node.Name}, term.MatchFields)
	})
}

func meets(set labels.Set, requirements []corev1.NodeSelectorRequirement) bool {
	return !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		value, has := set[r.Key]
		switch r.Operator {
		case corev1.NodeSelectorOpIn:
			return !has || !slices.Contains(r.Values, value)
		case corev1.NodeSelectorOpNotIn:
			return has && slices.Contains(r.Values, value)
		case corev1.NodeSelectorOpExists:
			return !has
		case corev1.NodeSelectorOpDoesNotExist:
			return has
		default:
			compare, err := labels.NewRequirement(r.Key, selection.Operator(strings.ToLower(string(r.Operator))), r.Values)
			return err != nil || !compare.Matches(set)
		}
	})
}
