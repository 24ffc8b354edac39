package termination

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay/internal/errclass"
)

var errOvertaken = errors.New("overtaken by a notice with an earlier deadline")

// merger merges the notices of each instance into one piece of work. It has no
// goroutine: the notice with the earliest deadline does the work in its own, under
// its own hold, while the others wait for the result.
type merger struct {
	mu           sync.Mutex
	byInstance   map[string]*instanceWork
	latestEvents latestEvents
}

type instanceWork struct {
	waiters []*waiter
	done    bool
	leader  *waiter                 // whose work is running, if any's is
	stop    context.CancelCauseFunc // stops that work
	changed chan struct{}           // closed and replaced when a waiter may be able to go on
}

// waiter is one notice that waits for its instance's work.
type waiter struct {
	notice   Notice
	deadline time.Time
	cancel   context.CancelCauseFunc
}

// do returns nil once work has succeeded for n's instance, whether the call that
// succeeded was this one's or another's. One failing leaves the others their turn.
func (js *merger) do(ctx context.Context, n Notice, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c := &waiter{notice: n, cancel: cancel}
	c.deadline, _ = ctx.Deadline()
	j := js.join(c)
	if j == nil {
		return SkipWork
	}
	defer js.leave(j, c)

	for {
		turn, changed, done := js.ask(ctx, j, c)
		switch {
		case done:
			return nil
		case turn != nil:
			err := work(turn)
			js.endTurn(j, err == nil)
			if err == nil || !errors.Is(context.Cause(turn), errOvertaken) {
				return err
			}
		case ctx.Err() != nil:
			return errclass.Stopped(ctx, nil)
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// join returns nil for maintenance that has been cancelled or moved.
func (js *merger) join(c *waiter) *instanceWork {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.latestEvents.overrules(c.notice) {
		return nil
	}
	j := js.byInstance[c.notice.InstanceID]
	if j == nil || j.done {
		j = &instanceWork{changed: make(chan struct{})}
		js.byInstance[c.notice.InstanceID] = j
	}
	j.waiters = append(j.waiters, c)
	if j.leader != nil && c.deadline.Before(j.leader.deadline) {
		j.stop(errOvertaken)
	}
	return j
}

// ask gives c a context to work under if it is its turn, and else a channel to wait on.
func (js *merger) ask(ctx context.Context, j *instanceWork, c *waiter) (turn context.Context, changed <-chan struct{}, done bool) {
	js.mu.Lock()
	defer js.mu.Unlock()
	first := slices.MinFunc(j.waiters, func(a, b *waiter) int { return a.deadline.Compare(b.deadline) })
	if !j.done && j.leader == nil && first == c && ctx.Err() == nil {
		j.leader = c
		turn, j.stop = context.WithCancelCause(ctx)
	}
	return turn, j.changed, j.done
}

func (js *merger) endTurn(j *instanceWork, succeeded bool) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j.stop(nil)
	j.leader, j.done = nil, succeeded
	j.wake()
}

func (js *merger) leave(j *instanceWork, c *waiter) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j.waiters = slices.DeleteFunc(j.waiters, func(other *waiter) bool { return other == c })
	if id := c.notice.InstanceID; len(j.waiters) == 0 && js.byInstance[id] == j {
		delete(js.byInstance, id)
	}
	j.wake()
}

func (j *instanceWork) wake() {
	close(j.changed)
	j.changed = make(chan struct{})
}

// supersede cancels the work, begun or not, for maintenance that n cancels or moves.
func (js *merger) supersede(n Notice) {
	if n.Kind != KindMaintenance {
		return
	}
	js.mu.Lock()
	defer js.mu.Unlock()
	js.latestEvents.add(n)
	if j := js.byInstance[n.InstanceID]; j != nil {
		for _, c := range j.waiters {
			if js.latestEvents.overrules(c.notice) {
				c.cancel(SkipWork)
			}
		}
	}
}
