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
	"github.com/belay/belay/internal/request"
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
	ctx, d, err := m.begin(ctx, "drain node", node, check.Options(opts))
	defer d.op.End(ctx, &err)
	if err == nil {
		err = d.drain(ctx)
	}
	report := d.report()
	return &report, err
}

func (d *nodeDrain) drain(ctx context.Context) error {
	ctx, cancel := d.options.bound(ctx)
	defer cancel()
	end, _ := ctx.Deadline()
	err := d.checkAndCordon(ctx, time.Until(end), func() {})
	if err == nil {
		err = d.empty(ctx)
	}
	return d.undoOnFailure(ctx, d.options.UndoTimeout, err)
}

// bound ends ctx after Timeout, or at Deadline.
func (s *settings) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.Deadline.IsZero() || time.Until(s.Deadline) > s.Timeout {
		return poll.WithTimeout(ctx, s.Timeout)
	}
	text := "the deadline " + s.Deadline.UTC().Format(time.RFC3339) + " has passed"
	return context.WithDeadlineCause(ctx, s.Deadline, errclass.New(text, false, belay.ErrTimeout, context.DeadlineExceeded))
}

// checkAndCordon checks that the node can be drained, and cordons it for a drain that ends within lasts.
// It calls onRetry after each try that fails.
func (d *nodeDrain) checkAndCordon(ctx context.Context, lasts time.Duration, onRetry func()) error {
	retry := func(call func(context.Context) error) error {
		return poll.Retry(ctx, d.op, func(ctx context.Context) error {
			err := call(ctx)
			if err != nil {
				onRetry()
			}
			return err
		})
	}
	if err := retry(d.readLive); err != nil {
		return err
	}
	if err := cmp.Or(d.pods.refusal(), d.checkTimeout(ctx)); err != nil && !d.node.gone {
		return err
	}
	deadline := deadlineIn(max(lasts+d.options.UndoTimeout, d.options.ExpireAfter))
	return retry(func(ctx context.Context) error { return d.cordoner.cordon(ctx, deadline) })
}

// checkTimeout refuses a Timeout in which the drain can't succeed, and warns of one in which it can't force.
func (d *nodeDrain) checkTimeout(ctx context.Context) error {
	o := d.options
	if o.DryRun || !o.Deadline.IsZero() || d.node.gone {
		return nil
	}
	// The delay counts from the cordon, so one that an earlier call made, or that this one leaves, can outlast it.
	if o.LoadBalancerDelay >= o.Timeout && o.missing(d.node.last) != 0 && !o.KeepOnFailure && !o.Doomed {
		return errclass.Invalid("Timeout", fmt.Sprintf("%v would end the drain within its LoadBalancerDelay of %v", o.Timeout, o.LoadBalancerDelay))
	}
	if o.Force != ForceNever && o.ForceAfter >= o.Timeout {
		d.op.Warn(ctx, fmt.Sprintf("no pod will be forced: ForceAfter is %v, and Timeout only %v", o.ForceAfter, o.Timeout), nil)
	}
	return nil
}

// empty empties the cordoned node, and makes the cordon last.
func (d *nodeDrain) empty(ctx context.Context) error {
	if d.options.DryRun {
		_, err := d.evictOnce(ctx, time.Now())
		for p := range d.pods.awaited {
			if p.blocker == notAsked { // a plan lists only obstacles
				p.blocker = nil
			}
		}
		return err
	}
	for began := time.Now(); ; {
		if err := d.evictUntilEmpty(ctx, began); err != nil {
			return err
		}
		if err := d.awaitDetach(ctx); err != nil {
			return err
		}
		// A watch can lag, so only a live read shows that the node is empty.
		if err := d.recheck(ctx); err != nil {
			return err
		}
		if d.drained() {
			d.warnOfRemains(ctx)
			d.cordoner.progress = d.progress() // so that Check agrees
			return poll.Retry(ctx, d.op, func(ctx context.Context) error { return d.cordoner.update(ctx, d.cordoner.outlast) })
		}
	}
}

// awaitDetach polls for as long as only VolumeAttachments show what the drain waits for.
func (d *nodeDrain) awaitDetach(ctx context.Context) error {
	awaited := func() bool { return d.volumes.blocker() != nil && len(d.volumes.inStatus()) == 0 }
	if !awaited() {
		return nil
	}
	d.reportWait(ctx)
	poll.Sleep(ctx, askAgain)
	return poll.Until(ctx, d.op, func(ctx context.Context) (belay.Progress, error) {
		if err := d.volumes.read(ctx); err != nil || !awaited() {
			return belay.Progress{Done: true}, err
		}
		d.reportWait(ctx)
		return belay.Progress{RetryAfter: askAgain}, nil
	})
}

func (d *nodeDrain) recheck(ctx context.Context) error {
	if err := poll.Retry(ctx, d.op, d.readLive); err != nil {
		return err
	}
	return d.cordoner.verify()
}

// undoOnFailure undoes the cordon after a failure, and returns the drain's error.
func (d *nodeDrain) undoOnFailure(ctx context.Context, timeout time.Duration, cause error) error {
	if cause == nil {
		return nil
	}
	if !d.options.Deadline.IsZero() && !time.Now().Before(d.options.Deadline) {
		cause = errclass.Final(cause) // the same call would fail at once
	}
	if blockers := d.blockers(); ctx.Err() != nil && len(blockers) > 0 {
		cause = fmt.Errorf("%w; waiting for %s", cause, blockers)
	}
	removed := d.pods.count((*trackedPod).touched)
	if removed > 0 {
		total := d.pods.count(func(p *trackedPod) bool { return p.touched() || p.Action != ActionSkip })
		cause = fmt.Errorf("%w; %d of %d pods were told to go, and can't be put back", cause, removed, total)
	}
	var plan undo.Plan
	if d.cordoner.patched != request.NotApplied {
		plan = undo.Plan{d.cordoner.undoStep()}
	}
	err := plan.Fail(ctx, d.op, timeout, cause)
	if failed := (*belay.Error)(nil); removed > 0 && !errors.As(err, &failed) {
		return &belay.Error{Op: d.op.String(), Cause: cause}
	}
	return err
}
