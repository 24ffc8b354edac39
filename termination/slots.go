package termination

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// urgent is how near a deadline must be for its work to displace other work, and
// how much more time that other work must have.
const urgent = 5 * time.Minute

var errDisplaced = errors.New("displaced by more urgent work")

// slots bounds how much work runs at once, and starts the most urgent first.
type slots struct {
	limit int

	mu      sync.Mutex
	tickets int
	running []*ticket
	waiting []*ticket // earliest deadline first
}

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
		s.enter(t)
		s.wait(turn, t)
		err := turn.Err()
		if err == nil {
			err = work(turn)
		}
		displaced := s.leave(t)
		stop(nil)
		if err == nil || !displaced {
			return err
		}
	}
}

func (s *slots) enter(t *ticket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickets++
	t.number = s.tickets
	i, _ := slices.BinarySearchFunc(s.waiting, t, byUrgency)
	s.waiting = slices.Insert(s.waiting, i, t)
	s.admit()
}

// wait returns once t is admitted or ctx ends. It makes room once t is urgent.
func (s *slots) wait(ctx context.Context, t *ticket) {
	becomesUrgent := time.NewTimer(time.Until(t.deadline) - urgent)
	defer becomesUrgent.Stop()
	for {
		select {
		case <-t.admitted:
			return
		case <-ctx.Done():
			return
		case <-becomesUrgent.C:
			s.displaceFor(t)
		}
	}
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
	after := t.deadline.Add(urgent)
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

func (s *slots) leave(t *ticket) (displaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, waiting := slices.BinarySearchFunc(s.waiting, t, byUrgency); waiting {
		s.waiting = slices.Delete(s.waiting, i, i+1)
	}
	s.running = slices.DeleteFunc(s.running, func(r *ticket) bool { return r == t })
	s.admit()
	return t.displaced
}

func (s *slots) admit() {
	for len(s.waiting) > 0 && len(s.running) < s.limit {
		t := s.waiting[0]
		s.waiting, s.running = s.waiting[1:], append(s.running, t)
		close(t.admitted)
	}
}
