package nodegroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

// deletion is one delete and the wait for it. A plain delete, a rollback and a
// recovery differ only in what they check first.
type deletion struct {
	*target
	manager *Manager
	op      *observe.Op
	absence *absence
	options DeleteOptions // zero in a rollback

	inDoubt  bool      // a delete went out, and may have been applied
	accepted bool      // the group is known to be DELETING
	since    time.Time // EKS's own time of that, if it said
}

// send sends the delete, unless n, the group as just read, shows that it is
// going already. It is done only if there was no such group.
func (d *deletion) send(ctx context.Context, n *types.Nodegroup) (belay.Progress, error) {
	if n == nil || n.Status != types.NodegroupStatusDeleting {
		in := &eks.DeleteNodegroupInput{ClusterName: &d.cluster, NodegroupName: &d.name}
		out, outcome, err := awsreq.Once(ctx, "eks:DeleteNodegroup", d.manager.client.DeleteNodegroup, in, sendOnce)
		switch d.inDoubt = d.inDoubt || outcome == request.MaybeApplied; {
		case noSuchGroup(err):
			return belay.Progress{Done: true}, nil
		case errors.Is(err, belay.ErrConflict):
			return belay.Progress{}, errclass.Transient(err) // busy, for now
		case err != nil:
			return belay.Progress{}, err
		case out != nil:
			n = out.Nodegroup
		}
	}
	d.accepted, d.absence.since = true, time.Time{}
	if n != nil {
		d.since = aws.ToTime(n.ModifiedAt)
		d.arn = cmp.Or(d.arn, aws.ToString(n.NodegroupArn))
	}
	d.op.Step(ctx, StepDelete, "delete accepted")
	return d.manager.nextPoll(), nil
}

// confirm polls a group whose delete was accepted, once.
func (d *deletion) confirm(ctx context.Context) (belay.Progress, error) {
	n, err := d.manager.describe(ctx, *d.target)
	if err != nil && !errors.Is(err, belay.ErrNotFound) { // a cluster goes only after its groups
		return belay.Progress{}, err
	}
	if n != nil && d.replacedBy(n) {
		if d.options.Key != "" && d.covers(n) { // a lagging read had shown the group of an earlier try
			d.accepted, d.arn = false, ""
			return d.manager.nextPoll(), nil
		}
		n = nil
	}
	switch {
	case d.absence.observe(n):
		return belay.Progress{Done: true}, nil
	case n == nil:
		d.op.Step(ctx, belay.StepWait, "not found, looking again to be sure")
	case n.Status == types.NodegroupStatusDeleteFailed && (n.ModifiedAt == nil || !n.ModifiedAt.Before(d.since)):
		return belay.Progress{}, statusOf(n) // and not a stale view of an earlier failure
	default:
		return d.stillThere(ctx, n), nil
	}
	return d.manager.nextPoll(), nil
}

// stillThere reports the wait for n to go, and says when to poll again.
func (d *deletion) stillThere(ctx context.Context, n *types.Nodegroup) belay.Progress {
	d.op.Step(ctx, belay.StepWait, fmt.Sprintf("%v, waiting until it is gone", statusOf(n)))
	return d.manager.nextPoll()
}

// explain names the group of a rollback that began with cause and ended in err.
func (d *deletion) explain(cause, err error) belay.Leftover {
	state, summary := d.leftState(err)
	if !strings.Contains(cause.Error(), err.Error()) { // one denial is worth reading once
		summary += ": " + err.Error()
	}
	return d.leftover(state, errclass.New(summary, belay.Retryable(err), err))
}

func (d *deletion) leftState(err error) (belay.LeftState, string) {
	var status *StatusError
	switch {
	case d.accepted && !errors.As(err, &status):
		return belay.LeftGoing, "delete was accepted but could not be confirmed"
	case !d.accepted && d.inDoubt:
		return belay.LeftUnknown, "delete may not have been accepted"
	default:
		return belay.LeftFailed, "delete failed"
	}
}

// failed returns the error of a deletion that the caller asked for. It names the
// group unless nothing can have changed.
func (d *deletion) failed(err error) error {
	if err == nil || (!d.accepted && !d.inDoubt) {
		return err
	}
	return d.named(err)
}

// named returns err with the group as its leftover.
func (d *deletion) named(err error) error {
	state, summary := d.leftState(err)
	return &belay.Error{Op: d.op.String(), Cause: err, Left: []belay.Leftover{d.leftover(state, errors.New(summary))}}
}
