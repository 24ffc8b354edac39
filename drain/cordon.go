package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
)

// Cordon makes the node unschedulable and marks the cordon as the caller's, in
// two requests, or one if nothing needs to change. The cordon is held until
// [Manager.Uncordon], or lasts for [DrainOptions.ExpireAfter]. It does not look
// at the node's pods: a dry run of [Manager.Drain] does.
//
// A cordon that another belay operation still answers for is
// [belay.ErrConflict], unless the node is [DrainOptions.Doomed].
func (m *Manager) Cordon(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.step(ctx, "cordon node", node, opts, func(ctx context.Context, j *nodeDrain) (belay.Progress, error) {
		return belay.Progress{Done: true}, j.cordon(ctx, j.o.restingDeadline())
	})
}

var errNodeGone = errclass.New("the node was not found", false, belay.ErrNotFound)

func deadlineIn(d time.Duration) time.Time { return mark.Mark{}.Renew(d).Deadline }

// restingDeadline is the deadline of a cordon that outlasts its call. Zero holds it.
func (s settings) restingDeadline() time.Time {
	if s.ExpireAfter == 0 {
		return time.Time{}
	}
	return deadlineIn(s.ExpireAfter)
}

// cordon makes the cordon ours until deadline. It can be repeated after a lost reply.
func (j *nodeDrain) cordon(ctx context.Context, deadline time.Time) error {
	err := j.update(ctx, func(node *corev1.Node) (*edit, error) {
		old, err := j.available(node)
		if err != nil {
			return nil, err
		}
		return j.claim(node, old, deadline), nil
	})
	switch {
	case err != nil:
		return err
	case j.gone:
		return errNodeGone
	case j.writes.confirmed:
		j.op.Step(ctx, StepCordon, "cordoned")
	}
	return nil
}

// available returns the node's mark, which may be nil, if the job may replace it.
func (j *nodeDrain) available(node *corev1.Node) (*cordonMark, error) {
	old, err := readCordonMark(node)
	switch {
	case j.o.Doomed:
	case err != nil:
		return nil, conflict(err)
	case old == nil, j.owns(old), old.state() == belay.MarkAbandoned:
	case node.Spec.Unschedulable: // otherwise somebody has lifted that cordon, and its mark is void
		return nil, conflict(foreign(old))
	}
	return old, nil
}

// owns reports whether the job may work under c. Undo asks for more: the very attempt.
func (j *nodeDrain) owns(c *cordonMark) bool {
	switch {
	case c.attempt == j.attempt, c.doomed && j.o.Doomed:
		return true
	case j.o.Key == "":
		return c.key == "" && c.mark().Held() && !c.doomed
	}
	return c.key == digest(j.o.Key)
}

// claim returns the edit that turns old into our cordon, or nil if it already is.
func (j *nodeDrain) claim(node *corev1.Node, old *cordonMark, deadline time.Time) *edit {
	add := j.o.missing(node)
	next := &cordonMark{attempt: j.attempt, deadline: deadline, key: digest(j.o.Key), added: add, since: time.Now().Truncate(time.Second), doomed: j.o.Doomed}
	ours := old != nil && j.owns(old) && node.Spec.Unschedulable
	if old != nil {
		next.added = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.added, add))))
	}
	if ours {
		next.doomed = next.doomed || old.doomed
		if len(add) == 0 {
			next.since = old.since
		}
	}
	switch {
	case old != nil && old.attempt == j.attempt:
		j.writes.sent, j.writes.confirmed = true, true // whatever the reply to our patch said
	case ours && old.mark().Held():
		j.writes.prior = old
	default:
		j.writes.prior = nil
	}
	if next.doomed || (j.writes.prior != nil && j.o.ExpireAfter == 0) {
		next.deadline = time.Time{}
	}
	j.since, j.writes.added = next.since, next.added
	if ours && len(add) == 0 && old.serves(next) {
		return nil
	}
	return &edit{claim: next, add: add}
}

// serves reports whether c can stay in place of next. Another attempt's can only
// if it is held: otherwise that attempt may still fail, and lift it.
func (c *cordonMark) serves(next *cordonMark) bool {
	return c.doomed == next.doomed && c.deadline.Equal(next.deadline) && (c.attempt == next.attempt || c.mark().Held())
}

// missing returns the parts that the options ask for and the node lacks.
func (s settings) missing(node *corev1.Node) []part {
	var parts []part
	if !node.Spec.Unschedulable {
		parts = append(parts, partCordon)
	}
	if _, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]; s.ExcludeFromLoadBalancers && !labelled {
		parts = append(parts, partLabel)
	}
	if s.Taint && !slices.ContainsFunc(node.Spec.Taints, ourTaint) {
		parts = append(parts, partTaint)
	}
	return parts
}

// verifyCordon checks that the Node as last seen is gone, or still under our cordon.
func (j *nodeDrain) verifyCordon() error {
	if j.gone {
		return nil
	}
	c, err := readCordonMark(j.node)
	switch {
	case err != nil:
	case !j.node.Spec.Unschedulable:
		err = errors.New("it is schedulable")
	case c == nil:
		err = errors.New("its cordon has no mark")
	case !j.owns(c):
		err = foreign(c)
	case c.mark().Expired():
		err = fmt.Errorf("the cordon expired at %s", c.deadline.Format(time.RFC3339))
	default:
		j.since = c.since
		return nil
	}
	// A doomed node can always be cordoned again, so there another drain may succeed.
	return errclass.New(ErrNotCordoned.Error()+": "+err.Error(), j.o.Doomed, ErrNotCordoned, belay.ErrConflict, err)
}

// rest makes our cordon outlast the call.
func (j *nodeDrain) rest(ctx context.Context) error { return j.update(ctx, j.lasting) }

// lasting returns the edit that makes our cordon outlast the call, or nil if it already does.
func (j *nodeDrain) lasting(node *corev1.Node) (*edit, error) {
	if err := j.verifyCordon(); err != nil {
		return nil, err
	}
	deadline := j.o.restingDeadline()
	c, err := readCordonMark(node)
	if err != nil || c.doomed || c.deadline.Equal(deadline) {
		return nil, err
	}
	c.attempt, c.deadline = j.attempt, deadline
	return &edit{claim: c}, nil
}
