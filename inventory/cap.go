package inventory

import (
	"errors"
	"slices"

	"github.com/belay/belay"
)

// repairCap counts repairs against the cap. Several passes may share one.
type repairCap struct {
	limit int // as the latest pass found it, and zero before the first
	used  int
}

func (b *repairCap) spent() bool { return b.used > 0 && b.used >= b.limit }

// changed reports whether a repair that failed has changed something, or may have.
//
// At every try, a cycle's error also names what the dead cycle left, and the maximum
// that the try raised to make room for an attach and then put back. Neither counts.
func changed(err error) bool {
	var failed *belay.Error
	if !errors.As(err, &failed) {
		return false
	}
	return slices.ContainsFunc(failed.Undone, func(r belay.Resource) bool { return r.Kind != belay.KindMaxSize }) ||
		slices.ContainsFunc(failed.Left, func(l belay.Leftover) bool {
			switch l.Resource.Kind {
			case belay.KindCapacity: // the dead cycle's, which was not touched
				return false
			case belay.KindNodegroup: // named only once its delete was sent
				return true
			default:
				return l.State == belay.LeftGoing || l.State == belay.LeftUnknown
			}
		})
}
