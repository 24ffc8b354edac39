package heartbeat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// Handle is an action that is being kept alive. End it with [Handle.Complete] or
// [Handle.Stop]. It is safe for concurrent use.
type Handle struct {
	keeper  *Keeper
	op      *observe.Op
	action  Action
	options HoldOptions
	pace    pace

	ctx     context.Context
	cancel  context.CancelCauseFunc
	stopped chan struct{}
	// expiry is the cause of ctx at the global timeout, and failure the cause if the
	// beats gave up. They tell this action's end from that of a hold around it.
	expiry  error
	failure atomic.Pointer[error]
}

// Start beats once, and then goes on beating in the background until the handle
// is ended, ctx ends or the action is lost. If the action is already over, as
// after a replayed message, it fails with [ErrLost] and starts nothing.
func (k *Keeper) Start(ctx context.Context, action Action, opts ...func(*HoldOptions)) (_ *Handle, err error) {
	o := check.Options(opts)
	invalid := cmp.Or(action.clean(), o.clean())
	ctx, op := k.observer.Begin(ctx, "hold lifecycle action", action.resource(), o.OnEvent)
	defer op.End(ctx, &err)
	if invalid != nil {
		return nil, invalid
	}
	return k.start(ctx, op, action, o)
}

func (k *Keeper) start(ctx context.Context, op *observe.Op, a Action, o HoldOptions) (*Handle, error) {
	if a.Started.IsZero() {
		a.Started = time.Now()
	}
	p, err := k.paceFor(ctx, op, a, o)
	if err != nil {
		return nil, err
	}
	h := &Handle{keeper: k, op: op, action: a, options: o, pace: p, stopped: make(chan struct{})}
	h.expiry = errclass.New(fmt.Sprintf("%v: AWS holds it for at most %s", ErrExpired, p.global), false, ErrExpired, ErrLost, belay.ErrTimeout)
	if p.global > 0 && time.Since(a.Started) >= p.global {
		return nil, h.expiry
	}
	first, err := h.firstBeat(ctx)
	if err != nil {
		return nil, err
	}

	release := context.CancelFunc(func() {})
	if p.global > 0 {
		ctx, release = context.WithDeadlineCause(ctx, a.Started.Add(p.global), h.expiry)
	}
	h.ctx, h.cancel = context.WithCancelCause(ctx)
	go func() {
		defer close(h.stopped)
		defer release()
		if err := h.keepAlive(first); h.ctx.Err() == nil {
			h.failure.Store(&err)
			h.cancel(err)
		}
	}()
	return h, nil
}

// Context returns the context for the work. Its deadline is the action's global
// timeout, where that is known. It ends with the hold, and [context.Cause] then
// says why: [ErrLost], [ErrExpired], [belay.ErrDenied] or a plain cancellation.
func (h *Handle) Context() context.Context { return h.ctx }

// Stop ends the beats and leaves the action waiting. Once it returns, no
// goroutine remains and no beat is sent. It may be called again, or after Complete.
func (h *Handle) Stop() {
	h.cancel(nil)
	<-h.stopped
}

// Complete ends the action with [Continue] or [Abandon], and stops the handle. It
// retries for up to CompleteTimeout, and the beats go on meanwhile. Pass it a
// context that outlives [Handle.Context].
func (h *Handle) Complete(ctx context.Context, result Result) (err error) {
	ctx, op := h.keeper.observer.Begin(ctx, "complete lifecycle action", h.action.resource(), nil) // events go through h.op
	defer op.End(ctx, &err)
	if err := result.cleanFinal(); err != nil {
		return err
	}
	return h.completeAndStop(ctx, result)
}

func (h *Handle) completeAndStop(ctx context.Context, result Result) error {
	defer h.Stop()
	if endCause := h.endCause(); isLost(endCause) {
		return endCause
	}
	ctx, cancel := poll.WithTimeout(ctx, h.options.CompleteTimeout)
	defer cancel()
	return poll.Retry(ctx, h.op, h.completion(result))
}

// completion returns a call that completes the action, and can be repeated.
func (h *Handle) completion(result Result) func(context.Context) error {
	perhapsSent := false
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := h.keeper.complete(ctx, h.op, h.action, result)
		if isLost(err) && perhapsSent {
			// The attempt whose reply we missed has ended it, unless its time ran out first.
			if endCause := h.endCause(); isLost(endCause) && !notActive(endCause) {
				return endCause
			}
			return nil
		}
		perhapsSent = perhapsSent || !awserr.Rejected(err)
		return err
	}
}

// callTimeout keeps one hung call from using up the time for retries.
const callTimeout = 10 * time.Second

// firstBeat proves that the action is active, and returns when the beat was sent.
func (h *Handle) firstBeat(ctx context.Context) (time.Time, error) {
	ctx, cancel := poll.WithTimeout(ctx, min(h.pace.sureTimeout(), 2*time.Minute))
	defer cancel()
	return h.beatUntil(ctx, func(err error) bool { return !belay.Retryable(err) })
}

// keepAlive beats until the hold ends, and returns why if that is for it to say.
func (h *Handle) keepAlive(last time.Time) error {
	// The first gap is random, which spreads holds that began together for good.
	gap := poll.Spread(h.op.String(), h.pace.interval) + 1
	for poll.Sleep(h.ctx, time.Until(last.Add(gap))) {
		var err error
		if last, err = h.nextBeat(last); err != nil {
			return err
		}
		gap = h.pace.interval
	}
	return nil
}

// nextBeat gets one more beat through before the hook lapses. Only a denial or
// the end of the action stops it: even expired credentials may be renewed in time.
func (h *Handle) nextBeat(last time.Time) (time.Time, error) {
	ctx := h.ctx
	if h.pace.heartbeat > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, last.Add(h.pace.heartbeat),
			lost(fmt.Errorf("no heartbeat got through for %s", h.pace.heartbeat)))
		defer cancel()
	}
	sent, err := h.beatUntil(ctx, func(err error) bool { return isLost(err) || errors.Is(err, belay.ErrDenied) })
	if err != nil {
		return sent, errclass.Final(err)
	}
	return sent, nil
}

// beatUntil tries to beat until that works, fails for good, or ctx ends. It paces
// itself, since poll's pauses know nothing of the hook's timeout.
func (h *Handle) beatUntil(ctx context.Context, final func(error) bool) (sent time.Time, err error) {
	room := max(h.pace.sureTimeout()-h.pace.interval, h.pace.sureTimeout()/10) // for retries, once a beat is due
	longest := min(room/10, 15*time.Second)
	pauses := poll.NewBackoff(h.op.String(), min(longest, 500*time.Millisecond), longest)
	var last error
	err = poll.Until(ctx, h.op, func(ctx context.Context) (belay.Progress, error) {
		call, cancel := context.WithTimeout(ctx, min(max(room/3, time.Second), callTimeout))
		defer cancel()
		sent = time.Now()
		err := h.keeper.beat(call, h.op, h.action, sendOnce)
		if err == nil || final(err) || ctx.Err() != nil {
			return belay.Progress{Done: true}, err
		}
		last = err
		h.op.Emit(ctx, belay.Event{Step: belay.StepRetry, Message: "heartbeat failed, will try again", Err: err})
		return belay.Progress{RetryAfter: pauses.Next()}, nil
	})
	if err != nil && ctx.Err() != nil {
		err = errclass.Stopped(ctx, last)
	}
	return sent, err
}

// endCause returns why this hold has ended by itself, or nil if it has not.
func (h *Handle) endCause() error {
	if err := h.failure.Load(); err != nil {
		return *err
	}
	if errors.Is(context.Cause(h.ctx), h.expiry) {
		return h.expiry
	}
	return nil
}

func isLost(err error) bool { return errors.Is(err, ErrLost) }
