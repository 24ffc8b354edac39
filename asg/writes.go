package asg

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay/internal/errclass"
)

const (
	// readLag is how long a read is suspected of being older than a change of ours.
	readLag = time.Minute
	// writesLast is how long a Scaler remembers the instances that it terminated.
	writesLast = 10 * time.Minute
)

func errStale() error {
	return errclass.Transient(errors.New("AWS does not show an earlier change to the group yet"))
}

// recentWrites is what a Scaler has lately asked of one group. Only the holder of its lock uses it.
type recentWrites struct {
	desired  int       // as we last left it
	resized  time.Time // when we last sent one
	ended    time.Time // when that request ended
	doubtful bool      // it got no answer, so it may be applied late
	floor    int       // the size that it asked for, less our decrements since
	writes   int       // how many of our requests may have changed the size

	replaced  map[int]time.Time     // desired sizes that we wrote over, and when
	sent      map[string]sent       // terminations, by instance id
	leaving   map[string]time.Time  // instances that were leaving as an increase began, and when
	protected map[string]protection // by instance id

	lock  chan struct{}
	users int       // holding the lock or waiting for it; guarded by writesByGroup.mu
	used  time.Time // likewise
}

type sent struct {
	at       time.Time
	accepted bool
	doubt    *doubt // unless accepted
}

// protection is what we last asked an instance's scale-in protection to be.
type protection struct {
	at    time.Time
	value bool
	sure  bool // else the request may or may not have been applied
}

func (s sent) mayNotShow() bool { return time.Since(s.at) < readLag }

// stale reports whether a read may be older than one of our own changes.
func (recent *recentWrites) stale(g Group) bool {
	_, old := recent.replaced[g.Desired]
	return (g.Desired != recent.desired && (old || (recent.doubtful && time.Since(recent.ended) < readLag))) ||
		slices.ContainsFunc(g.Instances, func(i Instance) bool { return !i.terminating() && recent.sent[i.ID].mayNotShow() })
}

// staleSize reports whether a read is no basis for writing a size. One from before
// another program's increase can show any size below ours, not just one that we replaced.
func (recent *recentWrites) staleSize(g Group) bool {
	return recent.stale(g) || (g.Desired < recent.floor && time.Since(recent.ended) < readLag)
}

// isLeaving reports whether an instance is on its way out or may be, whatever a read says.
func (recent *recentWrites) isLeaving(i Instance) bool {
	_, leaving := recent.leaving[i.ID]
	return leaving || recent.sent[i.ID].accepted || recent.sent[i.ID].mayNotShow()
}

type writesByGroup struct {
	mu      sync.Mutex
	byGroup map[string]*recentWrites
}

// take waits for the group's lock, which the caller gives back with release.
func (all *writesByGroup) take(ctx context.Context, group string) (recent *recentWrites, release func(), err error) {
	recent = all.join(group)
	leave := func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		recent.users, recent.used = recent.users-1, time.Now()
	}
	select {
	case recent.lock <- struct{}{}:
	case <-ctx.Done():
		leave()
		return nil, nil, errclass.Stopped(ctx, nil)
	}
	maps.DeleteFunc(recent.replaced, func(_ int, at time.Time) bool { return time.Since(at) >= readLag })
	maps.DeleteFunc(recent.leaving, func(_ string, at time.Time) bool { return time.Since(at) >= readLag })
	maps.DeleteFunc(recent.protected, func(_ string, p protection) bool { return time.Since(p.at) >= readLag })
	maps.DeleteFunc(recent.sent, func(_ string, s sent) bool { return time.Since(s.at) >= writesLast })
	return recent, func() {
		<-recent.lock
		leave()
	}, nil
}

func (all *writesByGroup) join(group string) *recentWrites {
	all.mu.Lock()
	defer all.mu.Unlock()
	recent, ok := all.byGroup[group]
	if !ok {
		if all.byGroup == nil {
			all.byGroup = map[string]*recentWrites{}
		}
		maps.DeleteFunc(all.byGroup, func(_ string, recent *recentWrites) bool {
			return recent.users == 0 && time.Since(recent.used) >= writesLast
		})
		recent = &recentWrites{
			replaced: map[int]time.Time{}, sent: map[string]sent{}, leaving: map[string]time.Time{},
			protected: map[string]protection{}, lock: make(chan struct{}, 1),
		}
		all.byGroup[group] = recent
	}
	recent.users++
	return recent
}

// withGroup takes the group's lock, reads it live, and calls change.
func (c call) withGroup(ctx context.Context, change func(*recentWrites, Group) error) error {
	recent, release, err := c.writesByGroup.take(ctx, c.group)
	if err != nil {
		return err
	}
	defer release()
	g, err := c.describe(ctx)
	if err != nil {
		return err
	}
	return change(recent, g)
}
