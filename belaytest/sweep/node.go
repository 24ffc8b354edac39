package sweep

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
)

// A Node is three resources, since each is undone and named apart: its cordon, its
// guard against scale-down, and the Node with all else that is on it. The taints that a
// cycle puts on a group's Nodes are one resource of the group.

// kindOfKey says which of those a label, annotation or taint belongs to.
func kindOfKey(key string) belay.Kind {
	switch key {
	case "belay/cordon", "belay/draining", corev1.LabelNodeExcludeBalancers:
		return belay.KindCordon
	case "belay/cycle-taint", "belay/to-be-replaced":
		return belay.KindTaint
	case "belay/cycle", "cluster-autoscaler.kubernetes.io/scale-down-disabled":
		return belay.KindGuard
	}
	return belay.KindNode
}

// bearer returns the Node that a cordon or a guard is on, and any other resource as it is.
func bearer(resource belay.Resource) belay.Resource {
	if resource.Kind == belay.KindCordon || resource.Kind == belay.KindGuard {
		resource.Kind = belay.KindNode
	}
	return resource
}

// addTaint notes it if one of a group's Nodes has a cycle's taint, or that taint's mark.
func (w world) addTaint(group string, n *corev1.Node) {
	resource := belay.Resource{Kind: belay.KindTaint, ID: group}
	f := w[resource]
	if slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return kindOfKey(t.Key) == belay.KindTaint }) {
		f.state = "tainted"
	}
	for key := range n.Annotations {
		if kindOfKey(key) == belay.KindTaint {
			f.marks = key
		}
	}
	if f != (fact{}) {
		w[resource] = f
	}
}

// addNode adds a Node's three resources. One that the operation added has another
// name in each run, so it shows only in what is unusual about it.
func (w world) addNode(n *corev1.Node, arranged bool) {
	for _, kind := range []belay.Kind{belay.KindNode, belay.KindCordon, belay.KindGuard} {
		elsewhere := func(key, _ string) bool { return kindOfKey(key) != kind }
		annotations, labels := maps.Clone(n.Annotations), maps.Clone(n.Labels)
		maps.DeleteFunc(annotations, elsewhere)
		maps.DeleteFunc(labels, elsewhere)
		taints := slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t corev1.Taint) bool {
			return kindOfKey(t.Key) != kind || strings.HasPrefix(t.Key, "node.kubernetes.io/")
		})
		cordoned := kind == belay.KindCordon && n.Spec.Unschedulable

		unusual := cordoned || len(taints) > 0 || len(annotations) > 0 || (kind != belay.KindNode && len(labels) > 0)
		if !unusual && (kind != belay.KindNode || !arranged) {
			continue
		}
		others, marks := split(annotations)
		state := fmt.Sprintf("taints %v, annotations %s, labels %v", taints, others, labels)
		if cordoned {
			state = "cordoned, " + state
		} else if kind != belay.KindNode && len(taints)+len(labels) == 0 && others == "[]" {
			state = "" // a mark alone
		}
		w[belay.Resource{Kind: kind, ID: n.Name}] = fact{state, marks}
	}
}
