package drain

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/undo"
)

// Uncordon removes the caller's mark, and whichever of the cordon, taint and label
// belay added. A node with no mark is done, and unchanged, even if somebody else
// has cordoned it. A cordon under another key is [belay.ErrConflict], and a doomed
// node's is [ErrDoomed] too. If somebody has lifted belay's cordon and made their
// own, and the Node's managed fields show that, theirs stays.
func (m *Manager) Uncordon(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.step(ctx, "uncordon node", node, opts, func(ctx context.Context, j *nodeDrain) (belay.Progress, error) {
		return belay.Progress{Done: true}, j.uncordon(ctx, j.mayLift)
	})
}

func (j *nodeDrain) mayLift(node *corev1.Node, c *cordonMark) error {
	switch {
	case c.doomed && node.Spec.Unschedulable:
		return conflict(ErrDoomed)
	case c.doomed: // somebody has uncordoned it, so it has survived
	case !j.owns(c) && (c.key != digest(j.o.Key) || c.state() != belay.MarkAbandoned):
		return conflict(foreign(c))
	}
	return nil
}

// uncordon lifts the node's marked cordon, if allowed has no objection.
func (j *nodeDrain) uncordon(ctx context.Context, allowed func(*corev1.Node, *cordonMark) error) error {
	err := j.update(ctx, func(node *corev1.Node) (*edit, error) {
		c, err := readCordonMark(node)
		if err != nil {
			return nil, conflict(err)
		}
		if c == nil {
			j.writes.confirmed = j.writes.sent
			return nil, nil
		}
		if err := allowed(node, c); err != nil {
			return nil, err
		}
		return lift(c, nil), nil
	})
	if err == nil && j.writes.confirmed {
		j.op.Step(ctx, StepUncordon, "uncordoned")
	}
	return err
}

// lift returns the edit that takes a cordon back to prior, or with nil removes it.
func lift(c, prior *cordonMark) *edit {
	remove := slices.DeleteFunc(slices.Clone(c.added), func(p part) bool {
		return prior != nil && slices.Contains(prior.added, p)
	})
	return &edit{claim: prior, remove: remove}
}

// undoStep deals with the cordon of a drain that failed.
func (j *nodeDrain) undoStep() undo.Step {
	made := j.writes.confirmed
	step := undo.Step{Resource: j.cordonResource(), Remedy: liftCommand(j.name, j.writes.added), Do: undo.Once(j.takeBack)}
	switch {
	case j.o.Doomed:
		step.Remedy = describeCommand(j.name)
		step.Do = undo.Once(func(context.Context) error { return undo.Leave(belay.LeftKept, ErrDoomed) })
	case j.o.KeepOnFailure && made:
		step.Do = undo.Once(j.keep)
	}
	step.Explain = func(left *belay.Leftover) {
		if !made {
			left.State, left.Remedy = belay.LeftUnknown, describeCommand(j.name)
		}
	}
	return step
}

// keep makes the cordon last, if it is still this very attempt's.
func (j *nodeDrain) keep(ctx context.Context) error {
	err := j.update(ctx, func(node *corev1.Node) (*edit, error) {
		switch c, _ := readCordonMark(node); {
		case c == nil, c.attempt == j.attempt:
			return j.lasting(node)
		case c.mark().Held():
			return nil, j.verifyCordon()
		}
		return nil, undo.ErrNothing // a later attempt answers for it
	})
	switch {
	case j.gone, errors.Is(err, ErrReplaced):
		return undo.ErrNothing
	case errors.Is(err, ErrNotCordoned):
		return j.takeBack(ctx) // there is no cordon of ours to keep, but there may be a mark
	case err != nil:
		return err
	}
	return undo.Leave(belay.LeftKept, errors.New("KeepOnFailure is set"))
}

// takeBack lifts the cordon if it is still this very attempt's.
func (j *nodeDrain) takeBack(ctx context.Context) error {
	var fenced bool
	err := j.update(ctx, func(node *corev1.Node) (*edit, error) {
		c, _ := readCordonMark(node) // an unreadable mark is not ours
		ours := c != nil && c.attempt == j.attempt
		// Not seeing our patch does not prove that it won't arrive. Any write to
		// the version that it was conditional on does, so write a bare mark.
		fenced = !ours && node.ResourceVersion != "" && node.ResourceVersion == j.writes.base
		switch {
		case ours && j.writes.fence != nil && c.String() == j.writes.fence.String():
			return &edit{claim: j.writes.fenced}, nil
		case ours && c.doomed:
			return nil, undo.Leave(belay.LeftKept, ErrDoomed)
		case ours:
			return lift(c, j.writes.prior), nil
		case fenced:
			return j.fence(c), nil
		case c == nil && node.Spec.Unschedulable && j.writes.confirmed && !j.writes.lifting && slices.Contains(j.writes.added, partCordon):
			return nil, undo.Leave(belay.LeftUnknown, errors.New("our mark is gone, so the cordon may now be somebody else's"))
		}
		return nil, nil
	})
	switch {
	case j.gone, errors.Is(err, ErrReplaced):
		return undo.ErrNothing
	case err != nil:
		return err
	case fenced:
		j.writes.base = ""
		return j.takeBack(ctx)
	case !j.writes.lifting:
		return undo.ErrNothing
	}
	return nil
}

// fence returns an edit that changes only the mark, for takeBack to reverse.
func (j *nodeDrain) fence(found *cordonMark) *edit {
	bare := cordonMark{deadline: deadlineIn(j.o.UndoTimeout), since: j.since}
	if found != nil {
		bare = *found
	}
	bare.attempt = j.attempt
	j.writes.fence, j.writes.fenced = &bare, found
	return &edit{claim: &bare}
}
