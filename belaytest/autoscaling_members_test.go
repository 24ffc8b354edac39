package belaytest_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestDetachThenAttachLeavesDesiredOneHigher(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 2, Max: 2}, belaytest.Options{}, func(t *testing.T, w web) {
		id := w.ids[0]
		attach := func() error {
			_, err := w.client.AttachInstances(t.Context(), &autoscaling.AttachInstancesInput{AutoScalingGroupName: w.name, InstanceIds: []string{id}})
			return err
		}
		_, err := w.client.DetachInstances(t.Context(), &autoscaling.DetachInstancesInput{
			AutoScalingGroupName: w.name, InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: aws.Bool(false),
		})
		require.NoError(t, err)
		require.Equal(t, types.LifecycleStateDetaching, w.Instance(id).Lifecycle)
		require.ErrorContains(t, attach(), "already part of")

		time.Sleep(time.Minute)
		require.Empty(t, w.Instance(id).Group)
		require.Empty(t, w.Instance(id).Tags)
		require.ErrorContains(t, attach(), "max-size=2")

		w.UpdateGroup("web", func(g *belaytest.Group) { g.Max = 3 })
		require.NoError(t, attach())
		time.Sleep(time.Minute)
		require.Equal(t, types.LifecycleStateInService, w.Instance(id).Lifecycle)
		require.Equal(t, 3, w.Group("web").Desired)
		require.Len(t, w.Group("web").Instances, 3)
	})
}

func TestStandbyKeepsMembershipAndExitIncrements(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1}, belaytest.Options{}, func(t *testing.T, w web) {
		_, err := w.client.EnterStandby(t.Context(), &autoscaling.EnterStandbyInput{
			AutoScalingGroupName: w.name, InstanceIds: w.ids, ShouldDecrementDesiredCapacity: aws.Bool(false),
		})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		require.Equal(t, types.LifecycleStateStandby, w.Instance(w.ids[0]).Lifecycle)
		require.Len(t, w.Group("web").Instances, 2)
		_, err = w.client.ExitStandby(t.Context(), &autoscaling.ExitStandbyInput{AutoScalingGroupName: w.name, InstanceIds: w.ids})
		require.NoError(t, err)
		require.Equal(t, 2, w.Group("web").Desired)
	})
}

func TestLowerMaximumLowersDesired(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 3}, belaytest.Options{}, func(t *testing.T, w web) {
		_, err := w.client.UpdateAutoScalingGroup(t.Context(), &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: w.name, MaxSize: aws.Int32(2)})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		require.Equal(t, w.ids[1:], w.Group("web").Instances)
	})
}

func TestSuspendingNoNamedProcessSuspendsAll(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1}, belaytest.Options{}, func(t *testing.T, w web) {
		_, err := w.client.SuspendProcesses(t.Context(), &autoscaling.SuspendProcessesInput{AutoScalingGroupName: w.name})
		require.NoError(t, err)
		w.SetDesired("web", 2)
		require.Len(t, w.describe(t).Instances, 1)
		_, err = w.client.ResumeProcesses(t.Context(), &autoscaling.ResumeProcessesInput{AutoScalingGroupName: w.name, ScalingProcesses: []string{"Launch"}})
		require.NoError(t, err)
		require.Len(t, w.describe(t).Instances, 2)
	})
}

func TestGroupTagReachesOnlyLaterInstancesAndOnlyIfAsked(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1}, belaytest.Options{}, func(t *testing.T, w web) {
		kind := aws.String("auto-scaling-group")
		tags := []types.Tag{
			{ResourceId: w.name, ResourceType: kind, Key: aws.String("shared"), PropagateAtLaunch: aws.Bool(true)},
			{ResourceId: w.name, ResourceType: kind, Key: aws.String("own"), PropagateAtLaunch: aws.Bool(false)},
		}
		_, err := w.client.CreateOrUpdateTags(t.Context(), &autoscaling.CreateOrUpdateTagsInput{Tags: tags})
		require.NoError(t, err)
		later := w.Instance(w.ScaleOut("web"))
		require.Contains(t, later.Tags, "shared")
		require.NotContains(t, later.Tags, "own")
		require.NotContains(t, w.Instance(w.ids[0]).Tags, "shared")

		_, err = w.client.DeleteTags(t.Context(), &autoscaling.DeleteTagsInput{Tags: tags[:1]})
		require.NoError(t, err)
		require.Equal(t, map[string]string{"own": ""}, w.Group("web").Tags)
	})
}
