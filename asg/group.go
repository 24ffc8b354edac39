package asg

import (
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// Group is an Auto Scaling group.
type Group struct {
	Name    string `json:"name"`
	Min     int    `json:"min"`
	Max     int    `json:"max"`
	Desired int    `json:"desired"`
	// Deleting is true while AWS deletes the group.
	Deleting bool              `json:"deleting,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	// Instances holds all that the group lists, those that are leaving too. A warm
	// pool's are not among them.
	Instances []Instance `json:"instances,omitempty"`
}

// Instance is a member of a [Group].
type Instance struct {
	ID    string               `json:"id"`
	Group string               `json:"group"`
	Zone  string               `json:"zone,omitempty"`
	Type  string               `json:"type,omitempty"`
	State types.LifecycleState `json:"state"`
	// Healthy is the group's verdict, which has no bearing on membership.
	Healthy bool `json:"healthy"`
	// Protected is true if the instance is protected from scale-in.
	Protected bool `json:"protected,omitempty"`
}

// Leaving reports whether the instance is terminating or detaching, so that its
// group no longer counts it. A state that belay doesn't know is not leaving.
func (i Instance) Leaving() bool {
	return i.terminating() || strings.HasPrefix(string(i.State), "Detach")
}

// terminating is the part of Leaving that there is no way back from.
func (i Instance) terminating() bool { return strings.HasPrefix(string(i.State), "Terminat") }

func (i Instance) pending() bool { return strings.HasPrefix(string(i.State), "Pending") }

func (g Group) clone() Group {
	g.Tags, g.Instances = maps.Clone(g.Tags), slices.Clone(g.Instances)
	return g
}

func newGroup(in types.AutoScalingGroup) Group {
	g := Group{
		Name:      strings.Clone(aws.ToString(in.AutoScalingGroupName)),
		Min:       int(aws.ToInt32(in.MinSize)),
		Max:       int(aws.ToInt32(in.MaxSize)),
		Desired:   int(aws.ToInt32(in.DesiredCapacity)),
		Deleting:  aws.ToString(in.Status) != "",
		Tags:      make(map[string]string, len(in.Tags)),
		Instances: make([]Instance, 0, len(in.Instances)),
	}
	for _, tag := range in.Tags {
		g.Tags[intern(tag.Key)] = intern(tag.Value)
	}
	for _, member := range in.Instances {
		if aws.ToString(member.InstanceId) != "" {
			g.Instances = append(g.Instances, newInstance(g.Name, member))
		}
	}
	return g
}

func newInstance(group string, in types.Instance) Instance {
	return Instance{
		ID:        strings.Clone(aws.ToString(in.InstanceId)),
		Group:     group,
		Zone:      intern(in.AvailabilityZone),
		Type:      intern(in.InstanceType),
		State:     unique.Make(in.LifecycleState).Value(),
		Healthy:   strings.EqualFold(aws.ToString(in.HealthStatus), "healthy"),
		Protected: aws.ToBool(in.ProtectedFromScaleIn),
	}
}

// intern lets the thousands of instances that repeat a text share one copy.
func intern(s *string) string { return unique.Make(aws.ToString(s)).Value() }
