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
	"github.com/belay/belay/internal/mark"
)

var (
	errNotAborted    = errors.New("a step never rolls back; AbortCreate does")
	errNotRolledBack = errors.New("not rolled back")
)

// step is one call of a create's steps. It learns how the create stands from the group's tags.
type step struct{ *creation }

// createID names a keyed create.
type createID struct{ cluster, name, key string }

// startedCreate is what a Manager's steps last saw of an unfinished create. It is used
// only when the group can't be read.
type startedCreate struct {
	arn     string
	mark    mark.Mark
	created time.Time
}

func (m *Manager) beginStep(ctx context.Context, name string, in *eks.CreateNodegroupInput, opts []func(*CreateOptions)) (context.Context, step, error) {
	ctx, c, err := m.beginCreation(ctx, name, in, check.Options(opts))
	if err == nil && !c.keyed() {
		err = errclass.Invalid("Key", "the steps need one, to know the group from any process")
	}
	return ctx, step{c}, err
}

func (c *creation) id() createID { return createID{c.cluster, c.name, c.options.Key} }

// remember keeps a group that was just seen to be ours and unfinished, and forgets any other.
func (c step) remember() {
	if c.group == nil || c.wasActive || c.group.Status == types.NodegroupStatusDeleting {
		c.manager.started.Delete(c.id())
		return
	}
	c.manager.started.Set(c.id(), startedCreate{c.arn, c.mark, aws.ToTime(c.group.CreatedAt)})
}

func (c step) recall() (startedCreate, bool) { return c.manager.started.Get(c.id()) }

// resume reads the group and, if it has the key, takes up the create from its tags.
func (c step) resume(ctx context.Context) (*types.Nodegroup, error) {
	n, err := c.manager.describe(ctx, c.target)
	if n == nil {
		return nil, err
	}
	defer c.remember()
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

// past reports whether limit has passed since the create began, if that is known.
func (c step) past(limit time.Duration) bool {
	known, _ := c.recall()
	started := cmp.Or(c.options.Started, known.created)
	return !started.IsZero() && time.Since(started) > limit
}

// progress answers a step from the group as last seen.
func (c step) progress(ctx context.Context) (CreateProgress, error) {
	p := CreateProgress{Progress: c.manager.nextPoll(), Seen: c.owned, Nodegroup: c.group}
	var err error
	if c.group != nil {
		p.Progress, err = c.applyStatus(ctx)
	}
	switch {
	case err != nil && c.group.Status == types.NodegroupStatusDegraded:
		return p, c.leave(err, errWasActive)
	case err != nil:
		return p, c.leave(err, errNotAborted)
	case p.Done:
		c.removeMark(ctx)
		p.Nodegroup = c.group
	case !c.wasActive && c.past(c.options.Timeout):
		late := errclass.Final(fmt.Errorf("not ACTIVE after %s", c.options.Timeout), belay.ErrTimeout)
		if c.owned {
			late = c.leave(late, errNotAborted)
		}
		return CreateProgress{Seen: p.Seen, Nodegroup: p.Nodegroup}, late
	}
	return p, nil
}

// failed returns the error of a step that did not get to see the group. It ends the
// retries once limit has passed, and then names the group, as it does if asked to.
func (c step) failed(ctx context.Context, err error, limit time.Duration, name bool) error {
	if belay.Retryable(err) && ctx.Err() == nil && c.past(limit) {
		err, name = errclass.FinalTimeout(limit, "", err), true
	}
	if !name && !c.inDoubt {
		return err
	}
	known, owned := c.recall()
	c.owned, c.arn = owned, known.arn
	return c.leave(err, errNotAborted)
}

// kept reports whether a failed group is to stay.
func (c step) kept() bool {
	return c.options.KeepOnFailure || c.mark.Fields[fieldKeep] != "" || c.mark.Held()
}

// abortUnread rolls back as the blocking call does when the role may not describe: with
// one delete that can't be confirmed, and only of a group that was seen to be ours.
func (c step) abortUnread(ctx context.Context, d *deletion, denial error) (belay.Progress, error) {
	known, owned := c.recall()
	c.owned, c.arn, c.mark = owned, known.arn, known.mark
	switch {
	case !owned:
		return belay.Progress{}, c.leave(denial, errInDoubt)
	case c.kept():
		return belay.Progress{}, c.leave(denial, errKept)
	case c.mark.Expired():
		return belay.Progress{}, c.leave(denial, errExpired)
	}
	progress, err := d.send(ctx, nil)
	if err == nil {
		c.manager.started.Delete(c.id()) // the name may be another group's by the next call
	}
	if progress.Done {
		return progress, nil
	}
	return belay.Progress{}, d.named(cmp.Or(err, denial))
}
