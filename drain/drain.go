package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/undo"
)

// Drain cordons the node, removes its pods, and returns once it has seen them
// gone. The cordon is then held until [Manager.Uncordon]. The report is never nil.
//
// A pod that the options don't allow to be removed fails the drain with
// [ErrRefused] before any change. After any later failure, or a cancellation,
// Drain lifts the cordon, unless an earlier call was already holding it. The
// error says what it was waiting for. If the Node is deleted meanwhile, the drain
// goes on until the pods that were bound to it are gone.
func (m *Manager) Drain(ctx context.Context, node string, opts ...func(*DrainOptions)) (_ *Report, err error) {
	ctx, j, err := m.begin(ctx, "drain node", node, check.Options(opts))
	defer j.op.End(ctx, &err)
	if err == nil {
		err = j.drain(ctx)
	}
	report := j.report()
	return &report, err
}

func (j *nodeDrain) drain(ctx context.Context) error {
	ctx, cancel := j.o.bound(ctx)
	defer cancel()
	end, _ := ctx.Deadline()
	err := j.checkAndCordon(ctx, time.Until(end), func() {})
	if err == nil {
		err = j.empty(ctx)
	}
	return j.undoOnFailure(ctx, j.o.UndoTimeout, err)
}

// bound ends ctx after Timeout, or at Deadline.
func (s settings) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.Deadline.IsZero() || time.Until(s.Deadline) > s.Timeout {
		return poll.WithTimeout(ctx, s.Timeout)
	}
	text := "the deadline " + s.Deadline.UTC().Format(time.RFC3339) + " has passed"
	return context.WithDeadlineCause(ctx, s.Deadline, errclass.New(text, false, belay.ErrTimeout, context.DeadlineExceeded))
}

// checkAndCordon checks that the node can be drained, and cordons it for a drain that ends within lasts.
// It calls onRetry after each try that fails.
func (j *nodeDrain) checkAndCordon(ctx context.Context, lasts time.Duration, onRetry func()) error {
	retry := func(call func(context.Context) error) error {
		return poll.Retry(ctx, j.op, func(ctx context.Context) error {
			err := call(ctx)
			if err != nil {
				onRetry()
			}
			return err
		})
	}
	if err := retry(j.readLive); err != nil {
		return err
	}
	if err := cmp.Or(j.pods.refusal(), j.checkTimeout(ctx)); err != nil && !j.gone {
		return err
	}
	deadline := deadlineIn(max(lasts+j.o.UndoTimeout, j.o.ExpireAfter))
	return retry(func(ctx context.Context) error { return j.cordon(ctx, deadline) })
}

// checkTimeout refuses a Timeout in which the drain can't succeed, and warns of one in which it can't force.
func (j *nodeDrain) checkTimeout(ctx context.Context) error {
	o := j.o
	if o.DryRun || !o.Deadline.IsZero() || j.gone {
		return nil
	}
	// The delay counts from the cordon, so one that an earlier call made, or that this one leaves, can outlast it.
	if o.LoadBalancerDelay >= o.Timeout && len(o.missing(j.node)) > 0 && !o.KeepOnFailure && !o.Doomed {
		return errclass.Invalid("Timeout", fmt.Sprintf("%v would end the drain within its LoadBalancerDelay of %v", o.Timeout, o.LoadBalancerDelay))
	}
	if o.Force != ForceNever && o.ForceAfter >= o.Timeout {
		j.op.Warn(ctx, fmt.Sprintf("no pod will be forced: ForceAfter is %v, and Timeout only %v", o.ForceAfter, o.Timeout), nil)
	}
	return nil
}

// empty empties the cordoned node, and makes the cordon last.
func (j *nodeDrain) empty(ctx context.Context) error {
	if j.o.DryRun {
		_, err := j.once(ctx, time.Now())
		return err
	}
	for began := time.Now(); ; {
		if err := j.follow(ctx, began); err != nil {
			return err
		}
		// A watch can lag, so only a live read shows that the node is empty.
		if err := j.recheck(ctx); err != nil {
			return err
		}
		if j.drained() {
			return poll.Retry(ctx, j.op, j.rest)
		}
	}
}

func (j *nodeDrain) recheck(ctx context.Context) error {
	if err := poll.Retry(ctx, j.op, j.readLive); err != nil {
		return err
	}
	return j.verifyCordon()
}

// undoOnFailure undoes the cordon after a failure, and returns the drain's error.
func (j *nodeDrain) undoOnFailure(ctx context.Context, timeout time.Duration, cause error) error {
	if cause == nil {
		return nil
	}
	if !j.o.Deadline.IsZero() && !time.Now().Before(j.o.Deadline) {
		cause = errclass.Final(cause) // the same call would fail at once
	}
	if blockers := j.blockers(); ctx.Err() != nil && len(blockers) > 0 {
		cause = fmt.Errorf("%w; waiting for %s", cause, blockers)
	}
	removed := j.pods.removed()
	if removed > 0 {
		cause = fmt.Errorf("%w; %d of %d pods were told to go, and can't be put back", cause, removed, removed+j.pods.spared())
	}
	var plan undo.Plan
	if j.writes.sent {
		j.fresh = false
		plan = undo.Plan{j.undoStep()}
	}
	err := plan.Fail(ctx, j.op, timeout, cause)
	if failed := (*belay.Error)(nil); removed > 0 && !errors.As(err, &failed) {
		return &belay.Error{Op: j.op.String(), Cause: cause}
	}
	return err
}
