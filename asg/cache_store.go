package asg

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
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
	tombstones []override[string] // of departed ids, oldest first
}

func (s *store) init() {
	s.overlay = newOverlay()
	s.snapshot.Store(newSnapshot(time.Time{}, nil, 0))
}

// relisted returns the ids that groups list though they were lately known to have left.
func (s *store) relisted(groups []Group) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range groups {
		for _, i := range g.Instances {
			if s.overlay.hasDeparted(i) {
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
		delete(s.overlay.departed, id)
	}
	for at := range groups {
		g := &groups[at]
		g.Instances = slices.DeleteFunc(g.Instances, s.overlay.hasDeparted)
		if n, ok := s.overlay.desired[g.Name]; ok && n.value == g.Desired {
			delete(s.overlay.desired, g.Name)
		}
		for _, i := range g.Instances {
			delete(s.overlay.joined, i.ID)
			if n, ok := s.overlay.protected[i.ID]; ok && n.value.Protected == i.Protected {
				delete(s.overlay.protected, i.ID)
			}
			if n, ok := s.overlay.leaving[i.ID]; ok && !n.value.terminating() && !i.Leaving() {
				delete(s.overlay.leaving, i.ID) // a detach can be undone, and in doubt the instance counts
			}
			if i.terminating() {
				s.overlay.leaving[i.ID] = newOverride(i) // no stale listing may revive it
			}
		}
	}
	s.publish(departed)
}

// update lets change write overrides, and shows them at once. It returns any ids that
// are known to have left.
func (s *store) update(change func(overlay) (departed []string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.overlay.prune(s.snapshot.Load())
	departed := change(s.overlay)
	if len(departed) > 0 {
		s.listed = slices.Clone(s.listed)
		for _, id := range departed {
			delete(s.overlay.joined, id)
			was, _ := s.snapshot.Load().Instance(id)
			if g, ok := findGroup(s.listed, was.Group); ok {
				s.listed[g].Instances = slices.DeleteFunc(slices.Clone(s.listed[g].Instances), func(i Instance) bool { return i.ID == id })
			}
		}
	}
	s.publish(departed)
}

func (s *store) publish(departed []string) {
	for _, id := range departed {
		s.overlay.departed[id] = newOverride(struct{}{})
	}
	for _, was := range s.snapshot.Load().index.entries {
		if was.leaving {
			departed = append(departed, was.id)
		}
	}
	for _, id := range departed {
		s.tombstones = append(s.tombstones, override[string]{id, time.Now().Add(tombstoneLasts)})
	}
	next := newSnapshot(s.taken, s.overlay.over(s.listed), min(len(s.tombstones), maxTombstones))
	s.tombstones = slices.DeleteFunc(s.tombstones, func(t override[string]) bool {
		_, listed := next.index.get(t.value)
		return listed || t.endsBy(time.Now())
	})
	if extra := len(s.tombstones) - maxTombstones; extra > 0 {
		s.tombstones = slices.Clone(s.tombstones[extra:])
	}
	for _, t := range s.tombstones {
		next.index.set(t.value, place{departed: true})
	}
	s.snapshot.Store(next)
}
