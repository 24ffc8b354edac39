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

// fate is what becomes of a message. One with several notices meets the greatest of their fates.
type fate int

const (
	deleted  fate = iota
	parked        // comes again once its lifecycle action has lapsed
	left          // comes again when its visibility runs out
	released      // comes again at once
	held          // stays hidden: it is still being handled
)

// leases keeps one source's messages hidden while they are handled, and then tells
// the source their fate. All its calls go out in batches, one round at a time, so
// that a late renewal can't undo a release.
type leases struct {
	source     Source
	op         *observe.Op
	visibility time.Duration

	mu   sync.Mutex
	byID map[string]*lease
}

type lease struct {
	message Message
	fate    fate
	due     time.Time // when the source is next to be called
	settled time.Time
}

// take reports whether m is new. If it is being handled already, only its receipt
// is kept, since the older one may no longer work.
func (ls *leases) take(m Message) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l, ok := ls.byID[m.identity()]; ok {
		l.message.Receipt = m.Receipt
		return false
	}
	ls.byID[m.identity()] = &lease{message: m, fate: held, due: time.Now().Add(ls.visibility / 3)}
	return true
}

func (ls *leases) settle(m Message, f fate) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if f == left {
		delete(ls.byID, m.identity())
		return
	}
	l := ls.byID[m.identity()]
	l.fate, l.due, l.settled = f, time.Now(), time.Now()
}

// keep serves the leases until idle is closed, which says that all are settled. It
// ignores the end of ctx, since work that is stopping still needs its message hidden.
func (ls *leases) keep(ctx context.Context, idle <-chan struct{}) {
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

// flush makes every call that is due, and returns how many leases remain.
func (ls *leases) flush(ctx context.Context) int {
	var calls errgroup.Group
	calls.SetLimit(flushCalls)
	for f, messages := range ls.due() {
		for batch := range slices.Chunk(messages, maxBatch) {
			calls.Go(func() error {
				ls.tell(ctx, f, batch)
				return nil
			})
		}
	}
	_ = calls.Wait() // tell reports its own errors

	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.byID)
}

func (ls *leases) due() map[fate][]Message {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	due, now := map[fate][]Message{}, time.Now()
	for _, l := range ls.byID {
		if !l.due.After(now) {
			due[l.fate] = append(due[l.fate], l.message)
		}
	}
	return due
}

func (ls *leases) tell(ctx context.Context, f fate, batch []Message) {
	ctx, cancel := poll.WithTimeout(ctx, callTimeout)
	defer cancel()
	var err error
	switch f {
	case deleted:
		err = ls.source.Delete(ctx, batch)
	case parked:
		err = ls.source.Hide(ctx, batch, outlastHook)
	case held:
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
		case l == nil || l.fate != f || l.message.Receipt != m.Receipt:
			// It moved on during the call, and is still due.
		case f == held && !belay.Retryable(err):
			l.due = time.Now().Add(ls.visibility / 3)
		case f != held && (!belay.Retryable(err) || time.Since(l.settled) > ls.visibility):
			delete(ls.byID, m.identity())
		}
	}
}
