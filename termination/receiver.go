package termination

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/poll"
)

// extraReceivers is how many join the first while a source gives full batches.
const extraReceivers = 7

// receiver takes in one source's messages, and has each handled in a goroutine of its own.
type receiver struct {
	responder *responder
	source    Source
	inFlight  *inFlight
	extra     chan struct{} // holds a token for each extra receiver
	busy      sync.WaitGroup
	lastErr   atomic.Pointer[error] // of the last receive
}

func newReceiver(r *responder, source Source) *receiver {
	return &receiver{
		responder: r, source: source, extra: make(chan struct{}, extraReceivers),
		inFlight: &inFlight{source: source, op: r.op, visibility: r.options.Visibility, byID: map[string]*delivery{}},
	}
}

// serve returns once ctx has ended and each message has been disposed of.
func (rc *receiver) serve(ctx context.Context) error {
	idle := make(chan struct{})
	var upkeep sync.WaitGroup
	upkeep.Go(func() { rc.inFlight.maintain(ctx, idle) })
	defer upkeep.Wait()
	defer close(idle)
	defer rc.busy.Wait()
	return rc.listen(ctx)
}

// listen fails only if the source has never worked. After that, no trouble with
// the source is a reason to drop the instances that are being held.
func (rc *receiver) listen(ctx context.Context) error {
	pauses := poll.NewBackoff("receive", 500*time.Millisecond, 5*time.Second)
	var credentials poll.Credentials
	for worked := false; ctx.Err() == nil; {
		n, err := rc.receive(ctx)
		if err = credentials.Check(err); ctx.Err() != nil {
			break
		}
		rc.lastErr.Store(&err)
		switch worked = worked || err == nil || n > 0; {
		case err == nil:
			pauses.Reset()
		case !worked && !belay.Retryable(err):
			return err
		default:
			rc.responder.op.Warn(ctx, "cannot receive", err)
			poll.Sleep(ctx, pauses.Next())
		}
	}
	return nil
}

// receive makes one call, starts on what it brings, and returns how much that was.
func (rc *receiver) receive(ctx context.Context) (int, error) {
	r := rc.responder
	messages, err := rc.source.Receive(ctx, r.options.Visibility)
	if len(messages) >= maxBatch {
		rc.addReceiver(ctx)
	}
	var fresh []Message
	var notices []Notice
	for _, m := range messages {
		if rc.inFlight.take(m) {
			fresh, notices = append(fresh, m), append(notices, m.Notices...)
			if !m.Sent.IsZero() {
				r.op.QueueDelay(ctx, time.Since(m.Sent))
			}
		}
	}
	// Before any of the batch is handled, since one message may cancel another.
	for _, n := range notices {
		r.merger.supersede(n)
	}
	tags := r.lookUpTags(ctx, notices, &rc.busy)
	for _, m := range fresh {
		rc.busy.Go(func() {
			how := r.dispatch(ctx, m, tags)
			rc.inFlight.dispose(m, how)
		})
	}
	return len(messages), err
}

// addReceiver helps with a burst, so that an idle source costs one long poll at a time.
func (rc *receiver) addReceiver(ctx context.Context) {
	select {
	case rc.extra <- struct{}{}:
	default:
		return
	}
	rc.busy.Go(func() {
		defer func() { <-rc.extra }()
		for ctx.Err() == nil {
			// Trouble is for the first receiver to report and wait out.
			if n, _ := rc.receive(ctx); n < maxBatch {
				return
			}
		}
	})
}
