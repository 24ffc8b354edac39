package cluster

import (
	"fmt"
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
)

// removalTime is how long a Node outlives its instance.
const removalTime = 5 * time.Second

// machine is what the cluster knows of an instance.
type machine struct {
	belaytest.Instance
	name    string
	keptOut bool
	joined  int          // the cluster's serial number then
	node    *corev1.Node // as it registered, if it has
}

// NodeName returns the name of an instance's Node, whether or not that exists.
func (c *Cluster) NodeName(instanceID string) string {
	c.lock()
	defer c.unlock()
	return c.mustMachine(instanceID).name
}

// KeepOut stops an instance that has not joined yet from ever joining. For
// instances that are yet to launch, use [Options.Join].
func (c *Cluster) KeepOut(instanceID string) {
	c.lock()
	defer c.unlock()
	m := c.mustMachine(instanceID)
	if m.node != nil {
		panic(fmt.Sprintf("cluster: instance %q has joined", instanceID))
	}
	m.keptOut = true
}

func (c *Cluster) mustMachine(id string) *machine {
	m, ok := c.machines[id]
	if !ok {
		panic(fmt.Sprintf("cluster: no instance %q", id))
	}
	return m
}

// instanceChanged makes an instance's Node follow it. The cloud is locked meanwhile.
func (c *Cluster) instanceChanged(i belaytest.Instance) {
	c.lock()
	defer c.unlock()
	m, known := c.machines[i.ID]
	if !known {
		n := len(c.machines) + 1
		m = &machine{name: fmt.Sprintf("ip-10-%d-%d-%d.ec2.internal", n>>16, n>>8&0xff, n&0xff)}
		c.machines[i.ID] = m
	}
	was := m.State
	m.Instance = i
	switch {
	case i.State == was:
	case i.State == ec2types.InstanceStateNameRunning && !known:
		c.settingUp = true
		c.join(m)
		c.settingUp = false
	case i.State == ec2types.InstanceStateNameRunning:
		c.after(c.options.JoinTime, func() { c.join(m) })
	case m.node != nil:
		c.leave(m)
	}
}

func (c *Cluster) join(m *machine) {
	if m.keptOut || m.node != nil || m.State != ec2types.InstanceStateNameRunning {
		return
	}
	node := c.newNode(m.name)
	node.Spec.ProviderID, node.Labels[corev1.LabelTopologyZone] = m.ProviderID(), m.Zone
	if name, ok := m.Tags["eks:nodegroup-name"]; ok {
		node.Labels["eks.amazonaws.com/nodegroup"] = name
	}
	maps.Copy(node.Labels, m.NodeLabels)
	for _, t := range m.NodeTaints {
		addTaint(node, corev1.Taint{Key: aws.ToString(t.Key), Value: aws.ToString(t.Value), Effect: effectOf(t.Effect)})
	}
	c.addStartupTaints(m, node)
	if c.options.Join != nil && !c.options.Join(m.Instance, node) {
		return
	}
	if m.name = node.Name; c.nodes.byKey[m.name] == nil {
		m.node = must(c.insert(c.nodes, node, false)).(*corev1.Node)
		m.joined, c.hosts[m.name] = c.serial, m
	}
}

func effectOf(effect ekstypes.TaintEffect) corev1.TaintEffect {
	switch effect {
	case ekstypes.TaintEffectNoExecute:
		return corev1.TaintEffectNoExecute
	case ekstypes.TaintEffectPreferNoSchedule:
		return corev1.TaintEffectPreferNoSchedule
	default:
		return corev1.TaintEffectNoSchedule
	}
}

// leave stops the kubelet of an instance that no longer runs, and removes its Node if it is terminated.
func (c *Cluster) leave(m *machine) {
	if node := current(c.nodes, m.node); node != nil {
		c.stopKubelet(node)
	}
	if m.State == ec2types.InstanceStateNameTerminated {
		c.after(removalTime, func() {
			if node := current(c.nodes, m.node); node != nil {
				c.discard(c.nodes, node, nil)
			}
		})
	}
}
