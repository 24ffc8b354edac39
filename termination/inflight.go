package termination

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

const (
	flushInterval = time.Second // how long an acknowledgement waits for others to share its call
	flushCalls    = 32          // at once
	callTimeout   = 5 * time.Second
	// outlastHook is longer than any hook waits for a heartbeat.
	outlastHook = 2*time.Hour + time.Minute
)

// disposition is what becomes of a message. One with several notices gets the greatest of their dispositions.
type disposition int

const (
	deleted                  disposition = iota
	redeliverAfterHook                   // comes again once its lifecycle action has lapsed
	redeliverAfterVisibility             // comes again when its visibility runs out
	redeliverNow                         // comes again at once
	handling                             // stays hidden: it is still being handled
)

// inFlight keeps one source's messages hidden while they are handled, and then tells
// the source their disposition. All its calls go out in batches, one round at a time, so
// that a late renewal can't undo a release.
type inFlight struct {
	source     Source
	op         *observe.Op
	visibility time.Duration

	mu   sync.Mutex
	byID map[string]*delivery
}

type delivery struct {
	message     Message
	disposition disposition
	due         time.Time // when the source is next to be called
	disposed    time.Time
}

// take reports whether m is new. If it is being handled already, only its receipt
// is kept, since the older one may no longer work.
func (fl *inFlight) take(m Message) bool {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if d, ok := fl.byID[m.identity()]; ok {
		d.message.Receipt = m.Receipt
		return false
	}
	fl.byID[m.identity()] = &delivery{message: m, disposition: handling, due: time.Now().Add(fl.visibility / 3)}
	return true
}

func (fl *inFlight) dispose(m Message, how disposition) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if how == redeliverAfterVisibility {
		delete(fl.byID, m.identity())
		return
	}
	d := fl.byID[m.identity()]
	d.disposition, d.due, d.disposed = how, time.Now(), time.Now()
}

// maintain serves the messages until idle is closed, which says that all are disposed of. It
// ignores the end of ctx, since work that is stopping still needs its message hidden.
func (fl *inFlight) maintain(ctx context.Context, idle <-chan struct{}) {
	ctx = context.WithoutCancel(ctx)
	tick := time.NewTicker(flushInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			fl.flush(ctx)
		case <-idle:
			ctx, cancel := poll.WithTimeout(ctx, callTimeout)
			defer cancel()
			for fl.flush(ctx) > 0 && poll.Sleep(ctx, flushInterval) {
				continue
			}
			return
		}
	}
}

// flush makes every call that is due, and returns how many messages remain.
func (fl *inFlight) flush(ctx context.Context) int {
	var calls errgroup.Group
	calls.SetLimit(flushCalls)
	for how, messages := range fl.due() {
		for batch := range slices.Chunk(messages, maxBatch) {
			calls.Go(func() error {
				fl.send(ctx, how, batch)
				return nil
			})
		}
	}
	_ = calls.Wait() // send reports its own errors

	fl.mu.Lock()
	defer fl.mu.Unlock()
	return len(fl.byID)
}

func (fl *inFlight) due() map[disposition][]Message {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	due, now := map[disposition][]Message{}, time.Now()
	for _, d := range fl.byID {
		if !d.due.After(now) {
			due[d.disposition] = append(due[d.disposition], d.message)
		}
	}
	return due
}

func (fl *inFlight) send(ctx context.Context, how disposition, batch []Message) {
	ctx, cancel := poll.WithTimeout(ctx, callTimeout)
	defer cancel()
	var err error
	switch how {
	case deleted:
		err = fl.source.Delete(ctx, batch)
	case redeliverAfterHook:
		err = fl.source.Hide(ctx, batch, outlastHook)
	case handling:
		err = fl.source.Hide(ctx, batch, fl.visibility)
	default:
		err = fl.source.Hide(ctx, batch, 0)
	}
	if err != nil {
		fl.op.Warn(ctx, "messages may be delivered again", err)
	}

	fl.mu.Lock()
	defer fl.mu.Unlock()
	for _, m := range batch {
		d := fl.byID[m.identity()]
		switch {
		case d == nil || d.disposition != how || d.message.Receipt != m.Receipt:
			// It moved on during the call, and is still due.
		case how == handling && !belay.Retryable(err):
			d.due = time.Now().Add(fl.visibility / 3)
		case how != handling && (!belay.Retryable(err) || time.Since(d.disposed) > fl.visibility):
			delete(fl.byID, m.identity())
		}
	}
}
