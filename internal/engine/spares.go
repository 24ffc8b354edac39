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
func (s *Snapshot) joining(m *Member) bool {
	return m.Name == "" && s.inService(m) && s.at.Sub(m.At) < joinGrace
}

// spares returns replacements worth at most owed, the least useful first. It leaves
// enough serving to stand in for the old members that are not back in service.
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
	slices.SortStableFunc(candidates, func(a, b *Member) int { return cmp.Compare(usefulness(a), usefulness(b)) })
	for _, m := range candidates {
		switch {
		case m.Units > owed, s.serving(m) && m.Units > slack:
			continue
		case m.Name == "" && s.Hosts.Unidentified.After(b.Began.Add(-mark.Skew)): // that host may be this instance's
			continue
		case s.serving(m):
			slack -= m.Units
		}
		spares, owed = append(spares, m), owed-m.Units
	}
	return spares
}
