package heartbeat

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

const (
	// throttleLasts is how long calls take turns after the last that was throttled.
	throttleLasts = time.Minute
	// leastRate, in calls a second, leaves a few holds room for their retries.
	leastRate = 5
	// catchUp is how much lateness of its timers the limiter makes up for.
	catchUp = 20 * time.Millisecond
	// tallyOver is how long accepted calls are counted, before they are compared with the need.
	tallyOver = 10 * time.Second
)

// limiter paces all of a Keeper's holds together. It holds no call up until AWS throttles
// one. From then on calls take turns, the one that is nearest to its lapse first.
//
// AWS doesn't say what an account's limit is, so the rate seeks it: down by one for a
// call that is throttled, and up by a half for one that is not. It has no goroutine:
// the first waiter keeps the time.
type limiter struct {
	mu    sync.Mutex
	holds int
	need  float64 // the calls a second that keep every hold from lapsing

	throttled time.Time // when a call last was
	rate      float64
	peak      float64   // the highest rate that a backlog has called for
	next      time.Time // the next turn
	waiting   []*waiter // earliest lapse first

	accepted        int
	tallied, warned time.Time
}

type waiter struct {
	lapse time.Time
	first chan struct{} // told when it may have become the first
}

// count adds a hold to the need, until release is called.
func (l *limiter) count(p pace) (release func()) {
	if p.provisional {
		return func() {} // its need is soon known, and a guess would crowd out the call that tells it
	}
	add := func(holds int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holds, l.need = l.holds+holds, l.need+float64(holds)/p.sureTimeout().Seconds()
	}
	add(1)
	return func() { add(-1) }
}

// do makes a call in its turn, for an action that lapses at the given time.
func (l *limiter) do(ctx context.Context, op *observe.Op, lapse time.Time, call func() error) error {
	if w := l.enter(lapse); w != nil && !l.await(ctx, w) {
		return errclass.Stopped(ctx, nil)
	}
	err := call()
	if overload := l.adapt(err); overload != nil {
		op.Warn(ctx, "lifecycle actions may lapse", overload)
	}
	return err
}

// enter returns nil if the call need not wait.
func (l *limiter) enter(lapse time.Time) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pacing() {
		return nil
	}
	if len(l.waiting) == 0 { // idle time says nothing of the limit
		l.accepted, l.tallied = 0, time.Now()
	}
	w := &waiter{lapse, make(chan struct{}, 1)}
	i := sort.Search(len(l.waiting), func(i int) bool { return l.waiting[i].lapse.After(lapse) })
	l.waiting = slices.Insert(l.waiting, i, w)
	return w
}

func (l *limiter) pacing() bool { return len(l.waiting) > 0 || time.Since(l.throttled) < throttleLasts }

// await reports whether w's turn came before ctx ended.
func (l *limiter) await(ctx context.Context, w *waiter) bool {
	defer l.leave(w)
	for ctx.Err() == nil {
		taken, due := l.takeTurn(w)
		if taken {
			return true
		}
		select {
		case <-due:
		case <-w.first:
		case <-ctx.Done():
		}
	}
	return false
}

// takeTurn takes the next turn if it is w's. If that is still to come, due tells when.
func (l *limiter) takeTurn(w *waiter) (taken bool, due <-chan time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch wait := time.Until(l.next); {
	case l.waiting[0] != w:
		return false, nil
	case wait > 0:
		return false, time.After(wait)
	case wait < -catchUp:
		l.next = time.Now()
	}
	l.next = l.next.Add(time.Duration(float64(time.Second) / l.rate))
	return true, nil
}

func (l *limiter) leave(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.waiting, w); i == 0 {
		l.waiting = l.waiting[1:]
	} else {
		l.waiting = slices.Delete(l.waiting, i, i+1)
	}
	if len(l.waiting) > 0 {
		select {
		case l.waiting[0].first <- struct{}{}:
		default:
		}
	}
}

// adapt changes the rate by a call's result, and at times returns an [ErrOverloaded].
func (l *limiter) adapt(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch throttled := awserr.Throttled(err); {
	case throttled && !l.pacing():
		l.throttled, l.rate, l.peak = time.Now(), 0, 0
	case throttled:
		l.throttled, l.rate = time.Now(), l.rate-1
	case len(l.waiting) > 0:
		l.accepted, l.rate = l.accepted+1, l.rate+0.5
		l.peak = max(l.peak, l.rate)
	default:
		l.rate = min(l.rate+0.5, max(l.rate, l.peak))
	}
	// Never below three beats a timeout, since throttling may be others' doing, and not ease if we slow down.
	l.rate = max(l.rate, 3*l.need, leastRate)

	elapsed := time.Since(l.tallied)
	if elapsed < tallyOver {
		return nil
	}
	carried := float64(l.accepted) / elapsed.Seconds()
	l.accepted, l.tallied = 0, time.Now()
	if len(l.waiting) == 0 || carried >= l.need || time.Since(l.warned) < throttleLasts {
		return nil
	}
	l.warned = time.Now()
	return fmt.Errorf("%w: %d holds need %.1f calls a second, and AWS accepts %.1f", ErrOverloaded, l.holds, l.need, carried)
}
