package nodegroup

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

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
	o := check.Options(opts)
	d, invalid := m.deletionOf(cluster, name, &o)
	ctx, d.op = m.observer.Begin(ctx, "recover node group", d.resource(), o.OnEvent)
	defer d.op.End(ctx, &err)
	if invalid != nil {
		return Recovery{}, invalid
	}

	ctx, cancel := poll.WithTimeout(ctx, o.Timeout)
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
