package drain

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
)

// DrainAll drains several nodes. It cordons them all first, so that no pod moves
// onto a node that is about to be drained, and then drains
// [DrainOptions.Parallel] at a time, in the order given. Each node succeeds or is
// undone by itself, as in [Manager.Drain].
//
// A node whose cordon has to be retried holds up the others for 10 seconds, and
// gets its turn once it is cordoned. Under a Deadline, a node starts out of turn
// when one of its pods has only its grace period left.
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
	b.run(ctx)

	var results []Result
	var errs []error
	for _, t := range turns {
		t.op.End(t.ctx, &t.err)
		results, errs = append(results, Result{t.report(), t.err}), append(errs, t.err)
	}
	return results, errors.Join(errs...)
}

func (m *Manager) turns(ctx context.Context, nodes []string, o DrainOptions) ([]*turn, error) {
	for _, node := range nodes {
		if err := m.validate(check.Name(node)); err != nil {
			return nil, err
		}
	}
	var turns []*turn
	seen := map[string]bool{}
	for _, node := range nodes {
		if seen[check.Name(node)] {
			continue
		}
		seen[check.Name(node)] = true
		ctx, j, _ := m.begin(ctx, "drain node", node, o) // its name and options have been checked
		turns = append(turns, &turn{nodeDrain: j, ctx: ctx})
	}
	return turns, nil
}
