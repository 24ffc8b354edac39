package inventory_test

// These tests rewrite replies, to show states that the simulator does not reach.

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// restarted gives one instance the launch time of a later start, as EC2 does.
type restarted struct {
	*ec2.Client
	mu sync.Mutex
	id string
	at time.Time
}

func (r *restarted) start(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.id, r.at = id, time.Now()
}

func (r *restarted) DescribeInstances(ctx context.Context, in *ec2.DescribeInstancesInput, opts ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	out, err := r.Client.DescribeInstances(ctx, in, opts...)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, reservation := range out.Reservations {
		for i := range reservation.Instances {
			if at := r.at; *reservation.Instances[i].InstanceId == r.id {
				reservation.Instances[i].LaunchTime = &at
			}
		}
	}
	return out, nil
}

func TestInstanceStartedAfterItsNodeWasDeletedGetsEveryGrace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		instances := &restarted{Client: ec2.NewFromConfig(w.Config())}
		m, err := inventory.New(autoscaling.NewFromConfig(w.Config()), instances, w.scope, func(o *inventory.Options) {
			o.Kubernetes, o.Run.Interval = w.kube.Client(), time.Minute
			o.Run.Repair = inventory.RepairOptions{Kinds: []inventory.Kind{inventory.KindInstanceWithoutNode}, Apply: true, PodGrace: 10 * time.Minute}
		})
		require.NoError(t, err)
		w.start(m)
		w.deleteNodes(id)
		time.Sleep(5 * time.Second)
		instances.start(id)

		time.Sleep(24 * time.Minute) // Grace, and most of PodGrace
		require.True(t, w.running(id))
		time.Sleep(5 * time.Minute)
		require.False(t, w.running(id))
	})
}

// retaining shows every instance that a termination hook holds as retained.
type retaining struct{ *autoscaling.Client }

func (r retaining) DescribeAutoScalingGroups(
	ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, opts ...func(*autoscaling.Options),
) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	out, err := r.Client.DescribeAutoScalingGroups(ctx, in, opts...)
	if err != nil {
		return nil, err
	}
	for _, g := range out.AutoScalingGroups {
		for i := range g.Instances {
			if g.Instances[i].LifecycleState == astypes.LifecycleStateTerminatingWait {
				g.Instances[i].LifecycleState = astypes.LifecycleStateTerminatingRetained
			}
		}
	}
	return out, nil
}

func TestRetainedInstanceIsReportedAtOnceAndKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.AddGroup(belaytest.Group{Name: "workers", Desired: 2, Tags: owned("prod"), Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Hour}}})[0]
		time.Sleep(pastGrace)
		w.ScaleIn(id)
		w.deleteNodes(id)
		time.Sleep(time.Minute)

		m, err := inventory.New(retaining{autoscaling.NewFromConfig(w.Config())}, ec2.NewFromConfig(w.Config()), w.scope,
			func(o *inventory.Options) { o.Kubernetes = w.kube.Client() })
		require.NoError(t, err)
		report, err := m.Repair(t.Context(), everything, func(o *inventory.RepairOptions) { o.Kinds = []inventory.Kind{inventory.KindInstanceWithoutNode} })
		require.NoError(t, err)
		require.Equal(t, []string{"stuck-lifecycle-action " + id}, summary(report))
		require.Contains(t, report.Findings[0].Evidence, "Terminating:Retained")
		require.Contains(t, report.Findings[0].Remedy, "terminate-instance-in-auto-scaling-group --instance-id "+id)
		require.Empty(t, w.writes(time.Time{}))
	})
}
