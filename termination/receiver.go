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
	*responder
	source   Source
	inFlight *inFlight
	extra    chan struct{} // holds a token for each extra receiver
	busy     sync.WaitGroup
	lastErr  atomic.Pointer[error] // of the last receive
}

func newReceiver(r *responder, source Source) *receiver {
	return &receiver{
		responder: r, source: source, extra: make(chan struct{}, extraReceivers),
		inFlight: &inFlight{source: source, op: r.op, visibility: r.options.Visibility, byID: map[string]*delivery{}},
	}
}

// serve returns once ctx has ended and each message has been disposed of.
func (in *receiver) serve(ctx context.Context) error {
	idle := make(chan struct{})
	var keeper sync.WaitGroup
	keeper.Go(func() { in.inFlight.maintain(ctx, idle) })
	defer keeper.Wait()
	defer close(idle)
	defer in.busy.Wait()
	return in.listen(ctx)
}

// listen fails only if the source has never worked. After that, no trouble with
// the source is a reason to drop the instances that are being held.
func (in *receiver) listen(ctx context.Context) error {
	pauses := poll.NewBackoff("receive", 500*time.Millisecond, 5*time.Second)
	for worked := false; ctx.Err() == nil; {
		n, err := in.receive(ctx)
		if ctx.Err() != nil {
			break
		}
		in.lastErr.Store(&err)
		switch worked = worked || err == nil || n > 0; {
		case err == nil:
			pauses.Reset()
		case !worked && !belay.Retryable(err):
			return err
		default:
			in.op.Warn(ctx, "cannot receive", err)
			poll.Sleep(ctx, pauses.Next())
		}
	}
	return nil
}

// receive makes one call, starts on what it brings, and returns how much that was.
func (in *receiver) receive(ctx context.Context) (int, error) {
	messages, err := in.source.Receive(ctx, in.options.Visibility)
	if len(messages) >= maxBatch {
		in.addReceiver(ctx)
	}
	var fresh []Message
	for _, m := range messages {
		if in.inFlight.take(m) {
			fresh = append(fresh, m)
			// Before any of the batch is handled, since one message may cancel another.
			for _, n := range m.Notices {
				in.merger.supersede(n)
			}
			if !m.Sent.IsZero() {
				in.op.QueueDelay(ctx, time.Since(m.Sent))
			}
		}
	}
	tags := &lookup{done: make(chan struct{})}
	in.busy.Go(func() { in.lookUp(ctx, fresh, tags) })
	for _, m := range fresh {
		in.busy.Go(func() { in.inFlight.dispose(m, in.handleMessage(ctx, m, tags)) })
	}
	return len(messages), err
}

// addReceiver helps with a burst, so that an idle source costs one long poll at a time.
func (in *receiver) addReceiver(ctx context.Context) {
	select {
	case in.extra <- struct{}{}:
	default:
		return
	}
	in.busy.Go(func() {
		defer func() { <-in.extra }()
		for ctx.Err() == nil {
			// Trouble is for the first receiver to report and wait out.
			if n, _ := in.receive(ctx); n < maxBatch {
				return
			}
		}
	})
}
