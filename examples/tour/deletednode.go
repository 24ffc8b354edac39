package main

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

func deletedNodeScenario() scenario {
	return scenario{
		name:  "deleted-node",
		title: "kubectl delete node strands an instance",
		story: "A group has five nodes, and somebody deletes one Node object. Its instance runs\n" +
			"on, and the group still counts it.",
		arrange: func(w *world) {
			ids := w.cloud.AddGroup(belaytest.Group{Name: "web", Desired: 5})
			w.cluster.DeleteNode(w.cluster.NodeName(ids[0]))
		},
		obvious: trustTheGroup,
		belay:   func(ctx context.Context, p *program) error { return repair(ctx, p, inventory.KindInstanceWithoutNode) },
		left:    strandedInstances,
	}
}

func trustTheGroup(ctx context.Context, p *program) error {
	groups, err := autoscaling.NewFromConfig(p.aws).DescribeAutoScalingGroups(ctx,
		&autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{"web"}})
	if err != nil {
		return err
	}
	web := groups.AutoScalingGroups[0]
	p.say(fmt.Sprintf("desired is %d and the group has %d healthy instances: nothing to do", *web.DesiredCapacity, len(web.Instances)))
	return nil
}

// repair is one pass of a janitor over the group.
func repair(ctx context.Context, p *program, kinds ...inventory.Kind) error {
	scope := inventory.Scope{Groups: asg.Selector{Names: []string{"web"}}}
	janitor, err := inventory.New(autoscaling.NewFromConfig(p.aws), ec2.NewFromConfig(p.aws), scope, func(o *inventory.Options) {
		o.Kubernetes, o.Grace, o.PollInterval = p.kube, tick, tick
	})
	if err != nil {
		return err
	}
	_, err = janitor.Repair(ctx, func(o *inventory.RepairOptions) {
		o.Kinds, o.Apply, o.Spacing, o.PodGrace, o.OnEvent = kinds, true, 3*tick, 3*tick, p.show
	})
	return err
}

// strandedInstances finds those that have no Node or no group.
func strandedInstances(w *world) (left []string) {
	for _, i := range w.cloud.Instances() {
		if w.cluster.Node(w.cluster.NodeName(i.ID)) == nil {
			left = append(left, fmt.Sprintf("instance %s, %s with no Node", i.ID, i.State))
		}
		if i.Group == "" {
			left = append(left, fmt.Sprintf("instance %s, %s outside any group", i.ID, i.State))
		}
	}
	if nodes, desired := len(w.cluster.Nodes()), w.cloud.Group("web").Desired; nodes != desired {
		left = append(left, fmt.Sprintf("%d nodes, where the group should have %d", nodes, desired))
	}
	return left
}
