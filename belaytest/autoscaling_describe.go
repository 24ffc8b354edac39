package belaytest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func (c *Cloud) describeGroups(in *autoscaling.DescribeAutoScalingGroupsInput, asOf time.Time) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	size, ok := pageSize(in.MaxRecords, 50, 100)
	if !ok {
		return nil, validationError("MaxRecords must be between 1 and 100")
	}
	if limit := max(size, 50); len(in.AutoScalingGroupNames) > limit {
		return nil, validationError(fmt.Sprintf("The number of group names that may be passed in is limited to %d", limit))
	}
	for _, f := range in.Filters {
		if name := aws.ToString(f.Name); name != "tag-key" && name != "tag-value" && !strings.HasPrefix(name, "tag:") {
			return nil, validationError("Filter type " + name + " is not correct")
		}
	}

	names := slices.Compact(slices.Sorted(slices.Values(in.AutoScalingGroupNames)))
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(c.groups))
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		g, ok := c.groups[name]
		if !ok {
			return true
		}
		s, ok := g.at(asOf)
		return !ok || s.deleted || slices.ContainsFunc(in.Filters, func(f types.Filter) bool { return !groupMatches(s.Tags, f) })
	})

	out := &autoscaling.DescribeAutoScalingGroupsOutput{}
	names, out.NextToken = c.page(names, in.NextToken, size)
	for _, name := range names {
		g := c.groups[name]
		described := c.describeGroup(g, asOf)
		if in.IncludeInstances == nil || *in.IncludeInstances {
			described.Instances = c.describeGroupInstances(g, asOf, false)
		}
		out.AutoScalingGroups = append(out.AutoScalingGroups, described)
	}
	return out, nil
}

func groupMatches(tags map[string]string, f types.Filter) bool {
	name := aws.ToString(f.Name)
	for key, value := range tags {
		if (name == "tag-key" && slices.Contains(f.Values, key)) ||
			((name == "tag-value" || name == "tag:"+key) && slices.Contains(f.Values, value)) {
			return true
		}
	}
	return false
}

func (c *Cloud) describeGroup(g *group, asOf time.Time) types.AutoScalingGroup {
	s, _ := g.at(asOf)
	out := types.AutoScalingGroup{
		AutoScalingGroupName: aws.String(s.Name),
		AutoScalingGroupARN: aws.String(fmt.Sprintf(
			"arn:aws:autoscaling:%s:%s:autoScalingGroup:belaytest:autoScalingGroupName/%s", region, account, s.Name)),
		AvailabilityZones: slices.Clone(s.zones()),
		CreatedTime:       aws.Time(g.created),
		MinSize:           aws.Int32(int32(s.Min)),
		MaxSize:           aws.Int32(int32(s.Max)),
		DesiredCapacity:   aws.Int32(int32(s.Desired)),
		HealthCheckType:   aws.String("EC2"),
		LaunchTemplate:    c.describeTemplate(s.Template),

		NewInstancesProtectedFromScaleIn: aws.Bool(s.Protect),
	}
	if s.Mixed || s.Weight > 0 || len(s.Overrides) > 0 {
		out.LaunchTemplate, out.MixedInstancesPolicy = nil, c.describePolicy(s.Group)
	}
	if s.WarmPool > 0 {
		out.WarmPoolSize = aws.Int32(int32(s.WarmPool))
		out.WarmPoolConfiguration = &types.WarmPoolConfiguration{MinSize: aws.Int32(int32(s.WarmPool)), PoolState: types.WarmPoolStateStopped}
	}
	if s.Operator != "" {
		out.Operator = &types.Operator{Principal: aws.String(s.Operator)}
	}
	for _, process := range s.Suspended {
		out.SuspendedProcesses = append(out.SuspendedProcesses, types.SuspendedProcess{ProcessName: aws.String(process)})
	}
	for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
		out.Tags = append(out.Tags, types.TagDescription{
			Key: aws.String(key), Value: aws.String(s.Tags[key]), PropagateAtLaunch: aws.Bool(!slices.Contains(s.unshared, key)),
			ResourceId: aws.String(s.Name), ResourceType: aws.String("auto-scaling-group"),
		})
	}
	return out
}

// describeGroupInstances lists either the group's warm pool or the rest of it.
func (c *Cloud) describeGroupInstances(g *group, asOf time.Time, warmPool bool) []types.Instance {
	s := g.now()
	var out []types.Instance
	for _, member := range g.members {
		if i, ok := member.at(asOf); ok && i.Group == s.Name && warm(i) == warmPool {
			out = append(out, types.Instance{
				InstanceId: aws.String(i.ID), AvailabilityZone: aws.String(i.Zone), InstanceType: aws.String(i.instanceType()),
				LifecycleState: i.Lifecycle, HealthStatus: aws.String(health(i)), ProtectedFromScaleIn: aws.Bool(i.Protected),
				LaunchTemplate: c.describeTemplate(i.Template), WeightedCapacity: s.describeWeight(i.instanceType()),
			})
		}
	}
	return out
}

func (c *Cloud) describeWarmPool(in *autoscaling.DescribeWarmPoolInput, asOf time.Time) (*autoscaling.DescribeWarmPoolOutput, error) {
	g, err := c.namedGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	size, ok := pageSize(in.MaxRecords, 50, 50)
	if !ok {
		return nil, validationError("MaxRecords must be between 1 and 50")
	}
	pool := map[string]types.Instance{}
	for _, i := range c.describeGroupInstances(g, asOf, true) {
		pool[*i.InstanceId] = i
	}
	out := &autoscaling.DescribeWarmPoolOutput{WarmPoolConfiguration: c.describeGroup(g, asOf).WarmPoolConfiguration}
	out.Instances, out.NextToken = pageOf(c, pool, in.NextToken, size)
	return out, nil
}

func health(i Instance) string {
	if i.Unhealthy {
		return "Unhealthy"
	}
	return "Healthy"
}

func (c *Cloud) describeMembers(in *autoscaling.DescribeAutoScalingInstancesInput, asOf time.Time) (*autoscaling.DescribeAutoScalingInstancesOutput, error) {
	size, ok := pageSize(in.MaxRecords, 50, 50)
	if !ok {
		return nil, validationError("MaxRecords must be between 1 and 50")
	}
	if len(in.InstanceIds) > 50 {
		return nil, validationError("The number of instance ids that may be passed in is limited to 50")
	}
	ids := slices.Compact(slices.Sorted(slices.Values(in.InstanceIds)))
	if len(ids) == 0 {
		ids = slices.Clone(c.instances.ids)
	}
	ids = slices.DeleteFunc(ids, func(id string) bool {
		i, _ := c.instanceAt(id, asOf)
		return i.Group == ""
	})

	out := &autoscaling.DescribeAutoScalingInstancesOutput{}
	ids, out.NextToken = c.page(ids, in.NextToken, size)
	for _, id := range ids {
		i, _ := c.instanceAt(id, asOf)
		out.AutoScalingInstances = append(out.AutoScalingInstances, types.AutoScalingInstanceDetails{
			InstanceId: aws.String(i.ID), AutoScalingGroupName: aws.String(i.Group), AvailabilityZone: aws.String(i.Zone),
			InstanceType: aws.String(i.instanceType()), LifecycleState: aws.String(string(i.Lifecycle)),
			HealthStatus: aws.String(strings.ToUpper(health(i))), ProtectedFromScaleIn: aws.Bool(i.Protected),
			LaunchTemplate: c.describeTemplate(i.Template), WeightedCapacity: c.groups[i.Group].now().describeWeight(i.instanceType()),
		})
	}
	return out, nil
}

func (c *Cloud) instanceAt(id string, asOf time.Time) (Instance, bool) {
	if i, ok := c.instances.byID[id]; ok {
		return i.at(asOf)
	}
	return Instance{}, false
}
