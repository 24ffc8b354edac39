package asg

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request/awsreq"
)

// membersPerCall is the most ids in one describe of instances.
const membersPerCall = 50

// reader makes the reads that the cache and the scaler share.
type reader struct {
	client CacheAPI
	// retries, if set, has each page retried, and is told of that.
	retries *observe.Op
}

func (r reader) pages(ctx context.Context, fetch func(context.Context, *string) (*string, error)) error {
	if r.retries != nil {
		return poll.Pages(ctx, r.retries, fetch)
	}
	return awsreq.Pages(func(token *string) (*string, error) { return fetch(ctx, token) })
}

// groups calls each for every group that a query finds.
func (r reader) groups(ctx context.Context, query autoscaling.DescribeAutoScalingGroupsInput, each func(types.AutoScalingGroup)) error {
	return r.pages(ctx, func(ctx context.Context, token *string) (*string, error) {
		in := query
		in.NextToken = token
		out, err := awsreq.Read(ctx, "autoscaling:DescribeAutoScalingGroups", r.client.DescribeAutoScalingGroups, &in)
		if err != nil {
			return nil, err
		}
		for _, described := range out.AutoScalingGroups {
			each(described)
		}
		return out.NextToken, nil
	})
}

// members returns those of the instances that some group or warm pool holds. It asks
// nothing for no ids, which AWS would take for all.
func (r reader) members(ctx context.Context, ids []string) (members []Instance, _ error) {
	for batch := range slices.Chunk(ids, membersPerCall) {
		err := r.pages(ctx, func(ctx context.Context, token *string) (*string, error) {
			in := &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: batch, NextToken: token}
			out, err := awsreq.Read(ctx, "autoscaling:DescribeAutoScalingInstances", r.client.DescribeAutoScalingInstances, in)
			if err != nil {
				return nil, err
			}
			for _, described := range out.AutoScalingInstances {
				members = append(members, newMember(described))
			}
			return out.NextToken, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return members, nil
}

func newMember(d types.AutoScalingInstanceDetails) Instance {
	return newInstance(aws.ToString(d.AutoScalingGroupName), types.Instance{
		InstanceId: d.InstanceId, AvailabilityZone: d.AvailabilityZone, InstanceType: d.InstanceType,
		LifecycleState: types.LifecycleState(aws.ToString(d.LifecycleState)), HealthStatus: d.HealthStatus,
		ProtectedFromScaleIn: d.ProtectedFromScaleIn, LaunchTemplate: d.LaunchTemplate, WeightedCapacity: d.WeightedCapacity,
	})
}

// cleanIDs returns the instance ids in a caller's ids and provider IDs, each once, in order.
func cleanIDs(given []string) ([]string, error) {
	var ids []string
	seen := map[string]bool{}
	for _, text := range given {
		id, ok := ParseProviderID(text)
		if !ok {
			return nil, errclass.Invalid("instance", fmt.Sprintf("%q is not the id or provider ID of an EC2 instance", text))
		}
		if !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	return ids, nil
}

func byID(instances []Instance) map[string]Instance {
	index := make(map[string]Instance, len(instances))
	for _, i := range instances {
		index[i.ID] = i
	}
	return index
}

// confirmAbsent checks that instances which the group doesn't list are in no group at all.
func (c call) confirmAbsent(ctx context.Context, ids []string) error {
	members, err := reader{client: c.client}.members(ctx, ids)
	if len(members) == 0 {
		return err
	}
	switch i := members[0]; {
	case i.Group != c.group:
		return errclass.Invalid("instance", i.ID+" belongs to another group, "+i.Group)
	case i.warmed():
		return errclass.Invalid("instance", i.ID+" is in the group's warm pool")
	default:
		return errclass.Transient(fmt.Errorf("AWS's answers differ on whether the group holds %s", i.ID))
	}
}

func notInGroup(id string) error {
	return errclass.Final(fmt.Errorf("instance %s is in no group", id), belay.ErrNotFound)
}
