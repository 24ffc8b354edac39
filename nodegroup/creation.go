package nodegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

// creation is what one call knows of one create. The blocking call keeps it from
// start to end, and each step builds its own from the group's tags.
type creation struct {
	target
	manager  *Manager
	op       *observe.Op
	options  CreateOptions
	input    eks.CreateNodegroupInput
	mark     mark.Mark
	blocking bool // the call is CreateNodegroup, and not a step

	unmarked   bool // the role may not tag
	inDoubt    bool // a create went out, and may have been applied
	owned      bool // the group is provably this call's, or its key's
	wasActive  bool // it is known to have been ACTIVE
	deleteSent bool // a delete went out, and may have been applied
	group      *types.Nodegroup
	absence    absence
}

// beginCreation starts the reporting of a call, and says why its arguments are invalid.
func (m *Manager) beginCreation(ctx context.Context, name string, in *eks.CreateNodegroupInput, o CreateOptions) (context.Context, *creation, error) {
	missing := needInput(&in)
	t, err := newTarget(aws.ToString(in.ClusterName), aws.ToString(in.NodegroupName))
	err = cmp.Or(missing, m.invalid, err, o.clean())
	c := &creation{target: t, manager: m, options: o, input: *in, mark: mark.New(opCreate, o.Timeout+request.Timeout+o.UndoTimeout)}
	c.input.ClusterName, c.input.NodegroupName = &c.cluster, &c.name
	if o.KeepOnFailure {
		c.mark = c.mark.With(fieldKeep, "true")
	}
	if in.ClientRequestToken != nil {
		err = cmp.Or(err, errclass.Invalid("ClientRequestToken", "belay sets its own; use CreateOptions.Key to make a retry safe"))
	}
	ctx, c.op = m.observer.Begin(ctx, name, c.resource(), o.OnEvent)
	return ctx, c, cmp.Or(err, checkTags(in.Tags, c.keyed()))
}

func (c *creation) keyed() bool { return c.options.Key != "" }

func (c *creation) active() bool {
	return c.owned && !c.deleteSent && c.group != nil && c.group.Status == types.NodegroupStatusActive
}

// own records that n is ours.
func (c *creation) own(n *types.Nodegroup) {
	c.owned, c.inDoubt = true, false
	if n != nil {
		c.see(n)
	}
}

func (c *creation) see(n *types.Nodegroup) {
	c.arn = cmp.Or(c.arn, aws.ToString(n.NodegroupArn))
	c.group, c.wasActive = n, c.wasActive || hasBeenActive(n)
}

// hasOurMark reports whether n carries this call's attempt.
func (c *creation) hasOurMark(n *types.Nodegroup) bool {
	m, _ := createMark(n)
	return m.Attempt == c.mark.Attempt
}

// check polls a group that is ours, once.
func (c *creation) check(ctx context.Context) (belay.Progress, error) {
	if c.active() {
		return belay.Progress{Done: true}, nil
	}
	n, err := c.manager.describe(ctx, c.target)
	switch {
	case err != nil:
		return belay.Progress{}, err
	case n != nil && c.predates(n):
		n = nil
	case n != nil && c.replacedBy(n):
		c.owned = false // ours is gone, and the name now leads to a stranger
		return belay.Progress{}, errclass.Conflict("another node group has replaced it")
	}
	if c.absence.observe(n) {
		return belay.Progress{}, errclass.Final(errors.New("the node group has disappeared"), belay.ErrNotFound)
	}
	if n == nil {
		c.op.Step(ctx, belay.StepWait, "not visible yet")
		return c.manager.nextPoll(), nil
	}
	c.see(n)
	return c.applyStatus(ctx)
}

// predates reports whether n is an earlier group of the same name, shown by a read that lags.
func (c *creation) predates(n *types.Nodegroup) bool {
	return c.replacedBy(n) && c.group != nil && aws.ToTime(n.CreatedAt).Before(aws.ToTime(c.group.CreatedAt))
}

// applyStatus says what the status last seen means for the create.
func (c *creation) applyStatus(ctx context.Context) (belay.Progress, error) {
	switch c.group.Status {
	case types.NodegroupStatusActive:
		return belay.Progress{Done: true}, nil
	case types.NodegroupStatusCreateFailed, types.NodegroupStatusDegraded, types.NodegroupStatusDeleting, types.NodegroupStatusDeleteFailed:
		return belay.Progress{}, statusOf(c.group)
	default:
		c.op.Step(ctx, belay.StepWait, fmt.Sprintf("%v, waiting for ACTIVE", statusOf(c.group)))
		return c.manager.nextPoll(), nil
	}
}

// tagTimeout bounds a change of mark, which never fails an operation.
const tagTimeout = 10 * time.Second

// retag makes a change of mark. A blocking call retries it, even after ctx has ended.
func (c *creation) retag(ctx context.Context, change func(context.Context) error) error {
	if c.blocking {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := poll.WithTimeout(ctx, tagTimeout)
	defer cancel()
	if c.blocking {
		return poll.Retry(ctx, c.op, change)
	}
	return change(ctx)
}

// removeMark takes the mark off a group that is ACTIVE.
func (c *creation) removeMark(ctx context.Context) {
	if _, marked := c.group.Tags[opCreate.Tag()]; !marked {
		return
	}
	err := c.retag(ctx, func(ctx context.Context) error {
		in := &eks.UntagResourceInput{ResourceArn: &c.arn, TagKeys: []string{opCreate.Tag()}}
		_, err := awsreq.Write(ctx, "eks:UntagResource", c.manager.client.UntagResource, in)
		return err
	})
	if err != nil {
		c.op.Warn(ctx, "the group is ACTIVE, but its "+opCreate.Tag()+" tag could not be removed", err)
		return
	}
	cleared := *c.group
	cleared.Tags = maps.Clone(cleared.Tags)
	delete(cleared.Tags, opCreate.Tag())
	c.group = &cleared
}

// holdMark marks a group as kept on purpose, unless another call has taken it over.
func (c *creation) holdMark(ctx context.Context) {
	if !c.owned || !c.hasOurMark(c.group) {
		return
	}
	if err := c.retag(ctx, func(ctx context.Context) error { return c.manager.writeMark(ctx, c.target, c.mark.Hold()) }); err != nil {
		c.op.Warn(ctx, "the group is kept, but its mark could not be made to say so", err)
	}
}
