package nodegroup

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

var errInDoubt = errors.New("the create may have been applied, but no group could be proven ours")

// start makes one try at owning the group, by creating or adopting it. It may
// return nil without c.owned, and is then to be called again later.
func (c *creation) start(ctx context.Context) error {
	err := c.send(ctx)
	if errors.Is(err, belay.ErrDenied) && !c.keyed() && !c.unmarked && !c.inDoubt {
		// Tagging takes a permission of its own, and a policy can forbid a tag's key.
		c.unmarked = true
		denial := err
		if err = c.send(ctx); !errors.Is(err, belay.ErrDenied) {
			c.op.Warn(ctx, "creating without a mark, so a crash can't be recovered from", denial)
		}
	}
	if !errors.Is(err, belay.ErrExists) && !errors.Is(err, belay.ErrConflict) {
		return err
	}
	taken := errclass.Final(err, belay.ErrExists)
	if c.unmarked || (!c.keyed() && !c.inDoubt) {
		return taken
	}
	return c.claim(ctx, taken)
}

// send asks EKS to create the group. A repeat has the same token, so that an
// answer proves the group ours.
func (c *creation) send(ctx context.Context) error {
	in := c.input
	in.ClientRequestToken = aws.String(fmt.Sprintf("belay-create-%s-marked-%t", c.mark.Attempt, !c.unmarked))
	switch {
	case c.keyed():
		in.Tags = withMarks(in.Tags, c.mark, keyMark(c.options.Key, &c.input))
	case !c.unmarked:
		in.Tags = withMarks(in.Tags, c.mark)
	}

	if err := ctx.Err(); err != nil {
		return errclass.Stopped(ctx, nil)
	}
	if c.blocking {
		ctx = context.WithoutCancel(ctx) // an answer is worth more than a prompt return
	}
	out, outcome, err := awsreq.Once(ctx, "eks:CreateNodegroup", c.manager.client.CreateNodegroup, &in, sendOnce)
	if err != nil {
		c.inDoubt = c.inDoubt || outcome == request.MaybeApplied
		return err
	}
	var n *types.Nodegroup
	if out != nil && out.Nodegroup != nil {
		accepted := *out.Nodegroup
		if n = &accepted; !c.inDoubt {
			n.Status = types.NodegroupStatusCreating // accepted is not done: only a later read can say more
		}
	}
	c.own(n)
	c.op.Step(ctx, StepCreate, "create accepted")
	return nil
}

// claim finds out whether the group that has taken the name is ours after all:
// by our attempt after a lost reply, or by the caller's key.
func (c *creation) claim(ctx context.Context, taken error) error {
	n, err := c.manager.describe(ctx, c.target)
	switch {
	case belay.Retryable(err):
		return err
	case err != nil:
		return fmt.Errorf("%w; finding out whose it is: %w", taken, err)
	case n == nil:
		c.op.Step(ctx, belay.StepWait, "the name is taken by a node group that is not visible yet")
		return nil
	case c.hasOurMark(n):
		c.own(n)
		c.op.Step(ctx, StepCreate, "create was accepted, though its reply was lost")
		return nil
	case n.Status == types.NodegroupStatusDeleting:
		// In doubt this may be a stale view of the group before ours, so it settles nothing.
		c.op.Step(ctx, belay.StepWait, "waiting for an earlier node group of this name to be deleted")
		return nil
	}
	c.inDoubt = false // a create of ours would have been refused too
	if !c.keyed() {
		return taken
	}
	return c.adopt(ctx, n, taken)
}

// adopt takes up a group that an earlier call with the same key created.
func (c *creation) adopt(ctx context.Context, n *types.Nodegroup, taken error) error {
	key, ours := keyOn(n, c.options.Key)
	switch {
	case !ours:
		return fmt.Errorf("%w (not under this Key)", taken)
	case key.Fields[fieldInput] != createDigest(&c.input):
		return errclass.Final(errors.New("the node group was created under this Key with other input"), belay.ErrExists, belay.ErrInvalid)
	}

	// Taking the attempt over keeps the earlier call, if it still runs, from rolling back.
	switch _, state := createMark(n); {
	case state.State == belay.MarkUnreadable:
		return errclass.Conflict("%s", state.Problem)
	case state.State == belay.MarkNone:
		c.wasActive = true // only a create that saw it ACTIVE takes the mark off
	case !hasBeenActive(n):
		found := c.target
		found.arn = aws.ToString(n.NodegroupArn)
		if err := c.manager.writeMark(ctx, found, c.mark); err != nil {
			return err
		}
	}
	c.own(n)
	c.op.Step(ctx, StepAdopt, "taken up again under the same key")
	return nil
}
