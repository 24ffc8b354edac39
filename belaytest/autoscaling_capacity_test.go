package belaytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

// web is a cloud with one group of that name.
type web struct {
	*belaytest.Cloud
	client *autoscaling.Client
	name   *string
	ids    []string
}

func withWeb(t *testing.T, spec belaytest.Group, o belaytest.Options, test func(*testing.T, web)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(func(opts *belaytest.Options) { *opts = o })
		spec.Name = "web"
		test(t, web{cloud, autoscaling.NewFromConfig(cloud.Config()), &spec.Name, cloud.AddGroup(spec)})
	})
}

func (w web) describe(t *testing.T) types.AutoScalingGroup {
	t.Helper()
	out, err := w.client.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{})
	require.NoError(t, err)
	return out.AutoScalingGroups[0]
}

func (w web) terminate(t *testing.T, ids ...string) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error) {
	t.Helper()
	return w.client.TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		AutoScalingGroupName: w.name, InstanceIds: ids, ShouldDecrementDesiredCapacity: aws.Bool(true),
	})
}

func TestBatchTerminateAppliesWhollyOrInPart(t *testing.T) {
	for name, tc := range map[string]struct {
		options       belaytest.Options
		min           int
		fails         bool
		desiredAtLast int
	}{
		"whole":            {desiredAtLast: 1},
		"refused":          {min: 2, fails: true, desiredAtLast: 4},
		"refused midway":   {options: belaytest.Options{FailMidBatch: true}, min: 2, fails: true, desiredAtLast: 2},
		"limited":          {options: belaytest.Options{BatchLimit: 1}, desiredAtLast: 3},
		"limited, failing": {options: belaytest.Options{BatchLimit: 1, FailMidBatch: true}, fails: true, desiredAtLast: 3},
	} {
		t.Run(name, func(t *testing.T) {
			withWeb(t, belaytest.Group{Desired: 4, Min: tc.min}, tc.options, func(t *testing.T, w web) {
				out, err := w.terminate(t, w.ids[:3]...)
				require.Equal(t, tc.fails, err != nil, err)
				if err == nil {
					require.Len(t, out.Activities, 3)
				}
				time.Sleep(time.Hour)
				require.Equal(t, tc.desiredAtLast, w.Group("web").Desired)
				require.Equal(t, w.ids[4-tc.desiredAtLast:], w.Group("web").Instances)
			})
		})
	}
}

func TestRepeatedTerminateDecrementsAgainUnlessToldNotTo(t *testing.T) {
	for once, desired := range map[bool]int{false: 1, true: 2} {
		withWeb(t, belaytest.Group{Desired: 3}, belaytest.Options{DecrementOnce: once}, func(t *testing.T, w web) {
			for range 2 {
				_, err := w.terminate(t, w.ids[0])
				require.NoError(t, err)
			}
			require.Equal(t, desired, w.Group("web").Desired)
		})
	}
}

func TestScaleInSparesProtectedInstances(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 3}, belaytest.Options{}, func(t *testing.T, w web) {
		_, err := w.client.SetInstanceProtection(t.Context(), &autoscaling.SetInstanceProtectionInput{
			AutoScalingGroupName: w.name, InstanceIds: w.ids[:2], ProtectedFromScaleIn: aws.Bool(true),
		})
		require.NoError(t, err)
		w.SetDesired("web", 0)
		time.Sleep(time.Hour)
		require.Equal(t, w.ids[:2], w.Group("web").Instances)
	})
}

func TestFailedLaunchesAreListedAndRetried(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1}, belaytest.Options{}, func(t *testing.T, w web) {
		stop := w.FailLaunches("web", 1, "no capacity")
		w.SetDesired("web", 3)
		time.Sleep(150 * time.Second)
		require.Len(t, w.Group("web").Instances, 2)
		out, err := w.client.DescribeScalingActivities(t.Context(), &autoscaling.DescribeScalingActivitiesInput{
			AutoScalingGroupName: w.name, Filters: []types.Filter{{Name: aws.String("Status"), Values: []string{"Failed"}}},
		})
		require.NoError(t, err)
		require.Len(t, out.Activities, 3)
		require.Equal(t, "no capacity", *out.Activities[0].StatusMessage)
		require.True(t, out.Activities[0].StartTime.After(*out.Activities[1].StartTime))
		stop()
		require.Len(t, w.Group("web").Instances, 3)
	})
}

func TestWarmPoolIsHiddenUntilLaunched(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1, WarmPool: 1}, belaytest.Options{}, func(t *testing.T, w web) {
		require.Len(t, w.describe(t).Instances, 1)
		pool, err := w.client.DescribeWarmPool(t.Context(), &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: w.name})
		require.NoError(t, err)
		id := *pool.Instances[0].InstanceId
		_, err = w.terminate(t, id)
		require.ErrorContains(t, err, "warm pool")
		require.Equal(t, id, w.ScaleOut("web"))
		require.Len(t, w.Instances(), 3)
	})
}

func TestWeightsCountTowardsDesired(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 8, Weight: 4}, belaytest.Options{}, func(t *testing.T, w web) {
		require.Len(t, w.ids, 2)
		require.Equal(t, "4", *w.describe(t).Instances[0].WeightedCapacity)
		_, err := w.terminate(t, w.ids[0])
		require.NoError(t, err)
		require.Equal(t, 4, w.Group("web").Desired)
	})
}

func TestOperatorAloneMayChangeItsGroup(t *testing.T) {
	withWeb(t, belaytest.Group{Desired: 1, Operator: "ecs.amazonaws.com"}, belaytest.Options{}, func(t *testing.T, w web) {
		_, err := w.terminate(t, w.ids...)
		require.ErrorContains(t, err, "ecs.amazonaws.com")
		require.Equal(t, 1, w.Group("web").Desired)
	})
}

func TestInstancesKeepTheTemplateVersionTheyLaunchedFrom(t *testing.T) {
	spec := belaytest.Group{Desired: 1, Template: belaytest.Template{Name: "lt", Version: "$Latest"}}
	withWeb(t, spec, belaytest.Options{}, func(t *testing.T, w web) {
		require.Equal(t, "2", w.AddTemplateVersion("lt", false))
		w.ScaleOut("web")
		g := w.describe(t)
		require.Equal(t, "$Latest", *g.LaunchTemplate.Version)
		require.Equal(t, "1", *g.Instances[0].LaunchTemplate.Version)
		require.Equal(t, "2", *g.Instances[1].LaunchTemplate.Version)
		out, err := ec2.NewFromConfig(w.Config()).DescribeLaunchTemplates(t.Context(),
			&ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{*g.LaunchTemplate.LaunchTemplateId}})
		require.NoError(t, err)
		require.EqualValues(t, 2, *out.LaunchTemplates[0].LatestVersionNumber)
		require.EqualValues(t, 1, *out.LaunchTemplates[0].DefaultVersionNumber)
	})
}
