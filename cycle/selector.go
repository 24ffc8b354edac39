package cycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/check"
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
	// Outdated matches an instance that was not launched from the template version,
	// or the launch configuration, that the group would use now.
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

// choose returns the instances that s matches, as last read.
func (j *job) choose(ctx context.Context, s Selector) ([]asg.Instance, error) {
	labelled, err := labels.Parse(s.Labels)
	if err != nil {
		return nil, errclass.Invalid("Labels", fmt.Sprintf("%.200q: %v", s.Labels, err))
	}
	named, err := j.resolve(s.Nodes)
	if err != nil {
		return nil, err
	}
	var current []asg.Template
	if s.Outdated {
		if current, err = j.currentTemplates(ctx); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(j.group.Instances), func(i asg.Instance) bool {
		node := j.nodes[i.ID]
		return i.Leaving() || (len(named) > 0 && !named[i.ID]) || slices.Contains(current, i.Template) ||
			(s.Labels != "" && (node == nil || !labelled.Matches(labels.Set(node.Labels))))
	}), nil
}

// resolve returns the instance ids of named nodes, all of which must be fit to replace.
func (j *job) resolve(names []string) (map[string]bool, error) {
	byName, named := map[string]string{}, map[string]bool{}
	for id, node := range j.nodes {
		byName[node.Name] = id
	}
	for _, name := range names {
		id, isID := asg.ParseProviderID(name)
		id = cmp.Or(id, byName[name])
		i, listed := j.listed[id]
		switch {
		case !isID && id == "":
			return nil, errclass.Final(fmt.Errorf("the cluster has no EC2 node %.260q", name), belay.ErrNotFound)
		case !listed:
			return nil, errclass.Invalid("node", name+" is not in group "+j.name)
		case j.unfit(i) != "":
			return nil, errclass.Conflict("%s can't be replaced: %s", name, j.unfit(i))
		}
		named[id] = true
	}
	return named, nil
}

// unfit returns why an instance can't be replaced safely, or "".
func (j *job) unfit(i asg.Instance) string {
	switch {
	case !j.inService(&member{Node: Node{InstanceID: i.ID}}):
		return "it is " + string(i.State)
	case j.nodes[i.ID] == nil:
		return "it has no Node in this cluster, so what runs on it is unknown"
	}
	return ""
}

// currentTemplates returns what the group launches from, with versions as numbers.
func (j *job) currentTemplates(ctx context.Context) ([]asg.Template, error) {
	templates := slices.Clone(j.group.Templates)
	if len(templates) == 0 {
		return nil, errclass.Invalid("Outdated", "the group has no launch template or configuration")
	}
	for n, t := range templates {
		if !strings.HasPrefix(t.Version, "$") {
			continue
		}
		out, err := j.m.instances.DescribeLaunchTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: []string{t.ID}})
		if err != nil {
			return nil, awserr.Wrap("ec2:DescribeLaunchTemplates", err)
		}
		var version int64
		if out != nil && len(out.LaunchTemplates) > 0 {
			version = aws.ToInt64(out.LaunchTemplates[0].DefaultVersionNumber)
			if t.Version == "$Latest" {
				version = aws.ToInt64(out.LaunchTemplates[0].LatestVersionNumber)
			}
		}
		if version == 0 {
			return nil, errclass.Final(fmt.Errorf("launch template %s has no version %s", t.ID, t.Version), belay.ErrNotFound)
		}
		templates[n].Version = strconv.FormatInt(version, 10)
	}
	return templates, nil
}

// acrossZones orders instances so that each batch takes from every zone alike. A
// lopsided group is rebalanced by AWS, which drains nothing.
func acrossZones(instances []asg.Instance) []asg.Instance {
	seen, rank := map[string]int{}, map[string]int{}
	for _, i := range instances {
		rank[i.ID] = seen[i.Zone]
		seen[i.Zone]++
	}
	return slices.SortedStableFunc(slices.Values(instances), func(a, b asg.Instance) int { return rank[a.ID] - rank[b.ID] })
}
