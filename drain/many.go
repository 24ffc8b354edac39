package drain

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
)

// DrainAll drains several nodes. It cordons them all first, so that no pod moves
// onto a node that is about to be drained, and then drains
// [DrainOptions.Parallel] at a time, in the order given. Each node succeeds or is
// undone by itself, as in [Manager.Drain].
//
// It returns a result for each distinct name, and their errors joined. Bad input
// returns no results, and changes nothing. Filter and WaitFor are called from
// several goroutines at once.
func (m *Manager) DrainAll(ctx context.Context, nodes []string, opts ...func(*DrainOptions)) (_ []Result, err error) {
	o := check.Options(opts)
	ctx, op := m.observer.Begin(ctx, "drain nodes", belay.Resource{Kind: belay.KindNode}, o.OnEvent)
	defer op.End(ctx, &err)
	s, err := newSettings(o)
	if err != nil {
		return nil, err
	}
	if s.UID != "" || s.ProviderID != "" {
		return nil, errclass.Invalid("options", "UID and ProviderID name one node, and DrainAll takes several")
	}
	o.OnEvent = op.Forward
	turns, err := m.turns(ctx, nodes, o)
	if err != nil {
		return nil, err
	}

	// One node's turn may end just before the next begins: keep the watch on budgets between them.
	defer m.budgets.retain()()
	b := batch{s, turns, sync.OnceValue(func() time.Time { return time.Now().Add(s.UndoTimeout) })}
	b.cordon(ctx)
	b.drain()

	var results []Result
	var errs []error
	for _, t := range turns {
		t.op.End(t.ctx, &t.err)
		results, errs = append(results, Result{t.report(), t.err}), append(errs, t.err)
	}
	return results, errors.Join(errs...)
}

// turn is one node of a batch.
type turn struct {
	*job
	ctx context.Context
	err error
}

func (m *Manager) turns(ctx context.Context, nodes []string, o DrainOptions) ([]*turn, error) {
	var turns []*turn
	seen := map[string]bool{}
	for _, node := range nodes {
		if seen[check.Name(node)] {
			continue
		}
		seen[check.Name(node)] = true
		ctx, j, err := m.begin(ctx, "drain node", node, o)
		if err != nil {
			return nil, err
		}
		turns = append(turns, &turn{job: j, ctx: ctx})
	}
	return turns, nil
}

type batch struct {
	settings
	turns []*turn
	// undoBy says when all undoing should be over, once the whole call has ended.
	undoBy func() time.Time
}

// cordon prepares every node, within one Timeout.
func (b batch) cordon(ctx context.Context) {
	// The last node's mark must outlast this phase and every round of turns.
	rounds := time.Duration((len(b.turns)-1)/b.Parallel + 2)
	lasts := min(b.Timeout, longest/rounds) * rounds
	if !b.Deadline.IsZero() {
		lasts = min(lasts, time.Until(b.Deadline))
	}
	bounded, cancel := b.bound(ctx)
	defer cancel()
	b.each(func(t *turn) { b.conclude(bounded, t, t.prepare(bounded, lasts)) })
}

// drain gives each cordoned node its turn.
func (b batch) drain() {
	b.each(func(t *turn) {
		ctx, cancel := b.bound(t.ctx)
		defer cancel()
		var err error
		if !b.DryRun { // the node may have waited for long
			err = t.recheck(ctx)
		}
		if err == nil {
			err = t.finish(ctx)
		}
		b.conclude(ctx, t, err)
	})
}

// each runs a phase on the nodes that have not failed.
func (b batch) each(phase func(*turn)) {
	var group errgroup.Group
	group.SetLimit(b.Parallel)
	for _, t := range b.turns {
		if t.err == nil {
			group.Go(func() error { phase(t); return nil })
		}
	}
	_ = group.Wait() // each error is in its turn
}

// conclude undoes a node whose phase, run under ctx, has failed.
func (b batch) conclude(ctx context.Context, t *turn, cause error) {
	timeout := b.UndoTimeout
	if t.ctx.Err() != nil {
		// All the nodes are now undone in a row. In an outage, a whole timeout for each would add up to hours.
		timeout = max(time.Until(b.undoBy()), timeout/20)
	}
	t.err = t.conclude(ctx, timeout, cause)
}
