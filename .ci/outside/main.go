// This program is built in a module of its own, outside the checkout. It fails
// unless a create that fails is rolled back.
package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func main() {
	cloud := belaytest.New(func(o *belaytest.Options) { o.NodegroupCreateTime, o.NodegroupDeleteTime = time.Second, time.Second })
	cloud.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
	groups := nodegroup.New(eks.NewFromConfig(cloud.Config()), func(o *nodegroup.Options) { o.PollInterval = 100 * time.Millisecond })

	_, err := groups.CreateNodegroup(context.Background(), &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), NodeRole: aws.String("role"), Subnets: []string{"subnet-1"},
	})

	var failed *belay.Error
	if !errors.As(err, &failed) || len(failed.Undone) != 1 || len(cloud.Nodegroups())+len(cloud.Instances()) > 0 {
		log.Fatalf("not rolled back: %v", err)
	}
	log.Printf("rolled back: %v", err)
}
