package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
)

// Handle is an action that is being kept alive. End it with [Handle.Complete] or
// [Handle.Stop]. It is safe for concurrent use.
type Handle struct {
	operation
	pace pace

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
	ctx, o, invalid := k.begin(ctx, "hold lifecycle action", action, opts)
	defer o.op.End(ctx, &err)
	if invalid != nil {
		return nil, invalid
	}
	return o.start(ctx)
}

func (o operation) start(ctx context.Context) (*Handle, error) {
	began := o.action.Started
	if began.IsZero() {
		began = time.Now()
	}
	p, err := o.choosePace(ctx)
	if err != nil {
		return nil, err
	}
	h := &Handle{operation: o, pace: p, stopped: make(chan struct{})}
	h.expiry = errclass.New(fmt.Sprintf("%v: AWS holds it for at most %s", ErrExpired, p.global), false, ErrExpired, ErrLost, belay.ErrTimeout)
	if p.global > 0 && time.Since(began) >= p.global {
		return nil, h.expiry
	}
	first, err := h.firstBeat(ctx)
	if err != nil {
		return nil, err
	}

	release := context.CancelFunc(func() {})
	if p.global > 0 {
		ctx, release = context.WithDeadlineCause(ctx, began.Add(p.global), h.expiry)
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
	if err := result.clean(); err != nil {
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
		err := h.complete(ctx, result)
		if isLost(err) && perhapsSent {
			// The attempt whose reply we missed has ended it, unless its time ran out first.
			if endCause := h.endCause(); isLost(endCause) && !inactive(endCause) {
				return endCause
			}
			return nil
		}
		perhapsSent = perhapsSent || request.OutcomeOf(err) != request.NotApplied
		return err
	}
}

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

// beatUntil tries to beat until that works, fails for good, or ctx ends. Its pauses fit the hook's timeout.
func (h *Handle) beatUntil(ctx context.Context, final func(error) bool) (sent time.Time, err error) {
	room := max(h.pace.sureTimeout()-h.pace.interval, h.pace.sureTimeout()/10) // for retries, once a beat is due
	longest := min(room/10, 15*time.Second)
	pauses := poll.NewBackoff(h.op.String(), min(longest, 500*time.Millisecond), longest)
	err = poll.Persist(ctx, h.op, pauses, final, func(ctx context.Context) error {
		sent = time.Now()
		return h.beat(ctx, min(max(room/3, time.Second), callTimeout), sendOnce)
	})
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
