package asg

import (
	"context"
	"sync"
	"time"

	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/expiring"
)

// groupLock lets a Scaler make one change to a group at a time.
type groupLock struct {
	held   chan struct{}
	recent *recentWrites // guarded by held
	users  int           // holding it or waiting for it; guarded by groupLocks.mu
}

type groupLocks struct {
	mu      sync.Mutex
	byGroup *expiring.Map[string, *groupLock]
}

// use counts a user of the group's lock in or out. A lock is kept for writesLast after the last.
func (c call) use(change int) *groupLock {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	all := c.locks.byGroup
	l, ok := all.Get(c.group)
	if !ok {
		all.Expire(time.Now(), func(group string) bool {
			other, _ := all.Get(group)
			return other.users > 0
		})
		l = &groupLock{held: make(chan struct{}, 1), recent: newRecentWrites(c.group, c.cache)}
	}
	l.users += change
	all.Set(c.group, l)
	return l
}

// locked waits for the group's lock, and calls work under it.
func (c call) locked(ctx context.Context, work func(*recentWrites) error) error {
	l := c.use(+1)
	defer c.use(-1)
	select {
	case l.held <- struct{}{}:
		defer func() { <-l.held }()
	case <-ctx.Done():
		return errclass.Stopped(ctx, nil)
	}
	l.recent.expire(time.Now())
	return work(l.recent)
}

// withGroup takes the group's lock, reads it live, and calls change.
func (c call) withGroup(ctx context.Context, change func(*recentWrites, Group) error) error {
	return c.locked(ctx, func(recent *recentWrites) error {
		g, err := c.describe(ctx)
		if err != nil {
			return err
		}
		return change(recent, g)
	})
}
