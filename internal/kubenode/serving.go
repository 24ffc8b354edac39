package kubenode

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// daemonPodWait is how long a Ready Node may lack a DaemonSet's pod before it is taken
// to need none. A pod doesn't keep its DaemonSet's node affinity, so only time can tell.
const daemonPodWait = 2 * time.Minute

// WithPods is a Node and the pods that are bound to it.
type WithPods struct {
	Node *corev1.Node
	Pods []*corev1.Pod
}

// WhyNotServing says why a new Node can't yet do the work of its peers, the established
// Nodes of its group, in words that follow its name. It returns "" if it can.
//
// Peers that are not Ready are ignored, and those whose Pods are empty show only their taints.
func WhyNotServing(candidate WithPods, peers []WithPods, now time.Time) string {
	peers = slices.DeleteFunc(slices.Clone(peers), func(p WithPods) bool { return !Ready(p.Node) })
	switch node := candidate.Node; {
	case !Ready(node):
		return "is not Ready"
	case node.Spec.Unschedulable:
		return "is cordoned"
	case !Schedulable(node):
		return "is being removed"
	}
	for _, taint := range candidate.Node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule && !lasting(taint, peers) {
			return "has the taint " + taint.ToString()
		}
	}
	return missingDaemon(candidate, peers, now)
}

// lasting reports whether the group's Nodes normally have the taint, whatever its value.
func lasting(taint corev1.Taint, peers []WithPods) bool {
	tainted := 0
	for _, peer := range peers {
		if slices.ContainsFunc(peer.Node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			tainted++
		}
	}
	under := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
	}
	switch {
	case under("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "aws-node-termination-handler/", "belay/"):
		return false // it tells of one Node's trouble or removal, however many have it
	case under("startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/", "readiness.k8s.io/"),
		strings.HasSuffix(taint.Key, "not-ready"), strings.HasSuffix(taint.Key, "/uninitialized"):
		return tainted > 0 && tainted == len(peers) // a startup taint, unless nothing in this group ever lifts it
	}
	return tainted > 0 || len(peers) == 0
}

// missingDaemon names a DaemonSet that is Ready on the peers and should be on the candidate.
func missingDaemon(candidate WithPods, peers []WithPods, now time.Time) string {
	peers = slices.DeleteFunc(slices.Clone(peers), func(p WithPods) bool { return len(p.Pods) == 0 })
	// An agent for one kind of hardware may run everywhere, and be Ready only on that.
	otherType := func(p WithPods) bool {
		return p.Node.Labels[corev1.LabelInstanceTypeStable] != candidate.Node.Labels[corev1.LabelInstanceTypeStable]
	}
	if alike := slices.DeleteFunc(slices.Clone(peers), otherType); len(alike) > 0 {
		peers = alike
	}
	ready := map[string][]*corev1.Pod{}
	for _, peer := range peers {
		for name, pod := range daemonPods(peer.Pods) {
			if PodReady(pod) {
				ready[name] = append(ready[name], pod)
			}
		}
	}

	own, young := daemonPods(candidate.Pods), now.Sub(Readiness(candidate.Node).LastTransitionTime.Time) < daemonPodWait
	for _, name := range slices.Sorted(maps.Keys(ready)) {
		selected := labels.SelectorFromSet(ready[name][0].Spec.NodeSelector).Matches(labels.Set(candidate.Node.Labels))
		switch pod := own[name]; {
		case pod != nil && !PodReady(pod):
			return fmt.Sprintf("has no Ready pod of DaemonSet %s (%s)", name, whyUnready(pod))
		case pod == nil && young && selected && len(ready[name]) == len(peers):
			return fmt.Sprintf("has no pod of DaemonSet %s yet", name)
		}
	}
	return ""
}

// daemonPods returns a pod of each DaemonSet: the Ready one, where an update has made two.
func daemonPods(pods []*corev1.Pod) map[string]*corev1.Pod {
	byName := map[string]*corev1.Pod{}
	for _, pod := range pods {
		if name := DaemonSetOf(pod); name != "" && pod.DeletionTimestamp == nil && (byName[name] == nil || PodReady(pod)) {
			byName[name] = pod
		}
	}
	return byName
}

func whyUnready(pod *corev1.Pod) string {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	return string(cmp.Or(pod.Status.Phase, corev1.PodPending))
}
