package main

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func nodegroupScenario() scenario {
	return scenario{
		name:    "nodegroup",
		title:   "a failed wait leaves a node group running",
		story:   "The role may create a node group but not describe it, so the wait for it fails.",
		arrange: func(w *world) { w.cloud.Inject(belaytest.Deny("eks:DescribeNodegroup")) },
		obvious: createAndWait,
		belay:   createWithBelay,
		left:    nodegroupsLeft,
	}
}

func gpuInput() *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"),
		NodeRole: aws.String("arn:aws:iam::123456789012:role/node"), Subnets: []string{"subnet-1"},
	}
}

func createAndWait(ctx context.Context, p *program) error {
	client, in := eks.NewFromConfig(p.aws), gpuInput()
	if _, err := client.CreateNodegroup(ctx, in); err != nil {
		return err
	}
	p.say("create accepted, starting the SDK's waiter")
	name := &eks.DescribeNodegroupInput{ClusterName: in.ClusterName, NodegroupName: in.NodegroupName}
	return eks.NewNodegroupActiveWaiter(client).Wait(ctx, name, 30*time.Minute)
}

func createWithBelay(ctx context.Context, p *program) error {
	groups := nodegroup.New(eks.NewFromConfig(p.aws), func(o *nodegroup.Options) { o.PollInterval = tick })
	_, err := groups.CreateNodegroup(ctx, gpuInput(), func(o *nodegroup.CreateOptions) { o.OnEvent = p.show })
	return err
}

func nodegroupsLeft(w *world) (left []string) {
	for _, n := range w.cloud.Nodegroups() {
		left = append(left, fmt.Sprintf("node group %s/%s, %s", n.Cluster, n.Name, n.Status))
	}
	for _, i := range w.cloud.Instances() {
		left = append(left, fmt.Sprintf("instance %s, %s", i.ID, i.State))
	}
	return left
}
