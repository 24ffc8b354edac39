package nodegroup_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// quickUpdater returns a simulated EKS with node group prod/gpu, whose updates take milliseconds.
func quickUpdater() (*belaytest.Cloud, *nodegroup.Updater) {
	cloud := belaytest.New(func(o *belaytest.Options) { o.Latency, o.NodegroupUpdateTime = time.Millisecond, 10*time.Millisecond })
	cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Min: 1, Desired: 3, Max: 20})
	return cloud, nodegroup.NewUpdater(eks.NewFromConfig(cloud.Config()), func(o *nodegroup.Options) { o.PollInterval = time.Millisecond })
}

func ExampleUpdater_Scale() {
	cloud, updater := quickUpdater()

	_, err := updater.Scale(context.Background(), "prod", "gpu", types.NodegroupScalingConfig{MinSize: aws.Int32(12)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("desired", cloud.Nodegroups()[0].Desired)
	// Output: desired 12
}

func ExampleUpdater_UpdateNodegroupVersion() {
	cloud, updater := quickUpdater()
	cloud.FailUpdate("gpu", types.ErrorCodePodEvictionFailure, "Reached max retries", "ip-10-0-0-1")

	_, err := updater.UpdateNodegroupVersion(context.Background(), &eks.UpdateNodegroupVersionInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), Version: aws.String("1.34"),
	})

	var failed *nodegroup.UpdateError
	if errors.As(err, &failed) {
		fmt.Println(failed.Errors[0].ErrorCode, failed.Errors[0].ResourceIds)
		fmt.Println(belay.Leftovers(err)[0].Reason)
	}
	// Output:
	// PodEvictionFailure [ip-10-0-0-1]
	// the update may have been applied in part; a version update can't be undone
}
