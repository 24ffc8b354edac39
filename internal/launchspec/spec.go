package launchspec

import (
	"slices"

	"github.com/belay/belay/asg"
)

// spec is one thing that a group launches. Its image is empty until it is known.
type spec = asg.Override

func specsOf(g asg.Group) []spec {
	if len(g.Overrides) > 0 {
		return slices.Clone(g.Overrides)
	}
	specs := make([]spec, len(g.Templates))
	for n, t := range g.Templates {
		specs[n].Template = t
	}
	return specs
}

// outdated returns the instances that match none of the specs for their type. A
// type that has none is held to any of them, and an image that is unknown to nothing.
func outdated(instances []asg.Instance, specs []spec, images map[string]string) (ids []string) {
	for _, i := range instances {
		listed := slices.ContainsFunc(specs, func(s spec) bool { return s.Type == i.Type })
		current := slices.ContainsFunc(specs, func(s spec) bool {
			return (!listed || s.Type == i.Type) && s.Template == i.Template &&
				(s.Image == "" || images[i.ID] == "" || s.Image == images[i.ID])
		})
		if !current {
			ids = append(ids, i.ID)
		}
	}
	return ids
}
