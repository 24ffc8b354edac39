package cycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/undo"
)

// round is a part of an undo. Its steps are listed, in the order in which they run,
// only when the round before has ended, since that one may find new instances.
type round struct {
	steps func(left []belay.Leftover) []undo.Step
	// twelfths is its share of UndoTimeout.
	twelfths time.Duration
}

func (j *job) rounds() []round {
	return []round{{j.restoreOld, 8}, {j.releaseRest, 3}, {j.closeRecord, 1}}
}

// undo takes the current batch back, and returns cause with what was undone and left.
func (j *job) undo(ctx context.Context, cause error) error {
	j.Phase, j.Since = phaseUndoing, time.Now()
	failed := j.failure(ctx, cause)
	for _, r := range j.rounds() {
		j.take(ctx, r.steps(failed.Left), j.o.UndoTimeout/12*r.twelfths, failed)
	}
	if len(failed.Undone)+len(failed.Left)+len(j.Replaced) == 0 {
		return cause
	}
	return failed
}

// failure begins an undo's error, with what no step can take back.
func (j *job) failure(ctx context.Context, cause error) *belay.Error {
	failed := &belay.Error{Op: j.op.String(), Cause: cause, Left: slices.Concat(j.strays, j.surplus())}
	for _, left := range failed.Left {
		j.op.Left(observe.Undoing(ctx), left)
	}
	return failed
}

// tryUndo is undo without the waiting: it gives each step one try, and stops at
// the first that needs another, for as long as its round's time lasts.
func (j *job) tryUndo(ctx context.Context, cause error) (belay.Progress, error) {
	failed := j.failure(ctx, cause)
	var limit time.Duration
	for _, r := range j.rounds() {
		limit += j.o.UndoTimeout / 12 * r.twelfths
		steps := r.steps(failed.Left)
		for i, step := range steps {
			progress, err := step.Do(observe.Undoing(ctx))
			switch unsettled := belay.Retryable(err) || (err == nil && !progress.Done); {
			case step.Resource.Kind == belay.KindLease && len(failed.Left) > 0:
				// The record may be gone now, so no later call could name what is left.
				err = errclass.Final(err)
			case ctx.Err() != nil, unsettled && time.Since(j.Since) < limit:
				return belay.Progress{RetryAfter: progress.RetryAfter}, errors.Join(retryable(err), j.save(ctx))
			case unsettled:
				err = timedOut(limit, j.awaited, err)
			}
			steps[i].Do = undo.Once(func(context.Context) error { return err })
		}
		j.take(ctx, steps, j.o.UndoTimeout, failed)
	}
	return next(failed)
}

func retryable(err error) error {
	if belay.Retryable(err) {
		return err
	}
	return nil
}

// take runs steps in order, and adds what came of them to failed.
func (j *job) take(ctx context.Context, steps []undo.Step, timeout time.Duration, failed *belay.Error) {
	undo.Plan(steps).Run(ctx, j.op, timeout, failed)
	j.undone = failed.Undone
}

// restoreOld puts the old nodes back in service, and then gives back what was added for them.
func (j *job) restoreOld([]belay.Leftover) (steps []undo.Step) {
	if j.Batch == nil {
		return nil
	}
	// Attaches come first, since without the cluster they have only until the Lease
	// lapses. Every one is requested before any is waited for.
	tagged := filter(j.Batch.Old, func(m *member) bool { return m.Tagged })
	for _, m := range tagged {
		steps = append(steps, j.attachStep(m))
	}
	for _, m := range j.Batch.Old {
		steps = append(steps, j.cordonStep(m))
	}
	for _, m := range tagged {
		steps = append(steps, j.attachedStep(m))
	}
	return append(steps, j.capacityStep())
}

// releaseRest lets go of the replacements that stay, every guard and the maximum.
func (j *job) releaseRest([]belay.Leftover) (steps []undo.Step) {
	for _, m := range j.Batch.members() {
		if slices.Contains(j.Batch.New, m) && (m.Name != "" || m.terminating()) {
			steps = append(steps, j.cordonStep(m))
		}
		if m.Name != "" && !m.retired() {
			steps = append(steps, j.guardStep(m))
		}
	}
	if j.Max != nil {
		steps = append(steps, j.maxStep())
	}
	return steps
}

// closeRecord removes the group's mark and the record, unless a later undo may yet
// put something right. Either way it frees the Lease.
func (j *job) closeRecord(left []belay.Leftover) []undo.Step {
	unfinished := slices.ContainsFunc(left, func(l belay.Leftover) bool {
		// Capacity that is not proven ours never will be.
		return l.State != belay.LeftKept && (l.State != belay.LeftUnknown || l.Resource.Kind != belay.KindCapacity)
	})
	return []undo.Step{j.markStep(unfinished), j.leaseStep()}
}
