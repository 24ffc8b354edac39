package cycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/mark"
)

// joinGrace is how long after its launch an instance with no Node is expected to get one.
const joinGrace = 2 * time.Minute

// Reasons to keep capacity that we added.
var (
	errUnproven = errors.New("the higher size is not proven ours")
	errNoSpare  = errors.New("no replacement can be spared")
)

// giveBack lowers the desired size by what we added and no old node has used up.
// It does so only by terminating drained replacements: lowering the number itself
// would let AWS choose what to terminate.
func (j *job) giveBack(ctx context.Context) (belay.Progress, error) {
	b := j.Batch
	if progress, err := j.deleteNodes(ctx, b.New); err != nil || !progress.Done {
		return progress, err
	}
	switch {
	case b.Raising != 0:
		return j.wait(ctx, "AWS to show whether the desired size is %d", b.Raising)
	case b.Added <= 0:
		return next(nil)
	case b.Unproven:
		return next(errUnproven)
	}
	if err := j.listNodes(ctx); err != nil {
		return next(err)
	}

	// Whoever has lowered the size meanwhile may have been taking our share back.
	owed := min(b.Added, j.group.Desired-max(b.Desired, j.group.Min))
	switch spares := j.spares(owed); {
	case slices.ContainsFunc(spares, j.joining):
		return j.wait(ctx, "a replacement to join, so that it can be drained")
	case len(spares) > 0:
		return j.retire(ctx, spares)
	case recent(j.Changed):
		return j.wait(ctx, "AWS to show the capacity that was added")
	case owed <= 0:
		b.Added = 0
		return next(nil)
	case j.group.Unlaunched() > 0:
		return next(fmt.Errorf("%w: %d of the desired size never launched, and lowering it could terminate a busy node", errNoSpare, j.group.Unlaunched()))
	}
	return next(errNoSpare)
}

// joining reports whether the member's Node may appear, and take pods, at any moment.
func (j *job) joining(m *member) bool {
	return m.Name == "" && j.inService(m) && time.Since(m.At) < joinGrace
}

// spares returns replacements worth at most owed, the least useful first. It leaves
// enough serving to stand in for the old nodes that are not back in service.
func (j *job) spares(owed int) (spares []*member) {
	b := j.Batch
	slack := units(filter(b.New, j.serving)) - units(filter(b.Old, func(m *member) bool {
		node := j.nodes[m.InstanceID]
		return m.retired() || (m.alive() && (m.terminating() || j.cordoned(node) || drain.ReadMark(node).Doomed))
	}))
	usefulness := func(m *member) int {
		switch {
		case j.cordoned(j.nodes[m.InstanceID]):
			return 0
		case !j.serving(m):
			return 1
		}
		return 2
	}
	candidates := filter(b.New, j.counted)
	slices.Reverse(candidates) // the newest has had the least time to take pods
	slices.SortStableFunc(candidates, func(a, b *member) int { return cmp.Compare(usefulness(a), usefulness(b)) })
	for _, m := range candidates {
		switch {
		case m.Units > owed, j.serving(m) && m.Units > slack:
			continue
		case m.Name == "" && j.unidentified.After(b.Began.Add(-mark.Skew)): // that Node may be this instance's
			continue
		case j.serving(m):
			slack -= m.Units
		}
		spares, owed = append(spares, m), owed-m.Units
	}
	return spares
}

// giveBackSurplus gives back what was added for old nodes that were lost before their turn.
func (j *job) giveBackSurplus(ctx context.Context) (belay.Progress, error) {
	progress, err := j.giveBack(ctx)
	if errors.Is(err, errUnproven) || errors.Is(err, errNoSpare) || errors.Is(err, drain.ErrRefused) {
		j.op.Warn(ctx, fmt.Sprintf("the desired size stays %d higher", j.Batch.Added), err)
		j.Surplus, j.Batch.Added = j.Surplus+j.Batch.Added, 0
		return next(nil)
	}
	return progress, err
}

// surplus names the capacity that finished batches have left, if any.
func (j *job) surplus() []belay.Leftover {
	if j.Surplus == 0 {
		return nil
	}
	return []belay.Leftover{{
		Resource: j.resource(belay.KindCapacity), State: belay.LeftKept, Remedy: showCommand(j.name),
		Reason: fmt.Errorf("finished batches left the desired size %d higher", j.Surplus),
	}}
}
