package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/belay/belay/internal/mark"
)

// joinGrace is how long after its launch an instance with no host is expected to get one.
const joinGrace = 2 * time.Minute

// joining reports whether the member's host may appear, and take work, at any moment.
// Before an undo nobody may have been polling, so the host may also have come and been
// deleted. Its work gets the same time to go, as far as the undo can spare that.
func (c *call) joining(s *Snapshot, m *Member) bool {
	return m.Name == "" && s.inService(m) && (s.at.Sub(m.At) < joinGrace || s.at.Sub(c.Since) < min(joinGrace, c.UndoTimeout/6))
}

// unidentified reports whether a host that names no instance may be the member's.
func (b *Batch) unidentified(s *Snapshot, m *Member) bool {
	return m.Name == "" && s.Hosts.Unidentified.After(b.Began.Add(-mark.Skew))
}

// spares returns replacements worth at most owed, the least useful first, and then those of the
// fullest zones. It leaves enough serving to stand in for the old members that are not back in service.
func (b *Batch) spares(s *Snapshot, owed int) (spares []*Member) {
	slack := units(filter(b.New, s.serving)) - units(filter(b.Old, func(m *Member) bool {
		return m.retired() || (m.alive() && (m.terminating() || s.host(m).Cordoned || s.host(m).Doomed))
	}))
	usefulness := func(m *Member) int {
		switch {
		case s.host(m).Cordoned:
			return 0
		case !s.serving(m):
			return 1
		}
		return 2
	}
	candidates := filter(b.New, s.counted)
	slices.Reverse(candidates) // the newest has had the least time to take work
	for zones := s.zoneCounts(); len(candidates) > 0; {
		m := slices.MinFunc(candidates, func(a, b *Member) int {
			return cmp.Or(cmp.Compare(usefulness(a), usefulness(b)), cmp.Compare(zones[s.zoneOf(b)], zones[s.zoneOf(a)]))
		})
		candidates = filter(candidates, func(other *Member) bool { return other != m })
		switch {
		case m.Units > owed, s.serving(m) && m.Units > slack:
			continue
		case b.unidentified(s, m):
			continue
		case s.serving(m):
			slack -= m.Units
		}
		spares, owed = append(spares, m), owed-m.Units
		zones[s.zoneOf(m)]--
	}
	return spares
}
