package cycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/errclass"
)

// Selector chooses nodes of a group, once, when a cycle starts. A node must match
// every field that is set. The zero Selector chooses none.
type Selector struct {
	// Nodes holds Node names, instance ids or provider IDs. Each must be in service
	// in the group, with a Node.
	Nodes []string
	// Labels is a label selector.
	Labels string
	// Outdated matches an instance that was not launched from the template version, the
	// launch configuration or the image that the group would use for its type now. Where
	// that can't be told, the report has a warning.
	Outdated bool
	// All matches every instance.
	All bool
}

// normal returns the selector in the one spelling that its meaning has.
func (s Selector) normal() Selector {
	var names []string
	for _, name := range s.Nodes {
		id, _ := asg.ParseProviderID(name)
		names = append(names, cmp.Or(id, check.Name(name)))
	}
	slices.Sort(names)
	s.Nodes, s.Labels = slices.Compact(names), strings.TrimSpace(s.Labels)
	return s
}

func (s Selector) empty() bool { return len(s.Nodes) == 0 && s.Labels == "" && !s.Outdated && !s.All }

// choose returns the instances that s matches in a snapshot.
func (c *call) choose(ctx context.Context, snapshot *engine.Snapshot, s Selector) ([]asg.Instance, error) {
	labelled, err := labels.Parse(s.Labels)
	if err != nil {
		return nil, errclass.Invalid("Labels", fmt.Sprintf("%.200q: %v", s.Labels, err))
	}
	named, err := resolve(snapshot, s.Nodes)
	if err != nil {
		return nil, err
	}
	outdated, err := c.outdated(ctx, snapshot.Group, s.Outdated)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(snapshot.Group.Instances), func(i asg.Instance) bool {
		node := c.nodes.last[i.ID]
		return i.Leaving() || (len(named) > 0 && !named[i.ID]) || (s.Outdated && !slices.Contains(outdated, i.ID)) ||
			(s.Labels != "" && (node == nil || !labelled.Matches(labels.Set(node.Labels))))
	}), nil
}

// resolve returns the instance ids of named nodes, all of which must be fit to replace.
func resolve(snapshot *engine.Snapshot, names []string) (map[string]bool, error) {
	byName, named := map[string]string{}, map[string]bool{}
	for id, host := range snapshot.Hosts.ByInstance {
		byName[host.Name] = id
	}
	for _, name := range names {
		id, isID := asg.ParseProviderID(name)
		id = cmp.Or(id, byName[name])
		i, listed := snapshot.Instance(id)
		switch {
		case !isID && id == "":
			return nil, errclass.Final(fmt.Errorf("the cluster has no EC2 node %.260q", name), belay.ErrNotFound)
		case !listed:
			return nil, errclass.Invalid("node", name+" is not in group "+snapshot.Group.Name)
		case snapshot.Unfit(i) != "":
			return nil, errclass.Conflict("%s can't be replaced: %s", name, snapshot.Unfit(i))
		}
		named[id] = true
	}
	return named, nil
}
