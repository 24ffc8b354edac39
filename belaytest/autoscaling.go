package belaytest

import (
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
		return write(c, aws.ToString(in.InstanceId), in, c.terminateMember), true
	case *autoscaling.DescribeLifecycleHooksInput:
		return read(c, aws.ToString(in.AutoScalingGroupName), in, c.describeHooks), true
	case *autoscaling.RecordLifecycleActionHeartbeatInput:
		return write(c, aws.ToString(in.InstanceId), in, c.recordHeartbeat), true
	case *autoscaling.CompleteLifecycleActionInput:
		return write(c, aws.ToString(in.InstanceId), in, c.completeAction), true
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
