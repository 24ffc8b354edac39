package engine

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/belay/belay/asg"
)

// inOrder puts dead hosts first and the named host last. Between them it takes from each
// zone in turn: a lopsided group is rebalanced by AWS, which drains nothing.
func (s *Snapshot) inOrder(instances []asg.Instance, last string) []asg.Instance {
	seen, rank := map[string]int{}, map[string]int{}
	for _, i := range instances {
		switch host := s.Hosts.ByInstance[i.ID]; {
		case last != "" && host.Name == last:
			rank[i.ID] = len(instances)
		case host.Dead:
			rank[i.ID] = -1
		default:
			rank[i.ID] = seen[i.Zone]
			seen[i.Zone]++
		}
	}
	return slices.SortedStableFunc(slices.Values(instances), func(a, b asg.Instance) int { return cmp.Compare(rank[a.ID], rank[b.ID]) })
}

// inBatches cuts items into batches, of which the last item may have its own.
func inBatches[T any](items []T, size int, lastAlone bool) [][]T {
	if n := len(items) - 1; lastAlone && n > 0 {
		return append(inBatches(items[:n], size, false), items[n:])
	}
	return slices.Collect(slices.Chunk(items, size))
}

const claimed = "another operation has cordoned it"

// passOver returns why a chosen instance is skipped when its turn comes, or "".
func (s *Snapshot) passOver(m *Member) string {
	switch {
	case !s.inService(m):
		return "it left service by other means"
	case s.host(m).Claimed:
		return claimed
	}
	return ""
}

// overshoot returns by how much weights have taken a group over its desired size. That is
// less than its lightest instance, or AWS would terminate that one.
func overshoot(g asg.Group) int {
	over := max(g.Capacity()-g.Desired, 0)
	for _, i := range g.Instances {
		if counts(i) {
			over = min(over, unitsOf(i)-1)
		}
	}
	return over
}

// shrinkWithin is how long AWS gets to terminate what a group has above its desired size.
const shrinkWithin = 5 * time.Minute

// shrinking reports whether AWS is about to terminate an instance, as when it rebalances zones.
func shrinking(g asg.Group) bool { return lightest(g, nil) <= g.Capacity()-g.Desired }

// lightest returns the least weight that AWS could scale in by, the given members aside.
func lightest(g asg.Group, aside []*Member) int {
	least, spared := math.MaxInt, ids(aside)
	for _, i := range g.Instances {
		if counts(i) && !i.Protected && !slices.Contains(spared, i.ID) {
			least = min(least, unitsOf(i))
		}
	}
	return least
}
