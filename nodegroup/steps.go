package nodegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

// CreateProgress is how a create in steps stands. It is done when the group is ACTIVE.
type CreateProgress struct {
	belay.Progress
	// Seen is false while no group is seen under the key, as when an earlier
	// one is still being deleted. The next step is then StartCreate again.
	Seen bool `json:"seen"`
	// Nodegroup is the group as EKS last described it, or nil.
	Nodegroup *types.Nodegroup `json:"-"`
}

// StartCreate has EKS create a node group, or takes up the one that has the same
// Key, which it needs. It may be repeated, so a reconciler can call it until it is
// done; [Manager.CheckCreate] is the cheaper way to ask. Its errors are CheckCreate's
// and those of [Manager.CreateNodegroup], but it never rolls back.
func (m *Manager) StartCreate(ctx context.Context, in *eks.CreateNodegroupInput, opts ...func(*CreateOptions)) (_ CreateProgress, err error) {
	ctx, c, invalid := m.beginCreation(ctx, "start creating node group", in, check.Options(opts))
	defer c.op.End(ctx, &err)
	if err := cmp.Or(invalid, c.needKey()); err != nil {
		return CreateProgress{}, err
	}

	switch err := c.start(ctx); {
	case err != nil && c.inDoubt:
		return CreateProgress{}, c.leave(err, errInDoubt)
	case err != nil:
		return CreateProgress{}, err
	}
	return c.progress(ctx)
}

// CheckCreate reads the node group that has the Key, and takes its mark off
// once it is ACTIVE. When the create has failed or Timeout has passed, the error
// is not [belay.Retryable] and names the group: call [Manager.AbortCreate].
func (m *Manager) CheckCreate(ctx context.Context, cluster, name string, opts ...func(*CreateOptions)) (_ CreateProgress, err error) {
	in := &eks.CreateNodegroupInput{ClusterName: &cluster, NodegroupName: &name}
	ctx, c, invalid := m.beginCreation(ctx, "check creation of node group", in, check.Options(opts))
	defer c.op.End(ctx, &err)
	if err := cmp.Or(invalid, c.needKey()); err != nil {
		return CreateProgress{}, err
	}

	n, err := c.resume(ctx)
	switch {
	case err != nil:
		return CreateProgress{}, err
	case n != nil && !c.owned && n.Status != types.NodegroupStatusDeleting:
		return CreateProgress{}, errclass.Final(errors.New("the node group was not created under this Key"), belay.ErrExists)
	}
	return c.progress(ctx)
}

// AbortCreate rolls back the create that has the Key, and is done when no group
// has that key. Call it until then. It is the user's cancel, and what follows a
// failed CheckCreate. It needs [CreateOptions.Started].
//
// A group that has been ACTIVE is not rolled back, nor one that KeepOnFailure
// keeps, and the error names it. [Manager.DeleteNodegroup] deletes either.
func (m *Manager) AbortCreate(ctx context.Context, cluster, name string, opts ...func(*CreateOptions)) (_ belay.Progress, err error) {
	in := &eks.CreateNodegroupInput{ClusterName: &cluster, NodegroupName: &name}
	ctx, c, invalid := m.beginCreation(observe.Undoing(ctx), "abort creation of node group", in, check.Options(opts))
	defer c.op.End(ctx, &err)
	if err := cmp.Or(invalid, c.needKey(), needStarted(c.options.Key, c.options.Started)); err != nil {
		return belay.Progress{}, err
	}

	n, err := c.resume(ctx)
	d := c.rollback().deletion
	aborted := errors.New("not rolled back")
	switch {
	case err != nil:
		return belay.Progress{}, err
	case !c.owned && time.Since(c.options.Started) < readLag:
		c.op.Step(ctx, belay.StepWait, "not found, but too new to be sure")
		return m.nextPoll(), nil
	case !c.owned:
		return belay.Progress{Done: true}, nil
	case n.Status == types.NodegroupStatusDeleting:
		return d.stillThere(ctx, n), nil
	case n.Status == types.NodegroupStatusDeleteFailed:
		d.accepted = true
		return belay.Progress{}, d.failed(statusOf(n))
	case c.wasActive:
		return belay.Progress{}, c.leave(errclass.Final(aborted, belay.ErrConflict), errWasActive)
	case c.options.KeepOnFailure || c.mark.Fields[fieldKeep] != "" || c.mark.Held():
		c.holdMark(ctx)
		return belay.Progress{}, c.leave(aborted, errKept)
	}
	progress, err := d.send(ctx, n)
	if err != nil {
		err = d.named(err)
	}
	return progress, err
}

func (c *creation) needKey() error {
	if !c.keyed() {
		return errclass.Invalid("Key", "the steps need one, to know the group from any process")
	}
	return nil
}

// resume reads the group and, if it has the key, takes up the create from its tags.
func (c *creation) resume(ctx context.Context) (*types.Nodegroup, error) {
	n, err := c.manager.describe(ctx, c.target)
	if n == nil {
		return nil, err
	}
	if _, ours := keyOn(n, c.options.Key); !ours {
		return n, nil
	}
	m, described := createMark(n)
	if described.State == belay.MarkUnreadable {
		return nil, errclass.Conflict("%s", described.Problem)
	}
	c.own(n)
	if described.State == belay.MarkNone {
		c.wasActive = true
	} else {
		c.mark = m
	}
	return n, nil
}

// progress answers a step from the group as last seen.
func (c *creation) progress(ctx context.Context) (CreateProgress, error) {
	p := CreateProgress{Progress: c.manager.nextPoll(), Seen: c.owned, Nodegroup: c.group}
	started := c.options.Started
	if c.group != nil {
		var err error
		if p.Progress, err = c.applyStatus(ctx); err != nil {
			return p, c.leave(err, errNotAborted)
		}
		if started.IsZero() {
			started = aws.ToTime(c.group.CreatedAt)
		}
	}
	switch {
	case p.Done:
		c.removeMark(ctx)
		p.Nodegroup = c.group
	case !c.wasActive && !started.IsZero() && time.Since(started) > c.options.Timeout:
		late := errclass.Final(fmt.Errorf("not ACTIVE after %s", c.options.Timeout), belay.ErrTimeout)
		if c.owned {
			late = c.leave(late, errNotAborted)
		}
		return CreateProgress{Seen: p.Seen, Nodegroup: p.Nodegroup}, late
	}
	return p, nil
}

var errNotAborted = errors.New("a step never rolls back; AbortCreate does")
