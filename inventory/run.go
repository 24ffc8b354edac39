package inventory

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// debounce is how long a deleted Node waits for others to share its scan.
const debounce = 15 * time.Second

// RunOptions configures [Manager.Run].
type RunOptions struct {
	// Interval is about how long to wait between passes. Zero means 5 minutes.
	Interval time.Duration
	// Repair configures each pass. Its zero value makes them scans. Its OnEvent is
	// also told of trouble with the watch, perhaps at the same time.
	Repair RepairOptions
	// OnReport is given what each pass returns. The report is nil if the scan failed.
	OnReport func(*Report, error)
}

// Run calls [Manager.Repair] with [Options.Run] at once, at each interval and soon
// after any Node is deleted, until ctx ends. It then returns nil, once the pass under
// way has stopped, which can take 15 minutes if that is undoing a cycle. A deletion that
// it has watched since an instance's launch is evidence that the instance belonged to
// this cluster, so such an instance needs no grace and no matched sibling.
//
// A pass that a deletion starts shares the cap of the pass before it. Once the cap is
// reached, the next pass waits for a whole interval.
//
// It fails if it may not watch Nodes, or if its first scan fails in a way that is not
// [belay.Retryable]. Any other failure is reported, and tried again by the next pass.
//
// For controller-runtime, manager.RunnableFunc(m.Run) runs on the leader alone.
func (m *Manager) Run(ctx context.Context) (err error) {
	ctx, op := m.begin(ctx, "watch cluster", m.options.Run.Repair.OnEvent)
	defer op.End(ctx, &err)
	deleted := make(chan struct{}, 1)
	parts, ctx := errgroup.WithContext(ctx)
	if m.options.Kubernetes != nil {
		parts.Go(func() error { return m.watchNodes(ctx, op, deleted) })
	}
	parts.Go(func() error { return m.repeat(ctx, op, deleted) })
	return parts.Wait()
}

func (m *Manager) repeat(ctx context.Context, op *observe.Op, deleted <-chan struct{}) error {
	o := m.options.Run
	var repairs repairCap // shared until an interval passes, or a stream of deletions would lift the cap
	for first := true; ; first = false {
		report, err := m.repairWithin(ctx, o.Repair, &repairs)
		if o.OnReport != nil && (report != nil || ctx.Err() == nil) {
			o.OnReport(report, err)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case first && report == nil && !belay.Retryable(err):
			return err
		case err != nil:
			op.Warn(ctx, "the pass failed", err)
		}

		wake := deleted
		if repairs.spent() {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(poll.Jitter("scan", o.Interval)):
			repairs = repairCap{}
		case <-wake:
			if !poll.Sleep(ctx, debounce) {
				return nil
			}
		}
		select {
		case <-deleted: // the next pass sees it
		default:
		}
	}
}
