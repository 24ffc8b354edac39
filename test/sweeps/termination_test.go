package sweeps

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

// A handler's recovery is another replica, which here starts within the hook's
// timeout. Whatever befell the first, the node must be drained before its hook is
// completed, and the message must be deleted only after that.
func TestTermination(t *testing.T) {
	run(t, "scale-in", func(cloud *belaytest.Cloud) sweep.Operation {
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Hooks: []belaytest.Hook{{Name: "drain", Timeout: 5 * time.Minute}}})
		queue := cloud.AddQueue(belaytest.Queue{Name: "notices"})
		c := cluster.New(cloud, cluster.Strict)
		node := c.NodeName(ids[0])
		c.AddWorkload(cluster.Workload{Name: "app", Replicas: 2, Node: node})
		cloud.ScaleIn(ids[0])

		undrained := 0
		cloud.Inject(belaytest.Before("autoscaling:CompleteLifecycleAction", func() { undrained += len(c.PodsOn(node)) }))
		replica := func(ctx context.Context, p *belaytest.Process, lasts time.Duration) error {
			handler, err := kube.New(c.ClientFor(p), termination.NewQueue(sqs.NewFromConfig(p.Config()), queue),
				termination.Scope{Groups: []string{"web"}, Hooks: []string{"drain"}},
				func(o *kube.Options) {
					o.AutoScaling, o.EC2 = autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config())
				})
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, lasts)
			defer cancel()
			return handler.Run(ctx)
		}
		return sweep.Operation{
			Cluster: c, KeepsWorkloads: true,
			Run:       func(ctx context.Context, p *belaytest.Process) error { return replica(ctx, p, 45*time.Second) },
			Successor: func(ctx context.Context, p *belaytest.Process) error { return replica(ctx, p, 90*time.Second) },
			Finished:  func(r belay.Resource) bool { return r.ID == ids[0] || r.ID == node },
			Check: func(error) error {
				switch action := cloud.LifecycleActions()[0]; {
				case undrained > 0:
					return errors.New("the hook was completed with pods on the node")
				case action.State != belaytest.ActionCompleted || len(cloud.Messages(queue)) > 0:
					return fmt.Errorf("the action is %s, and the queue has %d messages", action.State, len(cloud.Messages(queue)))
				}
				return nil
			},
		}
	})
}
