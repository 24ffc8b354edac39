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

// inbox takes in one source's messages, and has each handled in a goroutine of its own.
type inbox struct {
	*run
	source  Source
	leases  *leases
	extra   chan struct{} // holds a token for each extra receiver
	busy    sync.WaitGroup
	trouble atomic.Pointer[error] // of the last receive
}

func newInbox(r *run, source Source) *inbox {
	return &inbox{
		run: r, source: source, extra: make(chan struct{}, extraReceivers),
		leases: &leases{source: source, op: r.op, visibility: r.options.Visibility, byID: map[string]*lease{}},
	}
}

// serve returns once ctx has ended and each message has met its fate.
func (in *inbox) serve(ctx context.Context) error {
	idle := make(chan struct{})
	var keeper sync.WaitGroup
	keeper.Go(func() { in.leases.keep(ctx, idle) })
	defer keeper.Wait()
	defer close(idle)
	defer in.busy.Wait()
	return in.listen(ctx)
}

// listen fails only if the source has never worked. After that, no trouble with
// the source is a reason to drop the instances that are being held.
func (in *inbox) listen(ctx context.Context) error {
	pauses := poll.NewBackoff("receive", 500*time.Millisecond, 5*time.Second)
	for worked := false; ctx.Err() == nil; {
		n, err := in.receive(ctx)
		if ctx.Err() != nil {
			break
		}
		in.trouble.Store(&err)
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
func (in *inbox) receive(ctx context.Context) (int, error) {
	messages, err := in.source.Receive(ctx, in.options.Visibility)
	if len(messages) >= maxBatch {
		in.addReceiver(ctx)
	}
	var fresh []Message
	for _, m := range messages {
		if in.leases.take(m) {
			fresh = append(fresh, m)
			// Before any of the batch is handled, since one message may cancel another.
			for _, n := range m.Notices {
				in.jobs.supersede(n)
			}
			if !m.Sent.IsZero() {
				in.op.QueueDelay(ctx, time.Since(m.Sent))
			}
		}
	}
	tags := &lookup{done: make(chan struct{})}
	in.busy.Go(func() { in.lookUp(ctx, fresh, tags) })
	for _, m := range fresh {
		in.busy.Go(func() { in.leases.settle(m, in.handleMessage(ctx, m, tags)) })
	}
	return len(messages), err
}

// addReceiver helps with a burst, so that an idle source costs one long poll at a time.
func (in *inbox) addReceiver(ctx context.Context) {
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
