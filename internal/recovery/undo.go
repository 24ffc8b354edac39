package recovery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/undo"
)

// AwaitReturn is the last step of an undo that has put hosts back in service. It changes
// nothing: it waits for the workloads, and names them if they stay unhealthy.
func (b Baseline) AwaitReturn(op *observe.Op, interval time.Duration, read func(context.Context) (Health, error), remedy func(belay.Resource) string) undo.Plan {
	if len(b) == 0 {
		return nil
	}
	var unhealthy Health
	return undo.Plan{{
		Resource: Resource(slices.Min(slices.Collect(maps.Keys(b)))), Quiet: true,
		Do: func(ctx context.Context) (belay.Progress, error) {
			health, err := read(ctx)
			if unhealthy = health.Unhealthy(); err != nil || len(unhealthy.Short) == 0 {
				return belay.Progress{}, cmp.Or(err, undo.ErrNothing)
			}
			op.Step(ctx, belay.StepWait, "waiting for workloads to recover: "+unhealthy.String())
			return belay.Progress{RetryAfter: poll.Jitter(op.String(), interval)}, nil
		},
		Explain: func(left *belay.Leftover) {
			if len(unhealthy.Short) > 0 {
				left.Resource, left.Reason = unhealthy.Short[0].Resource, fmt.Errorf("%w after the undo: %s", ErrFailed, unhealthy)
			}
			left.State, left.Remedy = belay.LeftUnknown, remedy(left.Resource)
		},
	}}
}
