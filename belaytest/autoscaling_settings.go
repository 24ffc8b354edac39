package belaytest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// updateGroup changes the sizes, the launch template and the protection of new instances.
func (c *Cloud) updateGroup(in *autoscaling.UpdateAutoScalingGroupInput) (*autoscaling.UpdateAutoScalingGroupOutput, error) {
	g, err := c.changeableGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	next := g.now()
	next.Min, next.Max = sizeOr(in.MinSize, next.Min), sizeOr(in.MaxSize, next.Max)
	next.Desired = sizeOr(in.DesiredCapacity, min(max(next.Desired, next.Min), next.Max))
	if next.Min < 0 || next.Desired < next.Min || next.Desired > next.Max {
		return nil, validationError(fmt.Sprintf(
			"Desired capacity:%d must be between the specified min size:%d and max size:%d", next.Desired, next.Min, next.Max))
	}
	if in.LaunchTemplate != nil {
		if next.Template, err = c.namedTemplate(in.LaunchTemplate); err != nil {
			return nil, err
		}
	}
	if in.NewInstancesProtectedFromScaleIn != nil {
		next.Protect = *in.NewInstancesProtectedFromScaleIn
	}
	c.resize(g, func(s *groupState) { *s = next })
	return &autoscaling.UpdateAutoScalingGroupOutput{}, nil
}

func sizeOr(size *int32, fallback int) int {
	if size == nil {
		return fallback
	}
	return int(*size)
}

// namedProcesses returns the processes that a call means: naming none means all.
func namedProcesses(names []string) []string {
	if len(names) > 0 {
		return names
	}
	return []string{
		"Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance",
		"HealthCheck", "InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
	}
}

func (c *Cloud) suspendProcesses(in *autoscaling.SuspendProcessesInput) (*autoscaling.SuspendProcessesOutput, error) {
	g, err := c.changeableGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	g.update(func(s *groupState) {
		s.Suspended = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.Suspended, namedProcesses(in.ScalingProcesses)))))
	})
	return &autoscaling.SuspendProcessesOutput{}, nil
}

func (c *Cloud) resumeProcesses(in *autoscaling.ResumeProcessesInput) (*autoscaling.ResumeProcessesOutput, error) {
	g, err := c.changeableGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	c.resize(g, func(s *groupState) { s.Suspended = without(s.Suspended, namedProcesses(in.ScalingProcesses)...) })
	return &autoscaling.ResumeProcessesOutput{}, nil
}

// without returns a new list that lacks the unwanted items.
func without(list []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(unwanted, item) })
}

func taggedGroup(tags []types.Tag) string {
	var names []string
	for _, tag := range tags {
		names = append(names, aws.ToString(tag.ResourceId))
	}
	return only(slices.Compact(names))
}

func (c *Cloud) tagGroups(in *autoscaling.CreateOrUpdateTagsInput) (*autoscaling.CreateOrUpdateTagsOutput, error) {
	return &autoscaling.CreateOrUpdateTagsOutput{}, c.retag(in.Tags, func(s *groupState, key string, tag types.Tag) (err error) {
		if tag.PropagateAtLaunch == nil {
			return validationError("Incomplete tags information for the tag " + key + ": PropagateAtLaunch is required")
		}
		if s.Tags, err = mergeTags(s.Tags, map[string]string{key: aws.ToString(tag.Value)}); err != nil {
			return validationError(err.Error())
		}
		if !*tag.PropagateAtLaunch {
			s.unshared = append(s.unshared, key)
		}
		return nil
	})
}

// untagGroups goes by the key alone. Whether AWS also compares a value that is
// sent is unconfirmed, and this is the more dangerous outcome.
func (c *Cloud) untagGroups(in *autoscaling.DeleteTagsInput) (*autoscaling.DeleteTagsOutput, error) {
	return &autoscaling.DeleteTagsOutput{}, c.retag(in.Tags, func(s *groupState, key string, _ types.Tag) error {
		s.Tags = maps.Clone(s.Tags)
		delete(s.Tags, key)
		return nil
	})
}

// retag applies change for each tag, to all the groups or none.
func (c *Cloud) retag(tags []types.Tag, change func(s *groupState, key string, tag types.Tag) error) error {
	if len(tags) > 25 {
		return validationError("The number of tags that may be passed in is limited to 25")
	}
	next := map[*group]groupState{}
	for _, tag := range tags {
		if aws.ToString(tag.ResourceType) != "auto-scaling-group" {
			return validationError("ResourceType must be auto-scaling-group")
		}
		g, err := c.changeableGroup(tag.ResourceId)
		if err != nil {
			return err
		}
		s, ok := next[g]
		if !ok {
			s = g.now()
		}
		s.unshared = without(s.unshared, aws.ToString(tag.Key))
		if err := change(&s, aws.ToString(tag.Key), tag); err != nil {
			return err
		}
		next[g] = s
	}
	for g, state := range next {
		g.update(func(s *groupState) { *s = state })
	}
	return nil
}
