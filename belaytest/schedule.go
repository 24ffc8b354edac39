package belaytest

import (
	"slices"
	"sort"
	"time"
)

// schedule holds what the cloud will do by itself. One timer serves it all, so
// that things due at the same instant happen in the order they were planned.
type schedule struct {
	due   []planned // soonest first
	timer *time.Timer
}

type planned struct {
	at time.Time
	do func()
}

// after plans do, which runs with the cloud locked.
func (c *Cloud) after(d time.Duration, do func()) {
	s, at := &c.schedule, time.Now().Add(d)
	i := sort.Search(len(s.due), func(i int) bool { return s.due[i].at.After(at) })
	s.due = slices.Insert(s.due, i, planned{at, do})
}

// lock locks the cloud and brings it up to date.
func (c *Cloud) lock() {
	c.mu.Lock()
	for s := &c.schedule; len(s.due) > 0 && !s.due[0].at.After(time.Now()); {
		next := s.due[0]
		s.due = s.due[1:]
		next.do()
	}
}

// unlock sets the timer for the next thing due, and unlocks the cloud.
func (c *Cloud) unlock() {
	defer c.mu.Unlock()
	switch s := &c.schedule; {
	case len(s.due) == 0:
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(s.due[0].at), func() {
			c.lock()
			c.unlock()
		})
	default:
		s.timer.Reset(time.Until(s.due[0].at))
	}
}
