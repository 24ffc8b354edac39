package nodegroup

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/undo"
)

var (
	errWasActive = errors.New("it has been ACTIVE, so it is never rolled back")
	errTakenOver = errors.New("its mark is no longer this call's")
	errExpired   = errors.New("the time to roll back has passed")
)

// rollback is the deletion of a failed create's group, and the checks before it.
type rollback struct {
	*creation
	deletion    *deletion
	failedReads int
}

func (c *creation) rollback() *rollback {
	return &rollback{creation: c, deletion: &deletion{target: &c.target, manager: c.manager, op: c.op, absence: &c.absence}}
}

func (r *rollback) step(cause error) undo.Step {
	return undo.Step{Resource: r.resource(), Do: r.advance, Explain: func(l *belay.Leftover) {
		switch {
		case l.State != belay.LeftFailed:
			*l = r.leftover(l.State, l.Reason)
		case !r.owned:
			*l = r.leftover(belay.LeftUnknown, fmt.Errorf("%w: %w", errInDoubt, l.Reason))
		default:
			*l = r.deletion.explain(cause, l.Reason)
		}
	}}
}

// advance reads the group again, and deletes it if that is still right.
func (r *rollback) advance(ctx context.Context) (belay.Progress, error) {
	if r.deletion.accepted {
		return r.deletion.confirm(ctx)
	}
	n, err := r.manager.describe(ctx, r.target)
	if n != nil && r.predates(n) {
		n = nil
	}
	switch {
	case errors.Is(err, belay.ErrNotFound):
		return belay.Progress{}, undo.ErrNothing // its cluster is gone
	case err != nil && !r.mayDeleteUnread(err):
		return belay.Progress{}, err
	case err == nil && n == nil && (!r.owned || r.keyed()):
		// It may be there unseen: after a lost reply, or taken over by another call.
		if !r.absence.observe(nil) {
			r.op.Step(ctx, belay.StepWait, "not found, looking again to be sure")
			return r.manager.nextPoll(), nil
		}
		if !r.owned {
			return belay.Progress{}, undo.Leave(belay.LeftUnknown, errInDoubt)
		}
	case n != nil:
		r.absence.observe(n)
		if err := r.recheck(n); err != nil {
			return belay.Progress{}, err
		}
	}
	switch {
	case r.wasActive && r.deleteSent:
		return belay.Progress{}, undo.Leave(belay.LeftUnknown, errors.New("it turned ACTIVE as a delete went out, whose reply was lost"))
	case r.wasActive:
		return belay.Progress{}, undo.Leave(belay.LeftKept, errWasActive)
	case r.mark.Expired():
		return belay.Progress{}, undo.Leave(belay.LeftKept, errExpired)
	}
	progress, err := r.deletion.send(ctx, n)
	r.deleteSent = r.deletion.accepted || r.deletion.inDoubt
	return progress, err
}

// mayDeleteUnread reports whether to go on though the group can't be read. That
// takes a create that was seen accepted. Under a key another call may have taken
// the group over, unless the role can't describe and so could never adopt.
func (r *rollback) mayDeleteUnread(err error) bool {
	r.failedReads++
	if r.keyed() {
		return r.owned && errors.Is(err, belay.ErrDenied)
	}
	return r.owned && (!belay.Retryable(err) || r.failedReads >= 3)
}

// recheck returns why n, which has the group's name now, is not to be deleted.
func (r *rollback) recheck(n *types.Nodegroup) error {
	marked := r.hasOurMark(n)
	switch {
	case r.replacedBy(n):
		return undo.ErrNothing
	case !r.owned && !marked && (r.unmarked || n.Status == types.NodegroupStatusDeleting):
		return undo.Leave(belay.LeftUnknown, errInDoubt)
	case !r.owned && !marked:
		return undo.ErrNothing // the name was taken, so our create was refused
	}
	r.own(n)
	// A reply with no tags at all says nothing of the mark; the ARN has shown it ours.
	if !marked && !r.unmarked && !r.wasActive && (len(n.Tags) > 0 || r.keyed()) {
		return undo.Leave(belay.LeftKept, errclass.Final(errTakenOver, belay.ErrConflict))
	}
	return nil
}

// Recovery reports on [Manager.Recover].
type Recovery struct {
	// Deleted is false if there was nothing to do.
	Deleted bool `json:"deleted"`
}

// Recover finishes the rollback of a create whose process died, and returns once
// the group is gone. It deletes only a group that is CREATE_FAILED, has an
// abandoned mark and was not kept on purpose, as read just before the delete.
//
// It does nothing for a group that is gone or has no mark. For any other it fails
// with [belay.ErrConflict] and says why: an ACTIVE group may be in use.
func (m *Manager) Recover(ctx context.Context, cluster, name string, opts ...func(*DeleteOptions)) (_ Recovery, err error) {
	in := &eks.DeleteNodegroupInput{ClusterName: &cluster, NodegroupName: &name}
	ctx, d, invalid := m.beginDeletion(ctx, "recover node group", in, check.Options(opts))
	defer d.op.End(ctx, &err)
	if invalid != nil {
		return Recovery{}, invalid
	}

	ctx, cancel := poll.WithTimeout(ctx, d.options.Timeout)
	defer cancel()
	err = d.failed(poll.Until(ctx, d.op, func(ctx context.Context) (belay.Progress, error) {
		if d.accepted {
			return d.confirm(ctx)
		}
		n, err := m.describe(ctx, *d.target)
		if err != nil || !d.covers(n) || ReadMark(n).State == belay.MarkNone || d.replacedBy(n) {
			return belay.Progress{Done: true}, err
		}
		if err := recoverable(n); err != nil {
			return belay.Progress{}, errclass.Final(err, belay.ErrConflict)
		}
		d.arn = aws.ToString(n.NodegroupArn)
		d.absence.observe(n)
		return d.send(ctx, n)
	}))
	return Recovery{Deleted: err == nil && (d.accepted || d.inDoubt)}, err
}

func recoverable(n *types.Nodegroup) error {
	switch described := ReadMark(n); {
	case described.State == belay.MarkUnreadable:
		return errors.New(described.Problem)
	case described.State != belay.MarkAbandoned:
		return fmt.Errorf("its mark is %s, not abandoned", described.State)
	case n.Status != types.NodegroupStatusCreateFailed && n.Status != types.NodegroupStatusDeleting:
		return fmt.Errorf("only a CREATE_FAILED group is deleted, and it has %w", statusOf(n))
	}
	return nil
}
