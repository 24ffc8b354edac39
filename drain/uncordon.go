package drain

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/undo"
)

// Uncordon removes the caller's mark, and whichever of the cordon, taint and label
// belay added, or gives back the advice that the cordon took over. A node with no
// mark, or only another's advice, is done, and unchanged. Any other cordon under
// another key is [ErrClaimed], and a doomed node's is [ErrDoomed] too. A cordon or a
// label stays if the Node's managed fields show that somebody else has set it too, or since.
func (m *Manager) Uncordon(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.cordonStep(ctx, "uncordon node", node, opts, func(ctx context.Context, c *cordoner) error {
		return c.uncordon(ctx, c.liftOwn)
	})
}

// liftOwn returns the edit that removes what belongs to the caller's key.
func (c *cordoner) liftOwn(node *corev1.Node, m *cordonMark) (*edit, error) {
	key := digest(c.options.Key)
	withdrawn := m.advice != nil && m.advice.key == key
	if withdrawn {
		m.advice = nil
	}
	switch {
	case m.doomed() && node.Spec.Unschedulable:
		return nil, conflict(foreign(m))
	case m.doomed(): // somebody has uncordoned it, so it has survived
	case c.owns(m), m.key == key && m.state() == belay.MarkAbandoned:
	case withdrawn:
		return &edit{mark: m}, nil
	case m.rank == RankAdvice && !c.options.Advice: // as an earlier call may have given it back
		return nil, nil
	default:
		return nil, conflict(foreign(m))
	}
	return lift(node, m, nil), nil
}

// Recover lifts the cordon of an operation that died, as its own undo would have, or
// advice that has expired. It also removes the label, taint and held mark from a node
// that somebody has uncordoned. It reads the Node afresh, and fails with
// [belay.ErrConflict] unless [Mark.Recoverable] holds. A Node with no mark is done, and
// unchanged. It retries for up to UndoTimeout.
func (m *Manager) Recover(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.cordonStep(ctx, "recover node", node, opts, func(ctx context.Context, c *cordoner) error {
		ctx, cancel := poll.WithTimeout(ctx, c.options.UndoTimeout)
		defer cancel()
		return poll.Retry(ctx, c.op, func(ctx context.Context) error { return c.uncordon(ctx, c.liftRecoverable) })
	})
}

func (c *cordoner) liftRecoverable(node *corev1.Node, m *cordonMark) (*edit, error) {
	switch {
	case ReadMark(node).Recoverable():
		return lift(node, m, nil), nil
	case m.rank == RankAdvice && c.patched == request.MaybeApplied: // our last try gave it back
		return nil, nil
	}
	return nil, conflict(fmt.Errorf("its cordon is %s, not abandoned", m.state()))
}

// uncordon applies plan's edit to the node's mark, if it has one.
func (c *cordoner) uncordon(ctx context.Context, plan func(*corev1.Node, *cordonMark) (*edit, error)) error {
	err := c.update(ctx, func(node *corev1.Node) (e *edit, err error) {
		m, err := readCordonMark(node)
		if err != nil {
			return nil, conflict(err)
		}
		if m != nil {
			e, err = plan(node, m)
		}
		if e == nil && err == nil && c.patched == request.MaybeApplied { // only its reply was lost
			c.patched = request.Applied
		}
		return e, err
	})
	if err == nil && c.patched == request.Applied {
		c.op.Step(ctx, StepUncordon, "uncordoned")
	}
	return err
}

// lift returns the edit that takes a cordon back to prior or, with nil, to the advice
// that it took over. If there is none that still stands, it removes the cordon.
func lift(node *corev1.Node, m, prior *cordonMark) *edit {
	if prior == nil && m.advice != nil && !m.advice.mark().Expired() && node.Spec.Unschedulable {
		prior = m.advice
	}
	if prior == nil {
		return &edit{remove: m.added}
	}
	return &edit{mark: prior, remove: m.added &^ prior.added}
}

// undoStep deals with the cordon of a drain that failed.
func (c *cordoner) undoStep() undo.Step {
	made := c.patched == request.Applied
	c.node.fresh = false
	step := undo.Step{Resource: c.node.resource(belay.KindCordon), Remedy: liftCommand(c.node.Name, c.added), Do: undo.Once(c.takeBack)}
	switch {
	case c.options.Doomed:
		step.Remedy = describeCommand(c.node.Name)
		step.Do = undo.Once(func(context.Context) error { return undo.Leave(belay.LeftKept, ErrDoomed) })
	case c.options.KeepOnFailure && made:
		step.Do = undo.Once(c.keep)
	}
	step.Explain = func(left *belay.Leftover) {
		if !made {
			left.State, left.Remedy = belay.LeftUnknown, describeCommand(c.node.Name)
		}
	}
	return step
}

// keep makes the cordon last, if it is still this very attempt's.
func (c *cordoner) keep(ctx context.Context) error {
	err := c.update(ctx, func(node *corev1.Node) (*edit, error) {
		switch m, _ := readCordonMark(node); {
		case m == nil, m.attempt == c.attempt:
			return c.outlast(node)
		case m.mark().Held():
			return nil, c.verify()
		}
		return nil, undo.ErrNothing // a later attempt answers for it
	})
	switch {
	case c.node.gone, errors.Is(err, ErrReplaced):
		return undo.ErrNothing
	case errors.Is(err, ErrNotCordoned):
		return c.takeBack(ctx) // there is no cordon of ours to keep, but there may be a mark
	case err != nil:
		return err
	}
	return undo.Leave(belay.LeftKept, errors.New("KeepOnFailure is set"))
}

// takeBack lifts the cordon if it is still this very attempt's.
func (c *cordoner) takeBack(ctx context.Context) error {
	var fenced bool
	err := c.update(ctx, func(node *corev1.Node) (*edit, error) {
		m, _ := readCordonMark(node) // an unreadable mark is not ours
		ours := m != nil && m.attempt == c.attempt
		// Not seeing our patch does not prove that it won't arrive. Any write to
		// the version that it was conditional on does, so write a bare mark.
		fenced = !ours && node.ResourceVersion != "" && node.ResourceVersion == c.base
		switch {
		case ours && c.fence != nil && m.String() == c.fence.String():
			return &edit{mark: c.fenced}, nil
		case ours && m.doomed():
			return nil, undo.Leave(belay.LeftKept, ErrDoomed)
		case ours:
			return lift(node, m, c.prior), nil
		case fenced:
			return c.fenceOff(m), nil
		case m == nil && node.Spec.Unschedulable && c.patched == request.Applied && !c.lifting && c.added.has(partCordon):
			return nil, undo.Leave(belay.LeftUnknown, errors.New("our mark is gone, so the cordon may now be somebody else's"))
		}
		return nil, nil
	})
	switch {
	case c.node.gone, errors.Is(err, ErrReplaced):
		return undo.ErrNothing
	case err != nil:
		return err
	case fenced:
		c.base = ""
		return c.takeBack(ctx)
	case !c.lifting:
		return undo.ErrNothing
	}
	return nil
}

// fenceOff returns an edit that changes only the mark, for takeBack to reverse.
func (c *cordoner) fenceOff(found *cordonMark) *edit {
	bare := cordonMark{deadline: deadlineIn(c.options.UndoTimeout), since: c.since, rank: RankRemoval}
	if found != nil {
		bare = *found
	}
	bare.attempt = c.attempt
	c.fence, c.fenced = &bare, found
	return &edit{mark: &bare}
}
