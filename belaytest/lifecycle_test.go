package belaytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestInstancePassesThroughEveryStateAndHooksTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.AddGroup(belaytest.Group{Name: "web", Hooks: []belaytest.Hook{
			{Name: "warm", Transition: belaytest.Launching, Default: belaytest.Continue}, {Name: "drain"},
		}})
		var states []astypes.LifecycleState
		cloud.OnInstance(func(i belaytest.Instance) {
			if len(states) == 0 || states[len(states)-1] != i.Lifecycle {
				states = append(states, i.Lifecycle)
			}
		})

		id := cloud.ScaleOut("web")
		time.Sleep(2 * time.Hour)
		cloud.ScaleIn(id)
		time.Sleep(2 * time.Hour)

		require.Empty(t, cloud.Instances())
		require.Equal(t, []astypes.LifecycleState{"Pending", "Pending:Wait", "InService", "Terminating:Wait", "Terminating:Proceed", ""}, states)
		for _, a := range cloud.LifecycleActions() {
			require.Equal(t, belaytest.ActionTimedOut, a.State)
			require.Equal(t, time.Hour, a.Ended.Sub(a.Started))
		}
	})
}

func TestHeartbeatsHoldAnActionForAHundredTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		id := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain", Timeout: 30 * time.Second}}})[0]
		cloud.ScaleIn(id)
		client := autoscaling.NewFromConfig(cloud.Config())
		var err error
		for ; err == nil; time.Sleep(25 * time.Second) {
			_, err = client.RecordLifecycleActionHeartbeat(t.Context(), &autoscaling.RecordLifecycleActionHeartbeatInput{
				AutoScalingGroupName: aws.String("web"), LifecycleHookName: aws.String("drain"), InstanceId: &id,
			})
		}
		require.ErrorContains(t, err, "No active Lifecycle Action found with instance ID "+id)
		a := cloud.LifecycleActions()[0]
		require.Equal(t, 50*time.Minute, a.Ended.Sub(a.Started))
	})
}

func TestSDKWaitersFollowANodegroupThroughItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		client := eks.NewFromConfig(cloud.Config())
		name := &eks.DescribeNodegroupInput{ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu")}
		in := &eks.CreateNodegroupInput{ClusterName: name.ClusterName, NodegroupName: name.NodegroupName, NodeRole: aws.String("role"), Subnets: []string{"s"}}
		created, err := client.CreateNodegroup(t.Context(), in)
		require.NoError(t, err)
		require.Nil(t, created.Nodegroup.Resources)

		_, err = client.CreateNodegroup(t.Context(), in)
		require.NoError(t, err, "the SDK wrote its token into the input")
		in.ClientRequestToken = nil
		_, err = client.CreateNodegroup(t.Context(), in)
		require.ErrorAs(t, err, new(*types.ResourceInUseException))

		require.NoError(t, eks.NewNodegroupActiveWaiter(client).Wait(t.Context(), name, time.Hour))
		require.Len(t, cloud.Group(cloud.Nodegroups()[0].Group).Instances, 2)
		_, err = client.DeleteNodegroup(t.Context(), &eks.DeleteNodegroupInput{ClusterName: name.ClusterName, NodegroupName: name.NodegroupName})
		require.NoError(t, err)
		require.NoError(t, eks.NewNodegroupDeletedWaiter(client).Wait(t.Context(), name, time.Hour))
		require.Empty(t, cloud.Groups())
		require.Empty(t, cloud.Instances())
	})
}
