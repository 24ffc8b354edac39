package belaytest

import (
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func (c *Cloud) setDesiredCapacity(in *autoscaling.SetDesiredCapacityInput) (*autoscaling.SetDesiredCapacityOutput, error) {
	g, err := c.namedGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	const outside = "New SetDesiredCapacity value %d is %s value %d for the AutoScalingGroup."
	desired := int(aws.ToInt32(in.DesiredCapacity))
	switch s := g.now(); {
	case desired > s.Max:
		return nil, validationError(fmt.Sprintf(outside, desired, "above max", s.Max))
	case desired < s.Min:
		return nil, validationError(fmt.Sprintf(outside, desired, "below min", s.Min))
	}
	c.resize(g, func(s *groupState) { s.Desired = desired })
	return &autoscaling.SetDesiredCapacityOutput{}, nil
}

// terminateMember decrements again for an instance that is already terminating,
// which is the more dangerous of the two things that AWS may do.
func (c *Cloud) terminateMember(in *autoscaling.TerminateInstanceInAutoScalingGroupInput) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error) {
	id, decrement := aws.ToString(in.InstanceId), aws.ToBool(in.ShouldDecrementDesiredCapacity)
	i, ok := c.instances.byID[id]
	if !ok || i.now().Group == "" {
		return nil, validationError("Instance Id not found - No managed instance found for instance ID: " + id)
	}
	g := c.groups[i.now().Group]
	if s := g.now(); decrement && s.Desired <= s.Min {
		return nil, validationError(fmt.Sprintf("Currently, desiredSize equals minSize (%d). Terminating instance "+
			"without replacement will violate group's min size constraint. Either set shouldDecrementDesiredCapacity "+
			"flag to false or lower group's min size.", s.Min))
	}
	if counts(i.now()) {
		c.retire(g, i)
	}
	c.resize(g, func(s *groupState) {
		if decrement {
			s.Desired--
		}
	})
	return &autoscaling.TerminateInstanceInAutoScalingGroupOutput{Activity: &types.Activity{
		ActivityId: aws.String(c.newUUID()), AutoScalingGroupName: aws.String(g.now().Name), StartTime: aws.Time(time.Now()),
		Description: aws.String("Terminating EC2 instance: " + id), StatusCode: types.ScalingActivityStatusCodeInProgress,
	}}, nil
}
