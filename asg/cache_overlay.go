package asg

import (
	"slices"
	"time"

	"github.com/belay/belay/internal/expiring"
)

const (
	// overlayLasts is how much later than what we know first-hand a listing must be to
	// outrank it. A listing can be stale even if it was made later.
	overlayLasts = 3 * time.Minute
	// maxJoined is how many joined instances may wait for a listing however long it takes.
	maxJoined = 1000
)

// overlay is what the cache knows better than its listing: a scaler's [recentWrites], and
// what AWS has said of single instances.
type overlay struct {
	// leaving instances are shown so wherever they are listed as present.
	leaving *expiring.Map[string, Instance]
	// joined instances are added to their groups until a listing has them.
	joined *expiring.Map[string, Instance]
	// protected instances have the protection given here until a listing agrees.
	protected *expiring.Map[string, Instance]
	// desired sizes, by group, stand until a listing agrees.
	desired *expiring.Map[string, int]
	// departed instances are left out of new listings, until AWS says by id that they are back.
	departed *expiring.Map[string, struct{}]
}

func newOverlay() overlay {
	instances := expiring.NewMap[string, Instance]
	return overlay{
		leaving: instances(overlayLasts), joined: instances(overlayLasts), protected: instances(overlayLasts),
		desired: expiring.NewMap[string, int](overlayLasts), departed: expiring.NewMap[string, struct{}](overlayLasts),
	}
}

// expire drops the entries that a listing taken at this time outranks. Age alone
// must not, since the listing beneath an entry may be older than what it tells of.
func (o overlay) expire(taken time.Time) {
	o.leaving.Expire(taken, nil)
	o.joined.Expire(taken, nil)
	o.protected.Expire(taken, nil)
	o.desired.Expire(taken, nil)
	o.departed.Expire(taken, nil)
}

// reconcile drops the entries that a newly listed group makes needless, and the
// group's instances that are known to have left.
func (o overlay) reconcile(g *Group) {
	g.Instances = slices.DeleteFunc(g.Instances, func(i Instance) bool { return o.departed.Has(i.ID) })
	if desired, _ := o.desired.Get(g.Name); desired == g.Desired {
		o.desired.Delete(g.Name)
	}
	for _, i := range g.Instances {
		o.joined.Delete(i.ID)
		if ours, ok := o.protected.Get(i.ID); ok && ours.Protected == i.Protected {
			o.protected.Delete(i.ID)
		}
		if was, ok := o.leaving.Get(i.ID); ok && !was.terminating() && !i.Leaving() {
			o.leaving.Delete(i.ID) // a detach can be undone, and in doubt the instance counts
		}
		if i.terminating() {
			o.leaving.Set(i.ID, i) // no stale listing may revive it
		}
	}
}

// prune bounds the overlay while no listing comes. It drops the old entries that are
// about nothing in s, and the old joined ones once there are too many.
func (o overlay) prune(s *Snapshot) {
	shown := func(id string) bool {
		_, ok := s.Instance(id)
		return ok
	}
	now := time.Now()
	o.leaving.Expire(now, shown)
	o.protected.Expire(now, shown)
	o.desired.Expire(now, func(name string) bool { return hasGroup(s.groups, name) })
	o.departed.Expire(now, nil)
	if o.joined.Len() > maxJoined {
		o.joined.Expire(now, nil)
	}
}

// over returns the listing with the overlay laid over it.
func (o overlay) over(listed []Group) []Group {
	groups := slices.Clone(listed)
	copied := map[int]bool{}
	edit := func(name string) *Group {
		g, ok := findGroup(groups, name)
		if !ok {
			return &Group{} // no longer watched, so the entry changes nothing
		}
		if !copied[g] {
			groups[g].Instances, copied[g] = slices.Clone(groups[g].Instances), true
		}
		return &groups[g]
	}
	for name, desired := range o.desired.All() {
		edit(name).Desired = desired
	}
	for id, joined := range o.joined.All() {
		g := edit(joined.Group)
		g.Instances = append(slices.DeleteFunc(g.Instances, func(i Instance) bool { return i.ID == id }), joined)
	}
	for _, leaving := range o.leaving.All() {
		edit(leaving.Group)
	}
	for _, protected := range o.protected.All() {
		edit(protected.Group)
	}
	for g := range copied {
		for m, i := range groups[g].Instances {
			if ours, ok := o.protected.Get(i.ID); ok {
				groups[g].Instances[m].Protected = ours.Protected
			}
			if leaving, ok := o.leaving.Get(i.ID); ok && !i.Leaving() && leaving.Group == i.Group {
				groups[g].Instances[m].State = leaving.State
			}
		}
	}
	return groups
}
