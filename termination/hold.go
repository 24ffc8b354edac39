package termination

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/internal/poll"
)

const (
	// actionWait is how long an action may take to begin. Load balancers deregister
	// the instance first, which can take an hour.
	actionWait = 2 * time.Hour
	// actionPoll is a third of the shortest timeout that a hook can have.
	actionPoll = 10 * time.Second
)

// holdResult is how one attempt at a hold went.
type holdResult struct {
	err        error
	started    bool
	unfinished error // the work's
	timedOut   bool
}

// underHold runs work while n's action is held, and gives n the action's deadline. It
// starts nothing for the repeat of a finished action, which can't be held.
func (r *responder) underHold(ctx context.Context, n *Notice, work Func) outcome {
	key := n.key() // before it has a deadline
	h := r.hold(ctx, n, work)
	// A token shows that the action has begun. The metadata service gives none, and
	// tells of a termination as soon as the group has decided on it.
	if n.Token == "" && n.Kind == KindTerminate && !n.MayReturn() {
		if !h.started && !errors.Is(h.err, heartbeat.ErrExpired) && !r.handled.Has(key) && ctx.Err() == nil {
			h = r.workBeforeHold(ctx, n, work, h.err)
		}
		if h.err == nil {
			r.handled.Add(key, struct{}{})
		}
	}

	switch {
	case h.err == nil:
		return done()
	case errors.Is(h.err, heartbeat.ErrLost) && h.unfinished != nil:
		return failed(deleted, h.err)
	case errors.Is(h.err, heartbeat.ErrLost):
		return skipped(deleted, "its action is over")
	case !h.timedOut:
		return failed(redeliverAfterVisibility, h.err)
	case r.options.timeoutResult(*n) == heartbeat.Leave:
		// Delivered again any sooner, the message would start the beats again.
		return failed(redeliverAfterHook, h.err)
	}
	return r.completeTimedOut(ctx, *n, h.unfinished)
}

// hold runs work under n's action, and completes that if work succeeds.
func (r *responder) hold(ctx context.Context, n *Notice, work Func) (h holdResult) {
	h.err = r.keeper.Hold(ctx, n.Action(), func(held context.Context) error {
		h.started, n.Deadline = true, r.hookDeadline(held, *n)
		h.unfinished = work(held, *n)
		h.timedOut = h.unfinished != nil && held.Err() == nil
		return h.unfinished
	}, r.forward)
	return h
}

// workBeforeHold does the work of an action that can't be held yet, and perhaps never
// can. Beside that it keeps trying the hold. Work that is unfinished by then starts
// again under it, since only now is its deadline known.
func (r *responder) workBeforeHold(ctx context.Context, n *Notice, work Func, why error) holdResult {
	r.op.Emit(ctx, belay.Event{
		Step: belay.StepWarn, Resource: n.resource(), Err: why, Detail: *n,
		Message: "working unheld until hook " + n.Hook + " of group " + n.Group + " can be held",
	})
	n.Deadline = r.hookDeadline(context.WithoutCancel(ctx), *n)
	unheld, stop := context.WithCancel(ctx)
	defer stop()
	result := make(chan error, 1)
	go func(n Notice) { result <- work(unheld, n) }(*n)
	adopt := func(held context.Context, n Notice) error {
		stop()
		if err := <-result; !errors.Is(err, context.Canceled) {
			return err
		}
		return work(held, n)
	}

	h := holdResult{err: why}
	for began := time.Now(); time.Since(began) < actionWait && poll.Sleep(ctx, poll.Jitter(n.InstanceID, actionPoll)); {
		n.Time = time.Now() // which the global timeout counts from
		if h = r.hold(ctx, n, adopt); h.started {
			return h
		}
	}
	if h.unfinished = <-result; ctx.Err() != nil {
		h.err = ctx.Err() // the action may yet begin, for the next process to hold
	} else {
		h.err = errors.Join(h.err, h.unfinished)
	}
	return h
}

func (r *responder) forward(o *heartbeat.HoldOptions) { o.OnEvent = r.op.Forward }

// hookDeadline is when the instance goes ahead, as far as is known.
func (r *responder) hookDeadline(held context.Context, n Notice) time.Time {
	deadline, known := held.Deadline()
	if own := time.Now().Add(r.options.timeout(n)); r.options.timeoutResult(n) != heartbeat.Leave && (!known || own.Before(deadline)) {
		return own
	}
	return deadline
}

// completeTimedOut ends an action whose time is up as the options say.
func (r *responder) completeTimedOut(ctx context.Context, n Notice, cause error) outcome {
	limited, cancel := poll.WithTimeout(ctx, r.options.Visibility)
	defer cancel()
	err := poll.Retry(limited, r.op, func(ctx context.Context) error {
		return r.keeper.Complete(ctx, n.Action(), r.options.timeoutResult(n), r.forward)
	})
	if err != nil && !errors.Is(err, heartbeat.ErrLost) {
		return failed(redeliverAfterHook, errors.Join(cause, err))
	}
	return failed(deleted, cause)
}
