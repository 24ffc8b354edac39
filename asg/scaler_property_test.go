package asg_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func TestNoMixOfFaultsLosesAnInstanceThatWasNotNamed(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 12, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Minute}}}, func(t *testing.T, w scaling) {
				random := rand.New(rand.NewPCG(seed, 0))
				w.Configure(func(o *belaytest.Options) {
					o.BatchLimit, o.FailMidBatch, o.DecrementOnce = random.IntN(3), random.IntN(2) == 0, random.IntN(2) == 0
					o.ReadLag, o.ScalingDelay = time.Duration(random.IntN(20))*time.Second, time.Duration(random.IntN(10))*time.Second
				})
				w.FailLaunches("web", random.IntN(8), "none left")
				for _, fault := range []belaytest.Fault{
					belaytest.Throttle("*"), belaytest.Fail("*"), belaytest.LoseReply("*"), belaytest.Stale("*", 40*time.Second),
					belaytest.ApplyLate(terminateCall, 15*time.Second), belaytest.ApplyLate(resizeCall, 15*time.Second),
				} {
					w.Inject(fault.Share(0.1).Skip(random.IntN(20)))
				}

				// Any call may fail. What matters is what is left running.
				for range 10 {
					switch random.IntN(3) {
					case 0:
						_, _ = w.scaler.StartIncrease(t.Context(), "web", 1+random.IntN(3))
					case 1:
						_, _ = w.scaler.GiveUp(t.Context(), "web", 1+random.IntN(3))
					default:
						first := 6 + random.IntN(6)
						_, _ = w.scaler.Terminate(t.Context(), "web", w.ids[first:min(first+3, 12)], decrement,
							func(o *asg.TerminateOptions) { o.IgnoreNotFound = true })
					}
				}
				time.Sleep(5 * time.Minute)
				require.Subset(t, w.Group("web").Instances, w.ids[:6], "the group gives up its oldest first")
			})
		})
	}
}

// sparse answers with as little as the SDK's types allow.
type sparse struct {
	asg.ScalerAPI
	group types.AutoScalingGroup
}

func (s sparse) DescribeAutoScalingGroups(context.Context, *autoscaling.DescribeAutoScalingGroupsInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	return &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: []types.AutoScalingGroup{{}, s.group}}, nil
}

func (sparse) DescribeScalingActivities(context.Context, *autoscaling.DescribeScalingActivitiesInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	return &autoscaling.DescribeScalingActivitiesOutput{Activities: []types.Activity{{}}}, nil
}

// mute answers each question about members or activities with nothing at all.
type mute struct{ asg.ScalerAPI }

func (mute) DescribeAutoScalingInstances(context.Context, *autoscaling.DescribeAutoScalingInstancesInput, ...func(*autoscaling.Options)) (out *autoscaling.DescribeAutoScalingInstancesOutput, err error) {
	return out, err
}

func (mute) DescribeScalingActivities(context.Context, *autoscaling.DescribeScalingActivitiesInput, ...func(*autoscaling.Options)) (out *autoscaling.DescribeScalingActivitiesOutput, err error) {
	return out, err
}

func TestEmptyReplyIsNoAnswer(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling) {
		scaler := asg.NewScaler(mute{autoscaling.NewFromConfig(w.Config())})
		_, failures := scaler.LaunchFailures(t.Context(), "web", time.Now())
		_, terminate := scaler.StartTerminate(t.Context(), "web", []string{w.ids[0], w.AddInstance(nil)},
			func(o *asg.TerminateOptions) { o.IgnoreNotFound = true })
		for _, err := range []error{failures, terminate} {
			require.ErrorContains(t, err, "the reply is empty")
			require.True(t, belay.Retryable(err))
		}
		w.requireNoWrites(t)
	})
}

func TestSparseOrStrangeGroupIsNeverShrunk(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling) {
		name, one := aws.String("web"), aws.Int32(1)
		for want, group := range map[string]types.AutoScalingGroup{
			"no desired size": {AutoScalingGroupName: name},
			"vcpu":            {AutoScalingGroupName: name, DesiredCapacity: one, DesiredCapacityType: aws.String("vcpu")},
			"being deleted":   {AutoScalingGroupName: name, DesiredCapacity: one, Status: aws.String("Delete in progress")},
			"<nil>": {
				AutoScalingGroupName: name, DesiredCapacity: one, Operator: &types.Operator{}, MixedInstancesPolicy: &types.MixedInstancesPolicy{},
				Instances: []types.Instance{{}, {InstanceId: &w.ids[0], LifecycleState: "Novel"}},
			},
		} {
			_, err := asg.NewScaler(sparse{autoscaling.NewFromConfig(w.Config()), group}).GiveUp(t.Context(), "web", 1)
			require.Contains(t, fmt.Sprint(err), want)
		}
		w.requireNoWrites(t)
	})
}
