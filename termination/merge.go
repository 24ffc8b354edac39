package termination

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay/belay/internal/expiring"
)

// merger merges the notices of each instance into one piece of work. It has no
// goroutine: the notice with the earliest deadline does the work in its own, under
// its own hold, while the others wait for the result.
type merger struct {
	worked *expiring.Cache[string, struct{}] // the instances whose work has succeeded

	mu         sync.Mutex
	byInstance map[string]*instanceWork
	// latest is the newest notice of each maintenance event, since messages come in any order.
	latest *expiring.Map[eventID, Notice]
}

type eventID struct{ instance, id string }

type instanceWork struct {
	turn    *slots
	done    atomic.Bool
	waiters map[*Notice]context.CancelCauseFunc // guarded by the merger's mutex
}

func newMerger(lead time.Duration) *merger {
	return &merger{
		worked: expiring.NewCache[string, struct{}](remember), byInstance: map[string]*instanceWork{},
		latest: expiring.NewMap[eventID, Notice](lead + remember), // a notice can take all of lead to get past Arrive
	}
}

// do returns nil once work has succeeded for n's instance, whether the call that
// succeeded was this one's or another's. One failing leaves the others their turn.
func (m *merger) do(ctx context.Context, n Notice, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	shared := m.join(&n, cancel)
	if shared == nil {
		return SkipWork
	}
	defer m.leave(&n, shared)
	return shared.turn.do(ctx, func(ctx context.Context) error {
		if shared.done.Load() {
			return nil
		}
		if err := work(ctx); err != nil {
			return err
		}
		shared.done.Store(true)
		m.worked.Add(n.InstanceID, struct{}{})
		return nil
	})
}

// join returns nil for maintenance that has been cancelled or moved.
func (m *merger) join(n *Notice, cancel context.CancelCauseFunc) *instanceWork {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.outdated(*n) {
		return nil
	}
	shared := m.byInstance[n.InstanceID]
	if shared == nil || shared.done.Load() {
		shared = &instanceWork{turn: newTurn(), waiters: map[*Notice]context.CancelCauseFunc{}}
		m.byInstance[n.InstanceID] = shared
	}
	shared.waiters[n] = cancel
	return shared
}

func (m *merger) leave(n *Notice, shared *instanceWork) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if delete(shared.waiters, n); len(shared.waiters) == 0 && m.byInstance[n.InstanceID] == shared {
		delete(m.byInstance, n.InstanceID)
	}
}

// supersede cancels the work, begun or not, for maintenance that n cancels or moves.
func (m *merger) supersede(n Notice) {
	if n.Kind != KindMaintenance {
		return
	}
	if n.Time.IsZero() {
		n.Time = time.Now()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.latest.Expire(time.Now(), nil)
	// AWS's times are in whole seconds, and of two notices in one second a cancellation is the later.
	event := eventID{n.InstanceID, n.ID}
	if old, _ := m.latest.Get(event); n.Time.After(old.Time) || (n.Time.Equal(old.Time) && !old.Cancelled) {
		m.latest.Set(event, n)
	}
	if shared := m.byInstance[n.InstanceID]; shared != nil {
		for waiter, cancel := range shared.waiters {
			if m.outdated(*waiter) {
				cancel(SkipWork)
			}
		}
	}
}

// outdated reports whether n is maintenance of which the newest notice says something else.
func (m *merger) outdated(n Notice) bool {
	latest, known := m.latest.Get(eventID{n.InstanceID, n.ID})
	return n.Kind == KindMaintenance && known && (latest.Cancelled || !latest.Deadline.Equal(n.Deadline))
}
