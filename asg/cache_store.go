package asg

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay/belay/internal/expiring"
)

const (
	tombstoneLasts = time.Hour
	maxTombstones  = 10_000
)

// store builds each snapshot from the last listing and from what the cache has
// learnt in other ways.
type store struct {
	snapshot atomic.Pointer[Snapshot]

	mu         sync.Mutex
	taken      time.Time
	listed     []Group // sorted by name; shared with snapshots, so never written to
	overlay    overlay
	tombstones *expiring.Map[string, struct{}] // of departed ids
}

func (s *store) init() {
	s.overlay, s.tombstones = newOverlay(), expiring.NewMap[string, struct{}](tombstoneLasts)
	s.snapshot.Store(newSnapshot(time.Time{}, nil, 0))
}

// relisted returns the ids that groups list though they were lately known to have left.
func (s *store) relisted(groups []Group) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range groups {
		for _, i := range g.Instances {
			if s.overlay.departed.Has(i.ID) {
				ids = append(ids, i.ID)
			}
		}
	}
	return ids
}

// replace takes in a new listing, the ids that are known to have left, and the
// relisted ones that are known to be back.
func (s *store) replace(taken time.Time, groups []Group, departed, back []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken, s.listed = taken, groups
	s.overlay.expire(taken)
	for _, id := range back {
		s.overlay.departed.Delete(id)
	}
	for g := range groups {
		s.overlay.reconcile(&groups[g])
	}
	s.publish(departed)
}

// update lets change write to the overlay, and shows that at once. Change returns any ids that
// are known to have left.
func (s *store) update(change func(overlay) (departed []string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overlay.prune(s.snapshot.Load())
	departed := change(s.overlay)
	if len(departed) > 0 {
		s.listed = slices.Clone(s.listed)
		for _, id := range departed {
			s.overlay.joined.Delete(id)
			was, _ := s.snapshot.Load().Instance(id)
			if g, ok := findGroup(s.listed, was.Group); ok {
				s.listed[g].Instances = slices.DeleteFunc(slices.Clone(s.listed[g].Instances), func(i Instance) bool { return i.ID == id })
			}
		}
	}
	s.publish(departed)
}

// publish makes the next snapshot. Whatever was leaving and is no longer listed has departed too.
func (s *store) publish(departed []string) {
	for _, id := range departed {
		s.overlay.departed.Set(id, struct{}{})
		s.tombstones.Set(id, struct{}{})
	}
	for _, was := range s.snapshot.Load().index.entries {
		if was.leaving {
			s.tombstones.Set(was.id, struct{}{})
		}
	}
	s.tombstones.Expire(time.Now(), nil)
	next := newSnapshot(s.taken, s.overlay.over(s.listed), min(s.tombstones.Len(), maxTombstones))
	for id := range s.tombstones.All() {
		if _, listed := next.index.get(id); listed {
			s.tombstones.Delete(id)
		}
	}
	for id := range s.tombstones.All() { // oldest first
		if s.tombstones.Len() > maxTombstones {
			s.tombstones.Delete(id)
		} else {
			next.index.set(id, place{departed: true})
		}
	}
	s.snapshot.Store(next)
}
