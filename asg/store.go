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
	notes      notes
	tombstones []note[string] // of departed ids, oldest first
}

func (s *store) init() {
	s.notes = newNotes()
	s.snapshot.Store(newSnapshot(time.Time{}, nil, 0))
}

// disputed returns the ids that groups list though they were lately known to have left.
func (s *store) disputed(groups []Group) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range groups {
		for _, i := range g.Instances {
			if s.notes.hasDeparted(i) {
				ids = append(ids, i.ID)
			}
		}
	}
	return ids
}

// replace takes in a new listing, the ids that are known to have left, and the
// disputed ones that are known to be back.
func (s *store) replace(taken time.Time, groups []Group, departed, back []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken, s.listed = taken, groups
	s.notes.expire(taken)
	for _, id := range back {
		delete(s.notes.departed, id)
	}
	for at := range groups {
		g := &groups[at]
		g.Instances = slices.DeleteFunc(g.Instances, s.notes.hasDeparted)
		if n, ok := s.notes.desired[g.Name]; ok && n.value == g.Desired {
			delete(s.notes.desired, g.Name)
		}
		for _, i := range g.Instances {
			delete(s.notes.joined, i.ID)
			if n, ok := s.notes.protected[i.ID]; ok && n.value.Protected == i.Protected {
				delete(s.notes.protected, i.ID)
			}
			if n, ok := s.notes.leaving[i.ID]; ok && !n.value.terminating() && !i.Leaving() {
				delete(s.notes.leaving, i.ID) // a detach can be undone, and in doubt the instance counts
			}
			if i.terminating() {
				s.notes.leaving[i.ID] = newNote(i) // no stale listing may revive it
			}
		}
	}
	s.publish(departed)
}

// learn lets change write notes, and shows them at once. It returns any ids that
// are known to have left.
func (s *store) learn(change func(notes) (departed []string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notes.prune(s.snapshot.Load())
	departed := change(s.notes)
	if len(departed) > 0 {
		s.listed = slices.Clone(s.listed)
		for _, id := range departed {
			delete(s.notes.joined, id)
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
		s.notes.departed[id] = newNote(struct{}{})
	}
	for _, was := range s.snapshot.Load().index.entries {
		if was.leaving {
			departed = append(departed, was.id)
		}
	}
	for _, id := range departed {
		s.tombstones = append(s.tombstones, note[string]{id, time.Now().Add(tombstoneLasts)})
	}
	next := newSnapshot(s.taken, s.notes.over(s.listed), min(len(s.tombstones), maxTombstones))
	s.tombstones = slices.DeleteFunc(s.tombstones, func(t note[string]) bool {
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
