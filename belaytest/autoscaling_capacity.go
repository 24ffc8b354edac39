package belaytest

import (
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func (c *Cloud) setDesiredCapacity(in *autoscaling.SetDesiredCapacityInput) (*autoscaling.SetDesiredCapacityOutput, error) {
	g, err := c.changeableGroup(in.AutoScalingGroupName)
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

func (c *Cloud) terminateMembers(in *autoscaling.TerminateInstanceInAutoScalingGroupInput) (*autoscaling.TerminateInstanceInAutoScalingGroupOutput, error) {
	name, ids := in.AutoScalingGroupName, in.InstanceIds
	switch {
	case (in.InstanceId == nil) == (len(ids) == 0), in.InstanceId == nil && name == nil:
		return nil, validationError("Specify either InstanceId, or InstanceIds and AutoScalingGroupName")
	case len(ids) > 100:
		return nil, validationError("The number of instance ids that may be passed in is limited to 100")
	case in.InstanceId != nil:
		i, ok := c.instances.byID[*in.InstanceId]
		if !ok || i.now().Group == "" {
			return nil, unmanaged(*in.InstanceId)
		}
		name, ids = aws.String(i.now().Group), []string{*in.InstanceId}
	}
	g, err := c.changeableGroup(name)
	if err != nil {
		return nil, err
	}

	doomed, desired, err := c.planTermination(g, ids, aws.ToBool(in.ShouldDecrementDesiredCapacity))
	if err != nil && !errors.Is(err, errPastBatchLimit) && !c.options.FailMidBatch {
		return nil, err
	}
	out := &autoscaling.TerminateInstanceInAutoScalingGroupOutput{}
	for _, i := range doomed {
		if !leaving(i.now()) {
			c.retire(g, i)
		}
		out.Activities = append(out.Activities, c.terminationReply(g, i.now().ID, types.ScalingActivityStatusCodeInProgress))
	}
	c.resize(g, func(s *groupState) { s.Desired = desired })
	if err != nil && c.options.FailMidBatch {
		if errors.Is(err, errPastBatchLimit) {
			err = validationError(err.Error())
		}
		return nil, err
	}
	for _, id := range ids[len(doomed):] {
		refused := c.terminationReply(g, id, types.ScalingActivityStatusCodeFailed)
		refused.StatusMessage = aws.String(errPastBatchLimit.Error())
		out.Activities = append(out.Activities, refused)
	}
	if in.InstanceId != nil {
		out.Activity, out.Activities = &out.Activities[0], nil
	}
	return out, nil
}

var errPastBatchLimit = errors.New("the instance could not be terminated in this request")

// planTermination returns the instances before the first that can't be terminated,
// the desired size without them, and what is wrong with that one.
func (c *Cloud) planTermination(g *group, ids []string, decrement bool) (doomed []*instance, desired int, err error) {
	s := g.now()
	desired = s.Desired
	for n, id := range ids {
		i, ok := c.instances.byID[id]
		switch {
		case !ok || i.now().Group != s.Name || i.now().Lifecycle == types.LifecycleStateDetaching:
			return doomed, desired, unmanaged(id)
		case warm(i.now()):
			return doomed, desired, validationError("The instance " + id + " is in a warm pool.")
		case n > 0 && n == c.options.BatchLimit:
			return doomed, desired, errPastBatchLimit
		case !decrement || (leaving(i.now()) && c.options.DecrementOnce):
		case desired-s.weight(i.now()) < s.Min:
			return doomed, desired, validationError(fmt.Sprintf("Currently, desiredSize equals minSize (%d). Terminating instance "+
				"without replacement will violate group's min size constraint. Either set shouldDecrementDesiredCapacity "+
				"flag to false or lower group's min size.", s.Min))
		default:
			desired -= s.weight(i.now())
		}
		doomed = append(doomed, i)
	}
	return doomed, desired, nil
}

func unmanaged(id string) error {
	return validationError("Instance Id not found - No managed instance found for instance ID: " + id)
}

func (c *Cloud) terminationReply(g *group, id string, status types.ScalingActivityStatusCode) types.Activity {
	return types.Activity{
		ActivityId: aws.String(c.newUUID()), AutoScalingGroupName: aws.String(g.now().Name), StartTime: aws.Time(time.Now()),
		Description: aws.String(terminatingActivity + id), StatusCode: status,
	}
}
