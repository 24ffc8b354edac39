package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Crash is a defect of some nodes: they are Ready, and pods that start on them crash.
type Crash struct {
	// Image chooses the nodes by their instance's image. Empty chooses every Node
	// that an instance registers from now on.
	Image string
	// Workload is the name of the one workload whose pods crash. Empty means all.
	Workload string
	// After is how long a pod is Ready first. Zero means that it never is.
	After time.Duration
}

// StartupTaint is a NoSchedule taint that Nodes register with. For one that a
// DaemonSet lifts, see [Workload.StartupTaint].
type StartupTaint struct {
	Key string
	// Image, if set, keeps the taint to the Nodes of instances with that image.
	Image string
	// For is how long a Node has it. Zero means for good.
	For time.Duration
}

// defects is what is wrong with nodes.
type defects struct {
	crashes []crash
	taints  []StartupTaint
}

type crash struct {
	Crash
	since int // the cluster's serial number when it was added
}

// CrashPods puts the pods that start on some nodes from now on into CrashLoopBackOff.
func (c *Cluster) CrashPods(defect Crash) {
	c.lock()
	defer c.unlock()
	c.defects.crashes = append(c.defects.crashes, crash{defect, c.next()})
}

// TaintAtStartup taints the Nodes that instances register from now on.
func (c *Cluster) TaintAtStartup(taint StartupTaint) {
	if errs := validateTaints([]corev1.Taint{startupTaint(taint.Key)}, nil); len(errs) > 0 {
		panic("cluster: " + errs.ToAggregate().Error())
	}
	c.lock()
	defer c.unlock()
	c.defects.taints = append(c.defects.taints, taint)
}

// crashOf returns the defect that makes a pod crash on its node, if any.
func (c *Cluster) crashOf(pod *corev1.Pod) (Crash, bool) {
	if m := c.hosts[pod.Spec.NodeName]; m != nil {
		for _, d := range c.defects.crashes {
			onNode := (d.Image == "" && m.joined > d.since) || (d.Image != "" && d.Image == m.Image)
			if w := c.workloadOf(pod); onNode && (d.Workload == "" || (w != nil && w.Name == d.Workload)) {
				return d.Crash, true
			}
		}
	}
	return Crash{}, false
}

func startupTaint(key string) corev1.Taint {
	return corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}
}

// addStartupTaints taints the Node that an instance is about to register.
func (c *Cluster) addStartupTaints(m *machine, node *corev1.Node) {
	for _, t := range c.defects.taints {
		if t.Image != "" && t.Image != m.Image {
			continue
		}
		if addTaint(node, startupTaint(t.Key)); t.For > 0 {
			c.after(t.For, func() { c.liftTaint(m.name, startupTaint(t.Key)) })
		}
	}
	for _, w := range c.daemons {
		if w.StartupTaint != "" && selects(w.newPod("", node.Name), node) {
			addTaint(node, startupTaint(w.StartupTaint))
		}
	}
}

func hasTaint(node *corev1.Node, taint corev1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
}

func addTaint(node *corev1.Node, taint corev1.Taint) {
	if !hasTaint(node, taint) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
}

func (c *Cluster) liftTaint(name string, taint corev1.Taint) {
	if node := get[*corev1.Node](c.nodes, name); node != nil && hasTaint(node, taint) {
		edit(c, c.nodes, node, func(n *corev1.Node) {
			n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		})
	}
}
