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
	// ledgerLasts is how long a Scaler remembers the instances that it terminated.
	ledgerLasts = 10 * time.Minute
)

func errBehind() error {
	return errclass.Transient(errors.New("AWS does not show an earlier change to the group yet"))
}

// ledger is what a Scaler has lately asked of one group. Only the holder of its turn uses it.
type ledger struct {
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

	turn  chan struct{}
	users int       // holding the turn or waiting for it; guarded by ledgers.mu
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

func (s sent) recent() bool { return time.Since(s.at) < readLag }

// behind reports whether a read may be older than one of our own changes.
func (l *ledger) behind(g Group) bool {
	_, old := l.replaced[g.Desired]
	return (g.Desired != l.desired && (old || (l.doubtful && time.Since(l.ended) < readLag))) ||
		slices.ContainsFunc(g.Instances, func(i Instance) bool { return !i.terminating() && l.sent[i.ID].recent() })
}

// unfit reports whether a read is no basis for writing a size. One from before
// another program's increase can show any size below ours, not just one that we replaced.
func (l *ledger) unfit(g Group) bool {
	return l.behind(g) || (g.Desired < l.floor && time.Since(l.ended) < readLag)
}

// going reports whether an instance is on its way out or may be, whatever a read says.
func (l *ledger) going(i Instance) bool {
	_, leaving := l.leaving[i.ID]
	return leaving || l.sent[i.ID].accepted || l.sent[i.ID].recent()
}

type ledgers struct {
	mu      sync.Mutex
	byGroup map[string]*ledger
}

// take waits for the group's turn, which the caller gives back with release.
func (all *ledgers) take(ctx context.Context, group string) (l *ledger, release func(), err error) {
	l = all.join(group)
	leave := func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		l.users, l.used = l.users-1, time.Now()
	}
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		leave()
		return nil, nil, errclass.Stopped(ctx, nil)
	}
	maps.DeleteFunc(l.replaced, func(_ int, at time.Time) bool { return time.Since(at) >= readLag })
	maps.DeleteFunc(l.leaving, func(_ string, at time.Time) bool { return time.Since(at) >= readLag })
	maps.DeleteFunc(l.protected, func(_ string, p protection) bool { return time.Since(p.at) >= readLag })
	maps.DeleteFunc(l.sent, func(_ string, s sent) bool { return time.Since(s.at) >= ledgerLasts })
	return l, func() {
		<-l.turn
		leave()
	}, nil
}

func (all *ledgers) join(group string) *ledger {
	all.mu.Lock()
	defer all.mu.Unlock()
	l, ok := all.byGroup[group]
	if !ok {
		if all.byGroup == nil {
			all.byGroup = map[string]*ledger{}
		}
		maps.DeleteFunc(all.byGroup, func(_ string, l *ledger) bool { return l.users == 0 && time.Since(l.used) >= ledgerLasts })
		l = &ledger{
			replaced: map[int]time.Time{}, sent: map[string]sent{}, leaving: map[string]time.Time{},
			protected: map[string]protection{}, turn: make(chan struct{}, 1),
		}
		all.byGroup[group] = l
	}
	l.users++
	return l
}

// withGroup takes the group's turn, reads it live, and calls change.
func (c call) withGroup(ctx context.Context, change func(*ledger, Group) error) error {
	l, release, err := c.ledgers.take(ctx, c.group)
	if err != nil {
		return err
	}
	defer release()
	g, err := c.describe(ctx)
	if err != nil {
		return err
	}
	return change(l, g)
}
