package cycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

// stage is one line of the runbook. It works out from the record and the view what
// is still to do, does what it can without waiting, and is done if nothing is left.
type stage func(context.Context) (belay.Progress, error)

// runbook returns the stages of one poll. Each poll starts from the top, so a
// replacement that is lost halfway through holds up the stages after its own.
func (j *job) runbook() []stage {
	switch {
	case j.Batch != nil:
		return []stage{
			j.markGroup,   // undo: unmarkGroup
			j.guardNodes,  // undo: unguard
			j.detach,      // undo: reattach
			j.addCapacity, // undo: giveBack, restoreMax
			j.awaitReplacements,
			j.retireOld, // undo: uncordon
			j.giveBackSurplus,
			j.endBatch,
		}
	case len(j.Todo) > 0 && !j.o.stopped():
		return []stage{j.markGroup, j.beginBatch}
	}
	return []stage{j.finish}
}

// advance polls once, and takes the cycle as far as it can go without waiting.
func (j *job) advance(ctx context.Context) (belay.Progress, error) {
	bounded, cancel := poll.WithTimeout(ctx, j.o.BatchTimeout)
	defer cancel()
	progress, err := j.pass(bounded)
	if j.closing == nil {
		// What was learnt is saved even after a cancellation, for whoever carries on.
		saving, cancel := poll.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		if saveErr := j.save(saving); saveErr != nil && (err == nil || belay.Retryable(err)) {
			err = saveErr
		}
	}
	if !j.ended && ctx.Err() == nil && time.Since(j.Since) > j.o.BatchTimeout && (err == nil || belay.Retryable(err)) {
		err = timedOut(j.o.BatchTimeout, j.awaited, err)
	}
	return progress, err
}

func (j *job) pass(ctx context.Context) (progress belay.Progress, err error) {
	if j.awaited = ""; j.closing != nil {
		return j.closing(ctx)
	}
	if err := j.readGroup(ctx); err != nil {
		return progress, err
	}
	if err := j.readNodes(ctx); err != nil {
		return progress, err
	}
	if err := j.save(ctx); err != nil { // so that undo knows of every Node that we touch
		return progress, err
	}
	for _, run := range j.runbook() {
		if progress, err = run(ctx); err != nil || !progress.Done {
			break
		}
	}
	return progress, err
}

// timedOut is final, since asking again would find the same deadline passed.
func timedOut(limit time.Duration, awaited string, last error) error {
	text := "timed out after " + limit.String()
	if awaited != "" {
		text += ", " + awaited
	}
	if last != nil {
		text += "; last error: " + last.Error()
	}
	return errclass.New(text, false, belay.ErrTimeout, last)
}

// beginBatch takes as many of the next nodes as the batch size and the group's maximum allow.
func (j *job) beginBatch(ctx context.Context) (belay.Progress, error) {
	if recent(j.Changed) && slices.ContainsFunc(j.Replaced, func(n Node) bool { return j.inGroup(&member{Node: n}) }) {
		return j.wait(ctx, "AWS to show the last batch")
	}
	if err := j.listNodes(ctx); err != nil {
		return next(err)
	}
	b := &batch{Began: time.Now(), Desired: j.group.Desired}
	for len(b.Old) < min(j.BatchSize, len(j.Todo)) {
		m := j.oldMember(j.Todo[len(b.Old)])
		if !j.inService(m) {
			j.Todo = slices.Delete(j.Todo, len(b.Old), len(b.Old)+1)
			j.skip(ctx, m.Node, "it left service by other means")
			continue
		}
		if !j.RaiseMax && b.Desired+units(b.Old)+m.Units > j.group.Max {
			if len(b.Old) == 0 {
				return next(errclass.Conflict("%s", j.full(m.Units)))
			}
			break
		}
		b.Old = append(b.Old, m)
	}
	if _, err := j.dryRunDrains(ctx, b.Old); err != nil || len(b.Old) == 0 {
		return j.again(err)
	}

	for _, i := range j.group.Instances {
		b.Before = append(b.Before, i.ID)
	}
	if !j.Detach {
		b.Wanted = units(b.Old)
	}
	j.Batch, j.Todo, j.Since = b, j.Todo[len(b.Old):], time.Now()
	j.emit(ctx, belay.Event{Step: StepBatch, Message: fmt.Sprint("replacing ", b.current())})
	return j.again(nil)
}

// endBatch takes our marks off every Node that stays.
func (j *job) endBatch(ctx context.Context) (belay.Progress, error) {
	err := each(j.Batch.members(), func(_ int, m *member) error {
		if m.Name == "" || m.retired() {
			return nil
		}
		node, err := j.m.node(ctx, m)
		if j.cordoned(node) {
			if err := j.uncordon(ctx, m); err != nil {
				return err
			}
			node, err = j.m.node(ctx, m)
		}
		if err != nil {
			return err
		}
		return j.unguard(ctx, node)
	})
	if err == nil {
		j.Batch, j.Since = nil, time.Now()
	}
	return j.again(err)
}
