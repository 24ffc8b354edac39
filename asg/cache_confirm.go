package asg

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// batchWindow is how long a confirmation waits for others to share its call.
const batchWindow = 20 * time.Millisecond

// Confirm is [Cache.Lookup] after asking AWS about this one instance, for a caller
// about to act on the answer. What it learns shows in the cache at once.
// Concurrent callers share a call, 50 at a time.
//
// An instance of a group that no refresh has seen yet stays [Unknown], and so does
// the answer on an error.
func (c *Cache) Confirm(ctx context.Context, id string) (_ Presence, err error) {
	instanceID, ok := ParseProviderID(id)
	if !ok {
		return c.Lookup(id), nil
	}
	ctx, op := c.observer.Begin(ctx, "confirm instance", belay.Resource{Kind: belay.KindInstance, ID: instanceID}, c.options.OnEvent)
	defer op.End(ctx, &err)
	if err := c.confirming.do(ctx, instanceID, func(ids []string) error { return c.confirm(ctx, op, ids) }); err != nil {
		return Unknown, err
	}
	return c.Lookup(instanceID), nil
}

func (c *Cache) confirm(ctx context.Context, op *observe.Op, ids []string) error {
	ctx, cancel := poll.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	members, err := c.describeMembers(ctx, op, ids)
	if err != nil {
		return err
	}
	// Most confirmations show no change, and need no new snapshot.
	if !slices.ContainsFunc(ids, func(id string) bool { return c.Snapshot().transition(id, members[id]) != unchanged }) {
		return nil
	}
	c.store.update(func(o overlay) (departed []string) {
		for _, id := range ids {
			switch c.Snapshot().transition(id, members[id]) {
			case hasJoined:
				o.departed.Delete(id)
				o.joined.Set(id, members[id])
			case isLeaving:
				o.leaving.Set(id, members[id])
			case isBack:
				o.leaving.Delete(id)
				o.joined.Set(id, members[id])
			case hasDeparted:
				departed = append(departed, id)
			case unchanged:
			}
		}
		return departed
	})
	return nil
}

// transition is how a live answer differs from a snapshot.
type transition int

const (
	unchanged transition = iota
	hasJoined
	isLeaving
	isBack // from detaching
	hasDeparted
)

// transition compares the snapshot with an instance as AWS described it, which is zero
// if it is in no group.
func (s *Snapshot) transition(id string, now Instance) transition {
	was, known := s.Instance(id)
	watched := hasGroup(s.groups, now.Group)
	switch {
	case !known && watched:
		return hasJoined
	case known && watched && now.Leaving() && !was.Leaving():
		return isLeaving
	case known && watched && !now.Leaving() && was.Leaving() && !was.terminating():
		return isBack
	case known && !watched && !was.pending(): // a read may simply be behind a launch
		return hasDeparted
	default:
		return unchanged
	}
}

// batcher makes one call for concurrent callers. The first makes it for the
// rest, so that no goroutine is needed.
type batcher struct {
	mu   sync.Mutex
	open *batch
}

type batch struct {
	ids      []string
	done     chan struct{}
	answered bool // false if its first caller gave up
	err      error
}

func (g *batcher) do(ctx context.Context, id string, call func(ids []string) error) error {
	for ctx.Err() == nil {
		b, first := g.join(id)
		if first {
			return g.lead(ctx, b, call)
		}
		select {
		case <-b.done:
			if b.answered {
				return b.err
			}
		case <-ctx.Done():
		}
	}
	return errclass.Stopped(ctx, nil)
}

func (g *batcher) join(id string) (b *batch, first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open != nil && slices.Contains(g.open.ids, id) {
		return g.open, false
	}
	if first = g.open == nil || len(g.open.ids) == membersPerCall; first {
		g.open = &batch{done: make(chan struct{})}
	}
	g.open.ids = append(g.open.ids, id)
	return g.open, first
}

func (g *batcher) lead(ctx context.Context, b *batch, call func(ids []string) error) error {
	defer close(b.done)
	poll.Sleep(ctx, batchWindow)
	g.mu.Lock()
	if g.open == b {
		g.open = nil
	}
	g.mu.Unlock()

	b.err = call(b.ids)
	b.answered = b.err == nil || ctx.Err() == nil
	return b.err
}
