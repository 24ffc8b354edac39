package inventory

import (
	"context"
	"errors"

	"github.com/belay/belay"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/nodegroup"
)

// repair makes the change for one finding, and reports whether it was still needed.
// A mark's recovery reads its resource afresh by itself.
func (p *pass) repair(ctx context.Context, f Finding) (bool, error) {
	var undone []belay.Resource
	switch f.Kind {
	case KindInstanceWithoutNode:
		return p.terminate(ctx, f)
	case KindNodeWithoutInstance:
		return p.deleteNode(ctx, f)
	case KindAbandonedCycle:
		report, err := p.cycles.Recover(ctx, p.first.cycleOf[f.Resource], func(o *cycle.CycleOptions) { o.OnEvent = p.op.Forward })
		if err != nil {
			return false, err
		}
		undone = report.Undone
	case KindAbandonedCordon:
		status, err := p.drains.Recover(ctx, f.Resource.ID, func(o *drain.DrainOptions) { o.OnEvent = p.op.Forward })
		if errors.Is(err, belay.ErrNotFound) {
			return false, nil // as when undoing a cycle has just removed the Node
		}
		if err != nil || !status.Changed {
			return false, err
		}
		undone = append(undone, f.Resource)
	case KindAbandonedNodegroup:
		recovery, err := p.nodegroups.Recover(ctx, f.Resource.Scope, f.Resource.ID, func(o *nodegroup.DeleteOptions) { o.OnEvent = p.op.Forward })
		if err != nil || !recovery.Deleted {
			return false, err
		}
		undone = append(undone, f.Resource)
	default:
	}
	p.undone = append(p.undone, undone...)
	return len(undone) > 0, nil
}
