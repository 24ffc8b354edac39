package nodegroup

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/poll"
)

// DeleteNodegroup deletes a node group, and returns once it is gone. Without
// [DeleteOptions.Key] it does so whoever made the group. A group that doesn't
// exist is a success, but a cluster that doesn't is [belay.ErrNotFound]. A group
// that is busy is tried again until Timeout.
//
// A delete can't be stopped. If the wait fails or ends in DELETE_FAILED, the
// group is named among the error's [belay.Leftovers].
func (m *Manager) DeleteNodegroup(ctx context.Context, in *eks.DeleteNodegroupInput, opts ...func(*DeleteOptions)) (err error) {
	ctx, d, invalid := m.beginDeletion(ctx, "delete node group", in, check.Options(opts))
	defer d.op.End(ctx, &err)
	if invalid != nil {
		return invalid
	}

	ctx, cancel := poll.WithTimeout(ctx, d.options.Timeout)
	defer cancel()
	if d.options.Key == "" {
		// A group that reads have shown is quickly seen to go. The delete needs no read, though.
		if n, _ := m.describe(ctx, *d.target); n != nil {
			d.absence.observe(n)
		}
	}
	return d.failed(poll.Until(ctx, d.op, func(ctx context.Context) (belay.Progress, error) {
		if d.accepted {
			return d.confirm(ctx)
		}
		return d.start(ctx, func() bool { return d.absence.observe(nil) })
	}))
}

// StartDelete asks EKS to delete a node group, and is done if there is none. Follow
// it with [Manager.CheckDelete], or repeat it until it is done, which tries a
// failed delete again. Without a Key it goes by name alone, so stop once it is done.
func (m *Manager) StartDelete(ctx context.Context, in *eks.DeleteNodegroupInput, opts ...func(*DeleteOptions)) (_ belay.Progress, err error) {
	ctx, d, invalid := m.beginDeletion(ctx, "start deleting node group", in, check.Options(opts))
	defer d.op.End(ctx, &err)
	if err := cmp.Or(invalid, needStarted(d.options.Key, d.options.Started)); err != nil {
		return belay.Progress{}, err
	}
	progress, err := d.start(ctx, d.options.readsCaughtUp)
	return progress, d.failed(err)
}

// CheckDelete is done when the node group is gone. It changes nothing, and fails
// with a [*StatusError] on DELETE_FAILED.
func (m *Manager) CheckDelete(ctx context.Context, cluster, name string, opts ...func(*DeleteOptions)) (_ belay.Progress, err error) {
	in := &eks.DeleteNodegroupInput{ClusterName: &cluster, NodegroupName: &name}
	ctx, d, invalid := m.beginDeletion(ctx, "check deletion of node group", in, check.Options(opts))
	defer d.op.End(ctx, &err)
	if err := cmp.Or(invalid, needStarted(d.options.Key, d.options.Started)); err != nil {
		return belay.Progress{}, err
	}

	switch n, err := m.describe(ctx, *d.target); {
	case err != nil:
		return belay.Progress{}, err
	case !d.covers(n):
		return d.missing(ctx, n, d.options.readsCaughtUp), nil
	case n.Status == types.NodegroupStatusDeleteFailed:
		d.accepted, d.arn = true, aws.ToString(n.NodegroupArn)
		return belay.Progress{}, d.failed(statusOf(n))
	default:
		return d.stillThere(ctx, n), nil
	}
}

// beginDeletion starts the reporting of a call, and says why its arguments are invalid.
func (m *Manager) beginDeletion(ctx context.Context, name string, in *eks.DeleteNodegroupInput, o DeleteOptions) (context.Context, *deletion, error) {
	missing := needInput(&in)
	t, err := newTarget(aws.ToString(in.ClusterName), aws.ToString(in.NodegroupName))
	d := &deletion{target: &t, manager: m, options: o, absence: &absence{}}
	ctx, d.op = m.observer.Begin(ctx, name, d.resource(), o.OnEvent)
	return ctx, d, cmp.Or(missing, m.invalid, err, d.options.clean())
}

// start makes one try at having the delete accepted. It asks sure whether a read
// that doesn't show a keyed group may be believed.
func (d *deletion) start(ctx context.Context, sure func() bool) (belay.Progress, error) {
	if d.options.Key == "" {
		return d.startByName(ctx)
	}
	n, err := d.manager.describe(ctx, *d.target)
	switch {
	case err != nil:
		return belay.Progress{}, err
	case !d.covers(n):
		return d.missing(ctx, n, sure), nil
	case n.Status == types.NodegroupStatusDeleteFailed:
		d.op.Warn(ctx, "an earlier delete failed", statusOf(n))
	}
	d.absence.observe(n)
	return d.send(ctx, n)
}

// covers reports whether n, which may be nil, is a group that this deletion is for.
func (d *deletion) covers(n *types.Nodegroup) bool {
	if n == nil || d.options.Key == "" {
		return n != nil
	}
	_, ours := keyOn(n, d.options.Key)
	return ours
}

// missing answers for a read that showed n, or nothing, in place of our group.
// Nothing, or an earlier group on its way out, is also how a read that lags
// shows a group that has just been created.
func (d *deletion) missing(ctx context.Context, n *types.Nodegroup, sure func() bool) belay.Progress {
	if d.options.Key == "" || (n != nil && n.Status != types.NodegroupStatusDeleting) || sure() {
		return belay.Progress{Done: true}
	}
	d.op.Step(ctx, belay.StepWait, "not found under this key, looking again to be sure")
	return d.manager.nextPoll()
}

// startByName deletes without a read first, which the role may not be allowed. A
// refusal or a lost reply may only mean that the group is going already.
func (d *deletion) startByName(ctx context.Context) (belay.Progress, error) {
	progress, err := d.send(ctx, nil)
	if !belay.Retryable(err) || ctx.Err() != nil {
		return progress, err
	}
	if n, _ := d.manager.describe(ctx, *d.target); n != nil && n.Status == types.NodegroupStatusDeleting {
		d.absence.observe(n)
		return d.send(ctx, n)
	}
	return progress, err
}
