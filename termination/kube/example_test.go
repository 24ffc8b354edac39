package kube_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func Example() {
	// A simulated group gives up a node that has pods.
	cloud := belaytest.New(func(o *belaytest.Options) { o.Latency = time.Millisecond })
	ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Hooks: []belaytest.Hook{{Name: "drain"}}})
	k := cluster.New(cloud, func(o *cluster.Options) { o.StopTime = time.Millisecond })
	k.AddWorkload(cluster.Workload{Name: "app", Replicas: 4})
	cfg, client, url := cloud.Config(), k.Client(), cloud.AddQueue(belaytest.Queue{Name: "events"})
	cloud.ScaleIn(ids[0])
	ctx, stop := context.WithCancel(context.Background())

	source := termination.NewQueue(sqs.NewFromConfig(cfg), url)
	scope := termination.Scope{Groups: []string{"web"}, Hooks: []string{"drain"}}
	handler, err := kube.New(client, source, scope, func(o *kube.Options) {
		o.AutoScaling, o.EC2 = autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg)
		o.Notify = func(_ context.Context, n kube.Notification) {
			if fmt.Println(n.Reason, n.Node); n.Reason == kube.ReasonDrained {
				stop() // a real handler runs until SIGTERM
			}
		}
	})
	if err == nil {
		err = handler.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("action", cloud.LifecycleActions()[0].State)
	// Output:
	// Cordoned ip-10-0-0-1.ec2.internal
	// Drained ip-10-0-0-1.ec2.internal
	// action completed
}
