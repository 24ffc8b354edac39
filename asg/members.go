package asg

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/remedy"
)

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
	for batch := range slices.Chunk(ids, membersPerCall) {
		in := &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: batch}
		for pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(c.client, in); pages.HasMorePages(); {
			out, err := pages.NextPage(ctx)
			if err != nil {
				return awserr.Wrap("autoscaling:DescribeAutoScalingInstances", err)
			}
			if len(out.AutoScalingInstances) > 0 {
				return c.misplaced(newMember(out.AutoScalingInstances[0]))
			}
		}
	}
	return nil
}

// misplaced says what is wrong with a member of some group that ours doesn't list.
func (c call) misplaced(i Instance) error {
	switch {
	case i.Group != c.group:
		return errclass.Invalid("instance", i.ID+" belongs to another group, "+i.Group)
	case strings.HasPrefix(string(i.State), "Warmed"):
		return errclass.Invalid("instance", i.ID+" is in the group's warm pool")
	}
	return errclass.Transient(fmt.Errorf("AWS's answers differ on whether the group holds %s", i.ID))
}

func notInGroup(id string) error {
	return errclass.Final(fmt.Errorf("instance %s is in no group", id), belay.ErrNotFound)
}

func (c call) instance(id string) belay.Resource {
	return belay.Resource{Kind: belay.KindInstance, Scope: c.group, ID: id}
}

func (c call) instanceLeft(id string, state belay.LeftState, reason error) belay.Leftover {
	return belay.Leftover{
		Resource: c.instance(id), State: state, Reason: reason,
		Remedy: remedy.Command("aws", "autoscaling", "describe-auto-scaling-instances", "--instance-ids", id),
	}
}
