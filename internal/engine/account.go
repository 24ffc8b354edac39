package engine

import "github.com/belay/belay/asg"

// account is a batch's share of the group's desired size, in the group's units of
// capacity. Only its own methods change it.
type account struct {
	// Desired is the size that the batch began with. Giving back stops there.
	Desired int `json:"desired"`
	// Wanted is what is still to be added to the desired size.
	Wanted int `json:"wanted,omitempty"`
	// Raising is the size that a request with no answer yet asked for, to add Wanted.
	Raising int `json:"raising,omitempty"`
	// Added is what we have added to the desired size, and not given back.
	Added int `json:"added,omitempty"`
	// Unproven is true if some of Added was seen without AWS having answered, or the
	// batch was rebuilt from marks.
	Unproven bool `json:"unproven,omitempty"`
}

// want sets how much is still to be added.
func (a *account) want(units int) { a.Wanted = units }

// raise notes the request that is about to add what is wanted to the group.
func (a *account) raise(g asg.Group) { a.Raising = g.Desired + a.Wanted }

// raised ends that request, which added so much, perhaps nothing.
func (a *account) raised(units int, proven bool) {
	a.Added, a.Wanted, a.Raising = a.Added+units, a.Wanted-units, 0
	a.Unproven = a.Unproven || (units > 0 && !proven)
}

// add notes an attach, which always raises the desired size, or with less than zero a decrement.
func (a *account) add(units int) { a.Added += units }

// reorder asks again for replacements that are missing. Whoever has lowered the
// size has taken that much of our share back.
func (a *account) reorder(missing int, g asg.Group) {
	lowered := min(missing, max(a.Desired+a.Added-g.Desired, 0))
	a.Wanted, a.Added = missing, max(a.Added-lowered, 0)
}

// room returns by how much a termination may lower the desired size.
func (a *account) room(g asg.Group) int { return min(a.Added, g.Desired-g.Min) }

// owed returns how much there is to give back. Whoever has lowered the size
// meanwhile may have been taking our share back.
func (a *account) owed(g asg.Group) int { return min(a.room(g), g.Desired-a.Desired) }

// writeOff gives up on what was added, and returns how much that was.
func (a *account) writeOff() (units int) {
	units, a.Added = a.Added, 0
	return units
}
