package belaytest

import (
	"cmp"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

func autoScalingService() service {
	return service{
		prefix:    "autoscaling",
		route:     (*Cloud).routeAutoScaling,
		denied:    func(message string) error { return generic(http.StatusForbidden, "AccessDenied", message) },
		throttled: func() error { return generic(http.StatusBadRequest, "Throttling", "Rate exceeded") },
		expired:   func() error { return generic(http.StatusForbidden, "ExpiredToken", tokenExpired) },
		failed: func() error {
			return generic(http.StatusInternalServerError, "InternalFailure", "The request processing has failed")
		},
	}
}

func (c *Cloud) routeAutoScaling(in shape) (route, bool) {
	switch in := in.(type) {
	case *autoscaling.DescribeAutoScalingGroupsInput:
		return read(c, only(in.AutoScalingGroupNames), in, c.describeGroups), true
	case *autoscaling.DescribeAutoScalingInstancesInput:
		return read(c, only(in.InstanceIds), in, c.describeMembers), true
	case *autoscaling.SetDesiredCapacityInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.setDesiredCapacity), true
	case *autoscaling.TerminateInstanceInAutoScalingGroupInput:
		about := cmp.Or(aws.ToString(in.InstanceId), only(in.InstanceIds), aws.ToString(in.AutoScalingGroupName))
		return write(c, about, in, c.terminateMembers), true
	case *autoscaling.DescribeLifecycleHooksInput:
		return read(c, aws.ToString(in.AutoScalingGroupName), in, c.describeHooks), true
	case *autoscaling.RecordLifecycleActionHeartbeatInput:
		return write(c, c.heldInstance(in.InstanceId, in.LifecycleActionToken), in, c.recordHeartbeat), true
	case *autoscaling.CompleteLifecycleActionInput:
		return write(c, c.heldInstance(in.InstanceId, in.LifecycleActionToken), in, c.completeAction), true
	}
	return c.routeGroupChange(in)
}

// routeGroupChange routes the calls that are about one named group.
func (c *Cloud) routeGroupChange(in shape) (route, bool) {
	switch in := in.(type) {
	case *autoscaling.DescribeScalingActivitiesInput:
		return read(c, aws.ToString(in.AutoScalingGroupName), in, c.describeActivities), true
	case *autoscaling.DescribeWarmPoolInput:
		return read(c, aws.ToString(in.AutoScalingGroupName), in, c.describeWarmPool), true
	case *autoscaling.DescribeInstanceRefreshesInput:
		return read(c, aws.ToString(in.AutoScalingGroupName), in, c.describeRefreshes), true
	case *autoscaling.UpdateAutoScalingGroupInput:
		r := write(c, aws.ToString(in.AutoScalingGroupName), in, c.updateGroup)
		r.call.Needs = c.groupLaunchNeeds(in)
		return r, true
	case *autoscaling.SetInstanceProtectionInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.setProtection), true
	case *autoscaling.DetachInstancesInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.detachInstances), true
	case *autoscaling.AttachInstancesInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.attachInstances), true
	case *autoscaling.EnterStandbyInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.enterStandby), true
	case *autoscaling.ExitStandbyInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.exitStandby), true
	case *autoscaling.SuspendProcessesInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.suspendProcesses), true
	case *autoscaling.ResumeProcessesInput:
		return write(c, aws.ToString(in.AutoScalingGroupName), in, c.resumeProcesses), true
	case *autoscaling.CreateOrUpdateTagsInput:
		return write(c, taggedGroup(in.Tags), in, c.tagGroups), true
	case *autoscaling.DeleteTagsInput:
		return write(c, taggedGroup(in.Tags), in, c.untagGroups), true
	}
	return route{}, false
}

func validationError(message string) error {
	return generic(http.StatusBadRequest, "ValidationError", message)
}

// namedGroup finds the group that a call names.
func (c *Cloud) namedGroup(name *string) (*group, error) {
	g, ok := c.liveGroup(aws.ToString(name))
	if !ok {
		return nil, validationError("AutoScalingGroup name not found - AutoScalingGroup '" + aws.ToString(name) + "' not found")
	}
	return g, nil
}

// changeableGroup finds the group that a call means to change.
func (c *Cloud) changeableGroup(name *string) (*group, error) {
	g, err := c.namedGroup(name)
	if err == nil && g.now().Operator != "" {
		return nil, validationError("AutoScalingGroup " + g.now().Name + " can only be changed by " + g.now().Operator)
	}
	return g, err
}
