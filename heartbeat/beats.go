package heartbeat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

// firstBeatTimeout is the longest that work waits for its first beat.
const firstBeatTimeout = 2 * time.Minute

// firstBeat proves that the action is active, and returns when the beat was sent.
func (h *Handle) firstBeat(ctx context.Context, p pace, began time.Time) (time.Time, error) {
	defer h.keeper.limiter.count(p)()
	limit := min(cmp.Or(p.heartbeat, firstBeatTimeout), firstBeatTimeout)
	ctx, cancel := poll.WithTimeout(ctx, limit)
	defer cancel()
	lapse := time.Now().Add(min(time.Until(began.Add(p.sureTimeout())), limit))
	h.lapse.Store(&lapse)
	return h.beatUntil(ctx, p, func(err error) bool { return !belay.Retryable(err) })
}

// keepAlive beats until the hold ends, and returns why if that is for it to say.
func (h *Handle) keepAlive(p pace, last time.Time) (err error) {
	for spread := true; err == nil; {
		if p.provisional {
			p, _ = h.choosePace(h.ctx, readQuietly) // it is too late to refuse an Interval that is too long
			spread = spread || !p.provisional
		}
		gap := p.interval
		if spread { // which keeps apart for good the holds that began, or left a backlog, together
			gap = poll.Spread(h.op.String(), gap) + 1
		}
		due := last.Add(gap)
		last, err = h.nextBeat(p, last, due)
		spread = last.Sub(due) > p.interval/10
	}
	return err
}

// nextBeat waits until one more beat is due, and gets it through before the hook lapses. Only
// a missing permission or the end of the action stops it: bad credentials may be renewed in time.
func (h *Handle) nextBeat(p pace, last, due time.Time) (time.Time, error) {
	defer h.keeper.limiter.count(p)()
	ctx, lapse := h.ctx, last.Add(p.sureTimeout())
	if h.lapse.Store(&lapse); !poll.Sleep(ctx, time.Until(due)) {
		return last, ctx.Err()
	}
	if p.heartbeat > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, lapse, lost(fmt.Errorf("no heartbeat got through for %s", p.heartbeat)))
		defer cancel()
	}
	sent, err := h.beatUntil(ctx, p, func(err error) bool {
		return isLost(err) || (errors.Is(err, belay.ErrDenied) && !errors.Is(err, errclass.ErrCredentials))
	})
	if err != nil {
		return sent, errclass.Final(err)
	}
	return sent, nil
}

// beatUntil tries to beat until that works, fails for good, or ctx ends. Its pauses fit the hook's timeout.
func (h *Handle) beatUntil(ctx context.Context, p pace, final func(error) bool) (sent time.Time, err error) {
	room := max(p.sureTimeout()-p.interval, p.sureTimeout()/10) // for retries, once a beat is due
	longest := min(room/10, 15*time.Second)
	pauses := poll.NewBackoff(h.op.String(), min(longest, 500*time.Millisecond), longest)
	var last error
	pause := func() time.Duration {
		if remaining := time.Until(*h.lapse.Load()); remaining > 0 && awserr.Throttled(last) {
			return min(pauses.Next(), remaining/20) // the limiter keeps the rate, and must see who is about to lapse
		}
		return pauses.Next()
	}
	err = poll.Persist(ctx, h.op, pause, final, func(ctx context.Context) error {
		last = h.keeper.limiter.do(ctx, h.op, *h.lapse.Load(), func() error {
			sent = time.Now()
			return h.beat(ctx, min(max(room/3, time.Second), callTimeout), sendOnce)
		})
		return last
	})
	return sent, err
}
