package asg_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

// quickScaler returns a simulated cloud with three instances in the group "web",
// on which launches take milliseconds.
func quickScaler() (*belaytest.Cloud, *asg.Scaler) {
	cloud := belaytest.New(func(o *belaytest.Options) { o.Latency, o.LaunchTime = time.Millisecond, 5*time.Millisecond })
	cloud.AddGroup(belaytest.Group{Name: "web", Desired: 3})
	return cloud, asg.NewScaler(autoscaling.NewFromConfig(cloud.Config()), func(o *asg.ScalerOptions) { o.PollInterval = time.Millisecond })
}

func ExampleScaler_Increase() {
	_, scaler := quickScaler()

	inc, err := scaler.Increase(context.Background(), "web", 2)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(inc.From, "to", inc.To, inc.Launched)
	// Output: 3 to 5 [i-00000000000000004 i-00000000000000005]
}

func ExampleScaler_Terminate() {
	cloud, scaler := quickScaler()
	drained := []string{"aws:///us-east-1a/i-00000000000000001"}

	for range 2 {
		report, err := scaler.Terminate(context.Background(), "web", drained, func(o *asg.TerminateOptions) { o.Decrement = true })
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s, desired %d\n", report.Results[0].Outcome, cloud.Group("web").Desired)
	}
	// Output:
	// terminating, desired 2
	// already, desired 2
}

func ExampleScaler_GiveUp() {
	cloud, scaler := quickScaler()
	cloud.FailLaunches("web", 1, "There is no Spot capacity available")
	ctx := context.Background()

	inc, err := scaler.StartIncrease(ctx, "web", 4)
	if err != nil {
		log.Fatal(err)
	}
	failures, err := scaler.LaunchFailures(ctx, "web", inc.Started)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(failures[0].Message)

	given, err := scaler.GiveUp(ctx, "web", 4) // keeps the one that did launch
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(given)
	// Output:
	// There is no Spot capacity available
	// desired size 7 to 4
}
