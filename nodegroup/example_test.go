package nodegroup_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// quickCloud returns a simulated EKS on which everything takes milliseconds.
func quickCloud() (*belaytest.Cloud, *nodegroup.Manager) {
	cloud := belaytest.New(func(o *belaytest.Options) {
		o.Latency, o.NodegroupCreateTime, o.NodegroupDeleteTime = time.Millisecond, 5*time.Millisecond, 5*time.Millisecond
	})
	return cloud, nodegroup.New(eks.NewFromConfig(cloud.Config()), func(o *nodegroup.Options) { o.PollInterval = time.Millisecond })
}

func ExampleManager_CreateNodegroup() {
	cloud, groups := quickCloud()
	cloud.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")

	_, err := groups.CreateNodegroup(context.Background(), &eks.CreateNodegroupInput{
		ClusterName:   aws.String("prod"),
		NodegroupName: aws.String("gpu"),
		NodeRole:      aws.String("arn:aws:iam::123456789012:role/node"),
		Subnets:       []string{"subnet-1"},
	})

	fmt.Println(err)
	fmt.Println(len(cloud.Nodegroups()), "node groups left")
	// Output:
	// create node group prod/gpu: waiting: status CREATE_FAILED (NodeCreationFailure: Instances failed to join); undone: node group prod/gpu
	// 0 node groups left
}

// Each pass of the loop could be another reconcile, in another process.
func ExampleManager_StartCreate() {
	_, groups := quickCloud()
	ctx := context.Background()
	key := func(o *nodegroup.CreateOptions) { o.Key = "the UID of my resource" }

	progress, err := groups.StartCreate(ctx, input(), key)
	for err == nil && !progress.Done {
		time.Sleep(progress.RetryAfter)
		progress, err = groups.CheckCreate(ctx, "prod", "gpu", key)
	}
	if err != nil {
		log.Fatal(err) // a reconciler would call AbortCreate until that is done
	}
	fmt.Println(progress.Nodegroup.Status)
	// Output: ACTIVE
}
