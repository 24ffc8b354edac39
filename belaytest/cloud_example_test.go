package belaytest_test

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/belaytest"
)

// A lost reply makes the SDK repeat a call, and so give up two instances for one.
func ExampleLoseReply() {
	cloud := belaytest.New()
	ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 3})
	cloud.Inject(belaytest.LoseReply("autoscaling:TerminateInstanceInAutoScalingGroup").Once())

	_, err := autoscaling.NewFromConfig(cloud.Config()).TerminateInstanceInAutoScalingGroup(context.Background(),
		&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &ids[0], ShouldDecrementDesiredCapacity: aws.Bool(true)})

	fmt.Println(err, cloud.Group("web").Desired)
	// Output: <nil> 1
}
