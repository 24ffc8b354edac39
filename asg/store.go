package asg

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// noteLasts is how long what we know first-hand outranks a listing, which can
	// be stale even if it was made later.
	noteLasts = 3 * time.Minute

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

type note[T any] struct {
	value T
	until time.Time
}

func newNote[T any](value T) note[T] { return note[T]{value, time.Now().Add(noteLasts)} }

func (n note[T]) expired() bool { return !time.Now().Before(n.until) }

// notes are laid over the listing.
type notes struct {
	// leaving instances are shown so wherever they are listed as present.
	leaving map[string]note[Instance]
	// joined instances are added to their groups until a listing has them.
	joined map[string]note[Instance]
	// protected instances have the protection given here until a listing agrees.
	protected map[string]note[Instance]
	// desired sizes, by group, stand until a listing agrees.
	desired map[string]note[int]
}

func (s *store) init() {
	s.notes = notes{map[string]note[Instance]{}, map[string]note[Instance]{}, map[string]note[Instance]{}, map[string]note[int]{}}
	s.snapshot.Store(newSnapshot(time.Time{}, nil, 0))
}

// replace takes in a new listing, and the ids that are known to have left.
func (s *store) replace(taken time.Time, groups []Group, departed []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken, s.listed = taken, groups
	for _, g := range groups {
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
		return listed || t.expired()
	})
	if extra := len(s.tombstones) - maxTombstones; extra > 0 {
		s.tombstones = slices.Clone(s.tombstones[extra:])
	}
	for _, t := range s.tombstones {
		next.index.set(t.value, place{departed: true})
	}
	s.snapshot.Store(next)
}

// over returns the listing with the notes laid over it, and drops those that have expired.
func (n notes) over(listed []Group) []Group {
	maps.DeleteFunc(n.leaving, func(_ string, n note[Instance]) bool { return n.expired() })
	maps.DeleteFunc(n.joined, func(_ string, n note[Instance]) bool { return n.expired() })
	maps.DeleteFunc(n.protected, func(_ string, n note[Instance]) bool { return n.expired() })
	maps.DeleteFunc(n.desired, func(_ string, n note[int]) bool { return n.expired() })

	groups := slices.Clone(listed)
	copied := map[int]bool{}
	edit := func(name string) *Group {
		g, ok := findGroup(groups, name)
		if !ok {
			return &Group{} // no longer watched, so the note changes nothing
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
