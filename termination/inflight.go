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
	deleted  disposition = iota
	parked               // comes again once its lifecycle action has lapsed
	left                 // comes again when its visibility runs out
	released             // comes again at once
	handling             // stays hidden: it is still being handled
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
func (ls *inFlight) take(m Message) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l, ok := ls.byID[m.identity()]; ok {
		l.message.Receipt = m.Receipt
		return false
	}
	ls.byID[m.identity()] = &delivery{message: m, disposition: handling, due: time.Now().Add(ls.visibility / 3)}
	return true
}

func (ls *inFlight) dispose(m Message, f disposition) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if f == left {
		delete(ls.byID, m.identity())
		return
	}
	l := ls.byID[m.identity()]
	l.disposition, l.due, l.disposed = f, time.Now(), time.Now()
}

// maintain serves the messages until idle is closed, which says that all are disposed of. It
// ignores the end of ctx, since work that is stopping still needs its message hidden.
func (ls *inFlight) maintain(ctx context.Context, idle <-chan struct{}) {
	ctx = context.WithoutCancel(ctx)
	tick := time.NewTicker(flushInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			ls.flush(ctx)
		case <-idle:
			ctx, cancel := poll.WithTimeout(ctx, callTimeout)
			defer cancel()
			for ls.flush(ctx) > 0 && poll.Sleep(ctx, flushInterval) {
				continue
			}
			return
		}
	}
}

// flush makes every call that is due, and returns how many messages remain.
func (ls *inFlight) flush(ctx context.Context) int {
	var calls errgroup.Group
	calls.SetLimit(flushCalls)
	for f, messages := range ls.due() {
		for batch := range slices.Chunk(messages, maxBatch) {
			calls.Go(func() error {
				ls.send(ctx, f, batch)
				return nil
			})
		}
	}
	_ = calls.Wait() // send reports its own errors

	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.byID)
}

func (ls *inFlight) due() map[disposition][]Message {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	due, now := map[disposition][]Message{}, time.Now()
	for _, l := range ls.byID {
		if !l.due.After(now) {
			due[l.disposition] = append(due[l.disposition], l.message)
		}
	}
	return due
}

func (ls *inFlight) send(ctx context.Context, f disposition, batch []Message) {
	ctx, cancel := poll.WithTimeout(ctx, callTimeout)
	defer cancel()
	var err error
	switch f {
	case deleted:
		err = ls.source.Delete(ctx, batch)
	case parked:
		err = ls.source.Hide(ctx, batch, outlastHook)
	case handling:
		err = ls.source.Hide(ctx, batch, ls.visibility)
	default:
		err = ls.source.Hide(ctx, batch, 0)
	}
	if err != nil {
		ls.op.Warn(ctx, "messages may be delivered again", err)
	}

	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, m := range batch {
		l := ls.byID[m.identity()]
		switch {
		case l == nil || l.disposition != f || l.message.Receipt != m.Receipt:
			// It moved on during the call, and is still due.
		case f == handling && !belay.Retryable(err):
			l.due = time.Now().Add(ls.visibility / 3)
		case f != handling && (!belay.Retryable(err) || time.Since(l.disposed) > ls.visibility):
			delete(ls.byID, m.identity())
		}
	}
}
