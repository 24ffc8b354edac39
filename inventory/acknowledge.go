package inventory

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
)

// Acknowledgement names a finding that is known, and needs no attention.
type Acknowledgement struct {
	// Kind must match too, so that new trouble with the same resource still shows.
	Kind Kind `json:"kind"`
	// ID is that of the finding's resource: an instance id, or the name of a Node, a group or a node group.
	ID string `json:"id"`
}

// cleanAcknowledged replaces a list with a trimmed and checked copy.
func cleanAcknowledged(list *[]Acknowledgement) error {
	*list = slices.Clone(*list)
	for i, given := range *list {
		a := Acknowledgement{check.Name(given.Kind), strings.TrimSpace(given.ID)}
		if id, ok := asg.ParseProviderID(a.ID); ok {
			a.ID = id
		}
		switch (*list)[i] = a; {
		case !slices.Contains(allKinds(), a.Kind):
			return errclass.Invalid("Acknowledged", fmt.Sprintf("the kind %q is not one of %v", given.Kind, allKinds()))
		case a.ID == "":
			return errclass.Invalid("Acknowledged", fmt.Sprintf("%s needs the id or name of a resource", a.Kind))
		}
	}
	return nil
}

// acknowledge keeps the known findings from being repaired. A cycle is undone as a whole,
// so one of its findings keeps them all from that.
func (s judge) acknowledge() {
	cycles := map[string]bool{}
	for i, f := range s.findings {
		if slices.Contains(s.options.Acknowledged, Acknowledgement{f.Kind, f.Resource.ID}) {
			s.findings[i].Acknowledged = true
			if f.Kind == KindAbandonedCycle {
				cycles[s.cycleOf[f.Resource]] = true
			}
		}
	}
	for i, f := range s.findings {
		if f.Acknowledged || (f.Kind == KindAbandonedCycle && cycles[s.cycleOf[f.Resource]]) {
			s.findings[i].Repairable = false
		}
	}
}
