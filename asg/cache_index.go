package asg

import (
	"hash/maphash"
	"math/bits"
)

// index finds a place by instance id. It stands in for a map, whose probes miss the
// processor's cache at these sizes: its table takes 4 bytes a slot, and most misses
// end there. With Go's map a hit takes half as long again.
// It holds a fixed number of ids, up to 16 million.
type index struct {
	seed    maphash.Seed
	slots   []uint32 // a byte of the hash above a position in entries, counted from 1; or 0
	entries []entry
}

type entry struct {
	id string
	place
}

const positionMask = 1<<24 - 1

func newIndex(capacity int) index {
	return index{
		seed:    maphash.MakeSeed(),
		slots:   make([]uint32, 2<<bits.Len(uint(capacity))), // always more than half empty
		entries: make([]entry, 0, capacity),
	}
}

// probe returns id's entry or, if it has none, the empty slot for it and the hash's byte.
func (x *index) probe(id string) (found *entry, empty *uint32, tag uint32) {
	hash := maphash.String(x.seed, id)
	tag = uint32(hash>>32) &^ positionMask
	for mask := uint64(len(x.slots) - 1); ; hash++ {
		slot := &x.slots[hash&mask]
		if *slot == 0 {
			return nil, slot, tag
		}
		if *slot&^positionMask == tag {
			if e := &x.entries[*slot&positionMask-1]; e.id == id {
				return e, nil, tag
			}
		}
	}
}

func (x *index) get(id string) (place, bool) {
	if e, _, _ := x.probe(id); e != nil {
		return e.place, true
	}
	return place{}, false
}

func (x *index) set(id string, p place) {
	e, empty, tag := x.probe(id)
	if e != nil {
		e.place = p
		return
	}
	x.entries = append(x.entries, entry{id, p})
	*empty = tag | uint32(len(x.entries))
}
