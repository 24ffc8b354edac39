package cluster

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// What the real scheduler scores a pod as asking for, if it asks for none.
const (
	assumedCPU    = 100
	assumedMemory = 200 << 20
)

// nodeCache is the full scheduler's account of nodes and what runs on them. It
// follows each write at once, so that placing a pod reads no other pod.
type nodeCache struct {
	byName    map[string]*nodeInfo
	sorted    []*nodeInfo            // those whose Node exists, by name
	repellers map[string]*corev1.Pod // the bound pods with required anti-affinity, by key
	changed   bool                   // a waiting pod may fit now
}

type nodeInfo struct {
	*corev1.Node
	zone              string
	ready             bool
	allocatable       resources
	requested, scored resources
	siblings          map[types.UID]int // pods that are not terminating, by controller
}

// resources holds thousandths of a CPU, bytes of memory and a count of pods.
type resources struct{ cpu, memory, pods int64 }

func resourcesOf(list corev1.ResourceList) resources {
	return resources{list.Cpu().MilliValue(), list.Memory().Value(), list.Pods().Value()}
}

func (r *resources) add(other resources, times int64) {
	r.cpu, r.memory, r.pods = r.cpu+times*other.cpu, r.memory+times*other.memory, r.pods+times*other.pods
}

// requests returns what a pod asks for, and what it is scored as asking for.
func requests(pod *corev1.Pod) (asked, scored resources) {
	for _, container := range pod.Spec.Containers {
		if len(container.Resources.Requests) > 0 {
			asked.add(resourcesOf(container.Resources.Requests), 1)
		}
	}
	asked.pods = 1
	if scored = asked; asked.cpu == 0 {
		scored.cpu = assumedCPU
	}
	if asked.memory == 0 {
		scored.memory = assumedMemory
	}
	return asked, scored
}

func (nc *nodeCache) info(name string) *nodeInfo {
	if nc.byName[name] == nil {
		nc.byName[name] = &nodeInfo{siblings: map[types.UID]int{}}
	}
	return nc.byName[name]
}

func (nc *nodeCache) nodeWritten(ch change) {
	old, node := versions[*corev1.Node](ch)
	at, _ := slices.BinarySearchFunc(nc.sorted, ch.key(), func(n *nodeInfo, name string) int { return strings.Compare(n.Name, name) })
	info := nc.info(ch.key())
	if node == nil {
		nc.sorted, info.Node, nc.changed = slices.Delete(nc.sorted, at, at+1), nil, true
		return
	}
	if old == nil {
		nc.sorted = slices.Insert(nc.sorted, at, info)
	}
	was := *info
	info.Node, info.zone = node, node.Labels[corev1.LabelTopologyZone]
	info.ready, info.allocatable = nodeReady(node), resourcesOf(node.Status.Allocatable)
	nc.changed = nc.changed || old == nil || info.ready != was.ready || info.allocatable != was.allocatable || !samePlacement(old, node)
}

// samePlacement reports whether two versions of a Node suit the same pods.
func samePlacement(a, b *corev1.Node) bool {
	sameTaint := func(x, y corev1.Taint) bool { return x.MatchTaint(&y) && x.Value == y.Value }
	return a.Spec.Unschedulable == b.Spec.Unschedulable && slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, sameTaint) &&
		maps.Equal(a.Labels, b.Labels)
}

func (nc *nodeCache) podWritten(ch change) {
	old, pod := versions[*corev1.Pod](ch)
	nc.count(old, -1)
	nc.count(pod, 1)
	nc.changed = nc.changed || occupies(old) != occupies(pod) || (occupies(pod) && live(old) != live(pod))
}

// occupies reports whether a pod, which may be nil, takes up room on a node.
func occupies(pod *corev1.Pod) bool { return nodeOf(pod) != "" && !finished(pod) }

func (nc *nodeCache) count(pod *corev1.Pod, sign int) {
	if !occupies(pod) {
		return
	}
	info := nc.info(pod.Spec.NodeName)
	asked, scored := requests(pod)
	info.requested.add(asked, int64(sign))
	info.scored.add(scored, int64(sign))
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && live(pod) {
		info.siblings[owner.UID] += sign
	}
	switch {
	case len(antiAffinity(pod)) == 0:
	case sign > 0:
		nc.repellers[keyOf(pod)] = pod
	default:
		delete(nc.repellers, keyOf(pod))
	}
}
