package asg

import (
	"context"
	"fmt"

	"github.com/belay/belay"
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

func (c call) instanceLeft(id string, state belay.LeftState, reason error) belay.Leftover {
	return belay.Leftover{
		Resource: belay.Resource{Kind: belay.KindInstance, Scope: c.group, ID: id}, State: state, Reason: reason,
		Remedy: remedy.Command("aws", "autoscaling", "describe-auto-scaling-instances", "--instance-ids", id),
	}
}
