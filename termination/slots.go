package termination

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay/internal/errclass"
)

// urgent is how near a deadline must be for its work to displace another instance's,
// and how much more time that other work must have.
const urgent = 5 * time.Minute

var errDisplaced = errors.New("displaced by more urgent work")

// slots bounds how much work runs at once, and starts the most urgent first.
type slots struct {
	limit int
	// Work whose deadline is within horizon displaces work that has over margin more.
	horizon, margin time.Duration

	mu      sync.Mutex
	tickets int
	running []*ticket
	waiting []*ticket // earliest deadline first
}

func newSlots(limit int) *slots { return &slots{limit: limit, horizon: urgent, margin: urgent} }

// newTurn returns one slot, which any earlier deadline takes over at once.
func newTurn() *slots { return &slots{limit: 1, horizon: math.MaxInt64} }

type ticket struct {
	deadline  time.Time
	number    int
	admitted  chan struct{}
	stop      context.CancelCauseFunc
	displaced bool
}

func byUrgency(a, b *ticket) int {
	return cmp.Or(a.deadline.Compare(b.deadline), cmp.Compare(a.number, b.number))
}

// do runs work in a slot, by the deadline of ctx. Work that is displaced waits for
// another slot and runs again.
func (s *slots) do(ctx context.Context, work func(context.Context) error) error {
	for {
		turn, stop := context.WithCancelCause(ctx)
		t := &ticket{admitted: make(chan struct{}), stop: stop}
		t.deadline, _ = ctx.Deadline()
		err := turn.Err()
		if noneWaits := s.enter(t); !noneWaits || err != nil {
			err = s.wait(turn, t)
		}
		if err == nil {
			err = work(turn)
		}
		s.leave(t)
		if stop(nil); err == nil || ctx.Err() != nil || !errors.Is(context.Cause(turn), errDisplaced) {
			return err
		}
	}
}

func (s *slots) enter(t *ticket) (noneWaits bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickets++
	t.number = s.tickets
	i, _ := slices.BinarySearchFunc(s.waiting, t, byUrgency)
	s.waiting = slices.Insert(s.waiting, i, t)
	s.admit()
	return len(s.waiting) == 0
}

// wait returns once t is admitted or ctx ends. It makes room once t is urgent.
func (s *slots) wait(ctx context.Context, t *ticket) error {
	becomesUrgent := time.NewTimer(time.Until(t.deadline.Add(-s.horizon)))
	defer becomesUrgent.Stop()
	for ctx.Err() == nil {
		select {
		case <-t.admitted:
			return ctx.Err()
		case <-ctx.Done():
		case <-becomesUrgent.C:
			s.displaceFor(t)
		}
	}
	return errclass.Stopped(ctx, nil)
}

// displaceFor stops the work that has the most time, if t still waits and has much less.
// Drains that wait hours on a PodDisruptionBudget must not cost a Spot instance its two minutes.
func (s *slots) displaceFor(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, waiting := slices.BinarySearchFunc(s.waiting, t, byUrgency); !waiting {
		return
	}
	var latest *ticket
	after := t.deadline.Add(s.margin)
	for _, r := range s.running {
		if !r.displaced && r.deadline.After(after) {
			latest, after = r, r.deadline
		}
	}
	if latest != nil {
		latest.displaced = true
		latest.stop(errDisplaced)
	}
}

func (s *slots) leave(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, waiting := slices.BinarySearchFunc(s.waiting, t, byUrgency); waiting {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
	s.running = slices.DeleteFunc(s.running, func(r *ticket) bool { return r == t })
	s.admit()
}

func (s *slots) admit() {
	for len(s.waiting) > 0 && len(s.running) < s.limit {
		t := s.waiting[0]
		s.waiting, s.running = s.waiting[1:], append(s.running, t)
		close(t.admitted)
	}
}
