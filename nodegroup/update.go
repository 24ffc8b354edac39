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
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
)

const opUpdate = "update node group"

// updating is one call's way through an update.
type updating struct {
	*Updater
	op      *observe.Op
	request updateRequest
	token   string
	keyed   bool   // the same call would send the same token
	added   *int32 // the desired size that we put in the request, if any
	update  Update
	unsure  bool // a request may have begun an update whose id we never got
}

func (u *Updater) newUpdating(op *observe.Op, r updateRequest, key string) *updating {
	return &updating{Updater: u, op: op, request: r, token: r.token(key), keyed: key != "", update: r.subject}
}

func (u *Updater) run(ctx context.Context, r updateRequest, o UpdateOptions) (_ Update, err error) {
	ctx, op := u.observer.Begin(ctx, opUpdate, r.subject.target().resource(), o.OnEvent)
	defer op.End(ctx, &err)
	if err := cmp.Or(u.invalid, r.invalid, check.Default("Timeout", &o.Timeout, time.Hour)); err != nil {
		return Update{}, err
	}
	ctx, cancel := poll.WithTimeout(ctx, o.Timeout)
	defer cancel()

	w := u.newUpdating(op, r, o.Key)
	err = poll.Until(ctx, op, func(ctx context.Context) (belay.Progress, error) {
		step := w.check
		if w.update.ID == "" {
			step = w.send
		}
		err := step(ctx)
		return w.update.Progress, err
	})
	return w.update, w.explain(err)
}

func (u *Updater) start(ctx context.Context, r updateRequest, o UpdateOptions) (_ Update, err error) {
	ctx, op := u.observer.Begin(ctx, opUpdate, r.subject.target().resource(), o.OnEvent)
	defer op.End(ctx, &err)
	if err := cmp.Or(u.invalid, r.invalid); err != nil {
		return Update{}, err
	}
	w := u.newUpdating(op, r, o.Key)
	err = w.send(ctx)
	return w.update, w.explain(err)
}

// CheckUpdate polls an update once, given at least its Cluster, Nodegroup and
// ID. It is Done when the update itself has succeeded, whatever the node group's
// status. An update that failed or was cancelled gives an [*UpdateError].
func (u *Updater) CheckUpdate(ctx context.Context, update Update, opts ...func(*UpdateOptions)) (_ Update, err error) {
	ctx, op := u.observer.Begin(ctx, opUpdate, update.target().resource(), check.Options(opts).OnEvent)
	defer op.End(ctx, &err)
	t, err := newTarget(update.Cluster, update.Nodegroup)
	if err := cmp.Or(u.invalid, err); err != nil {
		return update, err
	}
	update.Cluster, update.Nodegroup, update.ID = t.cluster, t.name, strings.TrimSpace(update.ID)
	if update.ID == "" {
		return update, errclass.Invalid("update ID", "it is empty")
	}
	w := &updating{Updater: u, op: op, update: update}
	var failed *UpdateError
	if err = w.check(ctx); errors.As(err, &failed) {
		err = w.explain(err)
	}
	return w.update, err
}

// send requests the update. After an unclear outcome it repeats the very same
// request, which EKS answers with the update that it began, if it did.
func (w *updating) send(ctx context.Context) error {
	ready := w.fitToLive
	if w.unsure {
		ready = w.checkRepeat
	}
	if err := ready(ctx); err != nil {
		return err
	}
	begun, err := w.request.send(ctx, w.token)
	switch busy := errors.Is(err, belay.ErrConflict); {
	case busy && w.unsure:
		// It may be busy with our own update, and waiting to ask again would run that twice.
		return errclass.Final(err)
	case busy:
		return errclass.Transient(err)
	case err != nil:
		w.unsure = w.unsure || request.OutcomeOf(err) == request.MaybeApplied
		return err
	case begun == nil || aws.ToString(begun.Id) == "":
		w.unsure = true
		return errors.New("EKS accepted the update, but gave no id for it")
	}
	w.update.ID, w.update.Started = *begun.Id, time.Now()
	w.op.Step(ctx, StepUpdate, "EKS accepted update "+w.update.ID)
	return w.applyStatus(ctx, begun)
}

// fitToLive fits the request to the live node group.
func (w *updating) fitToLive(ctx context.Context) error {
	live, err := w.describeExisting(ctx, w.update.target())
	if err != nil {
		return err
	}
	switch live.Status {
	case types.NodegroupStatusCreateFailed, types.NodegroupStatusDeleting, types.NodegroupStatusDeleteFailed:
		return errclass.Conflict("it is %s", live.Status)
	default:
		w.added, err = w.request.fit(live)
		return err
	}
}

// checkRepeat refuses to repeat a request whose added desired size would by now lower the live one.
func (w *updating) checkRepeat(ctx context.Context) error {
	if w.added == nil {
		return nil
	}
	live, err := w.describeExisting(ctx, w.update.target())
	if err != nil || live.ScalingConfig == nil {
		return err
	}
	if desired := aws.ToInt32(live.ScalingConfig.DesiredSize); desired > *w.added {
		return errclass.Conflict("the desired size has risen to %d, and repeating the request would lower it to %d", desired, *w.added)
	}
	return nil
}

func (w *updating) check(ctx context.Context) error {
	u := &w.update
	u.Progress = w.nextPoll()
	in := &eks.DescribeUpdateInput{Name: &u.Cluster, NodegroupName: &u.Nodegroup, UpdateId: &u.ID}
	switch out, err := awsreq.Read(ctx, "eks:DescribeUpdate", w.client.DescribeUpdate, in); {
	case errors.Is(err, belay.ErrNotFound) && time.Since(u.Started) < readLag:
	case err != nil:
		return err
	case out.Update != nil:
		return w.applyStatus(ctx, out.Update)
	}
	w.op.Step(ctx, belay.StepWait, "waiting for EKS to show update "+u.ID)
	return nil
}

// applyStatus takes in what EKS says of the update. A status that we don't know is waited on.
func (w *updating) applyStatus(ctx context.Context, seen *types.Update) error {
	u := &w.update
	u.Status, u.Type, u.Progress = seen.Status, cmp.Or(seen.Type, u.Type), belay.Progress{}
	switch seen.Status {
	case types.UpdateStatusSuccessful:
		u.Done = true
	case types.UpdateStatusFailed, types.UpdateStatusCancelled:
		return &UpdateError{ID: u.ID, Status: seen.Status, Errors: seen.Errors}
	default:
		u.Progress = w.nextPoll()
		w.op.Step(ctx, belay.StepWait, fmt.Sprintf("update %s is %s", u.ID, seen.Status))
	}
	return nil
}

func (u Update) target() target { return target{cluster: u.Cluster, name: u.Nodegroup} }

// explain adds to a failure what the update has left, if one may have begun.
func (w *updating) explain(cause error) error {
	u := w.update
	if cause == nil || (u.ID == "" && !w.unsure) {
		return cause
	}
	left := belay.Leftover{
		Resource: u.target().resource(), State: belay.LeftKept,
		Remedy: remedy.Command("aws", "eks", "describe-update", "--name", u.Cluster, "--nodegroup-name", u.Nodegroup, "--update-id", u.ID),
	}
	var failed *UpdateError
	reason := "update " + u.ID + " was not seen to end, and can't be cancelled"
	switch {
	case u.ID == "":
		reason, left.State = "an update may have begun", belay.LeftUnknown
		left.Remedy = remedy.Command("aws", "eks", "list-updates", "--name", u.Cluster, "--nodegroup-name", u.Nodegroup)
	case errors.As(cause, &failed):
		reason = "the update may have been applied in part"
	}
	if u.Type == types.UpdateTypeVersionUpdate {
		reason += "; a version update can't be undone"
	}
	left.Reason = errors.New(reason)
	if !w.keyed {
		cause = errclass.Final(cause) // the same call would begin another update
	}
	return &belay.Error{Op: w.op.String(), Cause: cause, Left: []belay.Leftover{left}}
}
