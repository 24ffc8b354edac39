package asg

import (
	"maps"
	"slices"
	"time"
)

const (
	// overrideLasts is how much later than what we know first-hand a listing must be to
	// outrank it. A listing can be stale even if it was made later.
	overrideLasts = 3 * time.Minute
	// maxJoined is how many joined instances may wait for a listing however long it takes.
	maxJoined = 1000
)

type override[T any] struct {
	value T
	until time.Time
}

func newOverride[T any](value T) override[T] {
	return override[T]{value, time.Now().Add(overrideLasts)}
}

func (n override[T]) endsBy(t time.Time) bool { return !t.Before(n.until) }

// overlay is the overrides that are laid over the listing.
type overlay struct {
	// leaving instances are shown so wherever they are listed as present.
	leaving map[string]override[Instance]
	// joined instances are added to their groups until a listing has them.
	joined map[string]override[Instance]
	// protected instances have the protection given here until a listing agrees.
	protected map[string]override[Instance]
	// desired sizes, by group, stand until a listing agrees.
	desired map[string]override[int]
	// departed instances are left out of new listings, until AWS says by id that they are back.
	departed map[string]override[struct{}]
}

func newOverlay() overlay {
	return overlay{
		leaving: map[string]override[Instance]{}, joined: map[string]override[Instance]{}, protected: map[string]override[Instance]{},
		desired: map[string]override[int]{}, departed: map[string]override[struct{}]{},
	}
}

func (n overlay) hasDeparted(i Instance) bool {
	_, ok := n.departed[i.ID]
	return ok
}

// expire drops the overrides that a listing taken at this time outranks. Age alone
// must not, since the listing beneath an override may be older than what it tells of.
func (n overlay) expire(taken time.Time) {
	dropEnded(n.leaving, taken, nil)
	dropEnded(n.joined, taken, nil)
	dropEnded(n.protected, taken, nil)
	dropEnded(n.desired, taken, nil)
	dropEnded(n.departed, taken, nil)
}

// prune bounds the overrides while no listing comes. It drops the old ones that are
// about nothing in s, and the old joined ones once there are too many.
func (n overlay) prune(s *Snapshot) {
	shown := func(id string) bool {
		_, ok := s.Instance(id)
		return ok
	}
	watched := func(name string) bool {
		_, ok := findGroup(s.groups, name)
		return ok
	}
	now := time.Now()
	dropEnded(n.leaving, now, shown)
	dropEnded(n.protected, now, shown)
	dropEnded(n.desired, now, watched)
	dropEnded(n.departed, now, nil)
	if len(n.joined) > maxJoined {
		dropEnded(n.joined, now, nil)
	}
}

// dropEnded drops the overrides that end by t, except those that keep, which may be nil, holds for.
func dropEnded[T any](overrides map[string]override[T], t time.Time, keep func(key string) bool) {
	maps.DeleteFunc(overrides, func(key string, n override[T]) bool { return n.endsBy(t) && (keep == nil || !keep(key)) })
}

// over returns the listing with the overrides laid over it.
func (n overlay) over(listed []Group) []Group {
	groups := slices.Clone(listed)
	copied := map[int]bool{}
	edit := func(name string) *Group {
		g, ok := findGroup(groups, name)
		if !ok {
			return &Group{} // no longer watched, so the override changes nothing
		}
		if !copied[g] {
			groups[g].Instances, copied[g] = slices.Clone(groups[g].Instances), true
		}
		return &groups[g]
	}
	for name, desired := range n.desired {
		edit(name).Desired = desired.value
	}
	for _, id := range slices.Sorted(maps.Keys(n.joined)) {
		g := edit(n.joined[id].value.Group)
		g.Instances = append(slices.DeleteFunc(g.Instances, func(i Instance) bool { return i.ID == id }), n.joined[id].value)
	}
	for _, leaving := range n.leaving {
		edit(leaving.value.Group)
	}
	for _, protected := range n.protected {
		edit(protected.value.Group)
	}
	for g := range copied {
		for m, i := range groups[g].Instances {
			if protected, ok := n.protected[i.ID]; ok {
				groups[g].Instances[m].Protected = protected.value.Protected
			}
			if leaving, ok := n.leaving[i.ID]; ok && !i.Leaving() && leaving.value.Group == i.Group {
				groups[g].Instances[m].State = leaving.value.State
			}
		}
	}
	return groups
}
