package asg

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/internal/errclass"
)

// callTimeout keeps one hung call from holding a group's lock.
const callTimeout = 30 * time.Second

// bounded is a client whose every call ends within callTimeout, and whose reads
// give a reply or an error.
type bounded struct{ client ScalerAPI }

type sdkCall[In, Out any] func(context.Context, *In, ...func(*autoscaling.Options)) (*Out, error)

func within[In, Out any](ctx context.Context, call sdkCall[In, Out], in *In, opts []func(*autoscaling.Options)) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx, in, opts...)
}

// nonEmpty makes an error of a nil reply, on which the SDK's paginators would panic.
func nonEmpty[Out any](out *Out, err error) (*Out, error) {
	if out == nil && err == nil {
		err = errclass.Transient(errors.New("the reply is empty"))
	}
	return out, err
}

func (b bounded) DescribeAutoScalingGroups(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, opts ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	return nonEmpty(within(ctx, b.client.DescribeAutoScalingGroups, in, opts))
}

func (b bounded) DescribeAutoScalingInstances(ctx context.Context, in *autoscaling.DescribeAutoScalingInstancesInput, opts ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingInstancesOutput, error) {
	return nonEmpty(within(ctx, b.client.DescribeAutoScalingInstances, in, opts))
}

func (b bounded) DescribeScalingActivities(ctx context.Context, in *autoscaling.DescribeScalingActivitiesInput, opts ...func(*autoscaling.Options)) (*autoscaling.DescribeScalingActivitiesOutput, error) {
	return nonEmpty(within(ctx, b.client.DescribeScalingActivities, in, opts))
}

func (b bounded) SetDesiredCapacity(ctx context.Context, in *autoscaling.SetDesiredCapacityInput, opts ...func(*autoscaling.Options)) (*autoscaling.SetDesiredCapacityOutput, error) {
	return within(ctx, b.client.SetDesiredCapacity, in, opts)
}

func (b bounded) SetInstanceProtection(ctx context.Context, in *autoscaling.SetInstanceProtectionInput, opts ...func(*autoscaling.Options)) (*autoscaling.SetInstanceProtectionOutput, error) {
	return within(ctx, b.client.SetInstanceProtection, in, opts)
}

func (b bounded) TerminateInstanceInAutoScalingGroup(ctx context.Context, in *autoscaling.TerminateInstanceInAutoScalingGroupInput, opts ...func(*autoscaling.Options)) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error) {
	return within(ctx, b.client.TerminateInstanceInAutoScalingGroup, in, opts)
}
