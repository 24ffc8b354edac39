package kubenode_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/internal/kubenode"
)

func TestWhyNotServing(t *testing.T) {
	type (
		host   = kubenode.WithPods
		change = func(*host)
	)
	now := time.Now()
	node := func(changes ...change) host {
		h := host{Node: &corev1.Node{}, Pods: []*corev1.Pod{{}}}
		h.Node.Labels = map[string]string{}
		h.Node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now)}}
		for _, apply := range changes {
			apply(&h)
		}
		return h
	}
	taintWith := func(key string, effect corev1.TaintEffect) change {
		return func(h *host) { h.Node.Spec.Taints = append(h.Node.Spec.Taints, corev1.Taint{Key: key, Effect: effect}) }
	}
	taint := func(key string) change { return taintWith(key, corev1.TaintEffectNoSchedule) }
	daemon := func(status corev1.PodStatus) change {
		return func(h *host) {
			owner := metav1.OwnerReference{Kind: "DaemonSet", Name: "agent", Controller: new(bool)}
			*owner.Controller = true
			h.Pods = append(h.Pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "sys", OwnerReferences: []metav1.OwnerReference{owner}}, Status: status})
		}
	}
	const ebs = "ebs.csi.aws.com/agent-not-ready"
	var (
		agent   = daemon(corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}})
		crashes = daemon(corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}},
		}})
		selective = func(h *host) { h.Pods[1].Spec.NodeSelector = map[string]string{"zone": "a"} }
		inZone    = func(h *host) { h.Node.Labels["zone"] = "a" }
		gpu       = func(h *host) { h.Node.Labels[corev1.LabelInstanceTypeStable] = "g5.xlarge" }
		cordoned  = func(h *host) { h.Node.Spec.Unschedulable = true }
		dead      = func(h *host) { h.Node.Status.Conditions[0].Status = corev1.ConditionUnknown }
		unlisted  = func(h *host) { h.Pods = nil }
		aged      = func(h *host) { h.Node.Status.Conditions[0].LastTransitionTime.Time = now.Add(-2 * time.Minute) }
	)
	for name, c := range map[string]struct {
		nodes []host // the candidate, and then its peers
		want  string
	}{
		"like its peers":                 {[]host{node(agent), node(agent)}, ""},
		"not Ready":                      {[]host{node(dead)}, "is not Ready"},
		"cordoned":                       {[]host{node(cordoned)}, "is cordoned"},
		"claimed by the autoscaler":      {[]host{node(taint("ToBeDeletedByClusterAutoscaler"))}, "is being removed"},
		"startup taint and no peers":     {[]host{node(taint(ebs))}, "has the taint " + ebs + ":NoSchedule"},
		"startup taint on one peer too":  {[]host{node(taint(ebs)), node(taint(ebs)), node()}, "has the taint " + ebs + ":NoSchedule"},
		"startup taint on every peer":    {[]host{node(taint(ebs)), node(taint(ebs))}, ""},
		"startup taint on a dead peer":   {[]host{node(taint(ebs)), node(taint(ebs), dead)}, "has the taint " + ebs + ":NoSchedule"},
		"taint that no peer has":         {[]host{node(taint("warming")), node(cordoned)}, "has the taint warming:NoSchedule"},
		"taint with a harder effect":     {[]host{node(taint("a")), node(taintWith("a", corev1.TaintEffectPreferNoSchedule))}, "has the taint a:NoSchedule"},
		"lasting taint":                  {[]host{node(taint("gpu")), node(taint("gpu"), cordoned), node()}, ""},
		"unknown taint and no peers":     {[]host{node(taint("gpu"))}, ""},
		"PreferNoSchedule":               {[]host{node(taintWith(ebs, corev1.TaintEffectPreferNoSchedule)), node()}, ""},
		"trouble that every peer has":    {[]host{node(taint(corev1.TaintNodeDiskPressure)), node(taint(corev1.TaintNodeDiskPressure))}, "has the taint node.kubernetes.io/disk-pressure:NoSchedule"},
		"DaemonSet crashes":              {[]host{node(crashes, aged), node(agent, cordoned), node(crashes)}, "has no Ready pod of DaemonSet sys/agent (CrashLoopBackOff)"},
		"DaemonSet crashes on new type":  {[]host{node(crashes, gpu), node(agent)}, "has no Ready pod of DaemonSet sys/agent (CrashLoopBackOff)"},
		"DaemonSet was broken before":    {[]host{node(crashes), node(crashes)}, ""},
		"DaemonSet works on other types": {[]host{node(crashes), node(crashes), node(agent, gpu)}, ""},
		"DaemonSet is being updated":     {[]host{node(agent, crashes), node(agent)}, ""},
		"DaemonSet has no pod yet":       {[]host{node(inZone), node(agent, selective), node(unlisted)}, "has no pod of DaemonSet sys/agent yet"},
		"DaemonSet never makes a pod":    {[]host{node(aged), node(agent)}, ""},
		"DaemonSet on some peers":        {[]host{node(), node(agent), node()}, ""},
		"DaemonSet selects other Nodes":  {[]host{node(), node(agent, selective)}, ""},
	} {
		assert.Equal(t, c.want, kubenode.WhyNotServing(c.nodes[0], c.nodes[1:], now), name)
	}
}
