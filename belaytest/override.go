package belaytest

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

const instanceType = "m5.large"

// Override is one instance type of a group's mixed instances policy.
type Override struct {
	Type string
	// Weight, if set, is how much of the desired size an instance of this type supplies.
	Weight int
	// Template, if it has a name, replaces the group's for this type.
	Template Template
}

func (i Instance) instanceType() string { return cmp.Or(i.Type, instanceType) }

// statedWeight returns the weight that the group gives to a type, or zero.
func (g Group) statedWeight(instanceType string) int {
	if n := slices.IndexFunc(g.Overrides, func(o Override) bool { return o.Type == instanceType }); n >= 0 {
		return cmp.Or(g.Overrides[n].Weight, g.Weight)
	}
	return g.Weight
}

// weight returns how much of the desired size an instance supplies.
func (g Group) weight(i Instance) int { return max(g.statedWeight(i.instanceType()), 1) }

func (g Group) capacity(members []*instance) (units int) {
	for _, i := range members {
		units += g.weight(i.now())
	}
	return units
}

// nextOverride returns what a group launches next: its types in turn while a test
// sets it up, and from then on any of them.
func (c *Cloud) nextOverride(g *group, setUp bool) (o Override) {
	s := g.now()
	switch n := len(s.Overrides); {
	case n > 0 && setUp:
		o = s.Overrides[len(g.members)%n]
	case n > 0:
		o = s.Overrides[c.random.IntN(n)]
	}
	o.Template = cmp.Or(o.Template, s.Template)
	return o
}

func (c *Cloud) describePolicy(g Group) *types.MixedInstancesPolicy {
	overrides := g.Overrides
	if len(overrides) == 0 {
		overrides = []Override{{Type: instanceType}}
	}
	policy := &types.LaunchTemplate{LaunchTemplateSpecification: c.describeTemplate(g.Template)}
	for _, o := range overrides {
		policy.Overrides = append(policy.Overrides, types.LaunchTemplateOverrides{
			InstanceType: aws.String(o.Type), WeightedCapacity: g.describeWeight(o.Type),
			LaunchTemplateSpecification: c.describeTemplate(o.Template),
		})
	}
	return &types.MixedInstancesPolicy{LaunchTemplate: policy}
}

func (g Group) describeWeight(instanceType string) *string {
	if weight := g.statedWeight(instanceType); weight > 0 {
		return aws.String(strconv.Itoa(weight))
	}
	return nil
}
