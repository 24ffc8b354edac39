package termination

import (
	"context"
	"sync"
	"time"

	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/expiring"
	"github.com/belay/belay/internal/poll"
)

const (
	pollInterval = 5 * time.Second // as AWS advises for the metadata service
	// forgetAfter is how long a message must go unlisted to count as new again.
	forgetAfter = 10 * time.Minute
)

// PollerOptions configures [NewPoller].
type PollerOptions struct {
	// Interval is the time between calls to list. Zero means 5 s.
	Interval time.Duration
}

// NewPoller returns a source for notices that are a standing state and not a
// stream. It calls list at each interval, and delivers each message until it is
// deleted or no longer listed. No two messages may share an ID. Those that list
// returns beside an error are delivered too.
func NewPoller(list func(context.Context) ([]Message, error), opts ...func(*PollerOptions)) Source {
	o := check.Options(opts)
	invalid := check.Default("Interval", &o.Interval, pollInterval)
	if list == nil {
		invalid = errclass.Invalid("list function", "it is nil")
	}
	return &poller{interval: o.Interval, list: list, invalid: invalid, known: expiring.NewMap[string, *listing](forgetAfter)}
}

type poller struct {
	interval time.Duration
	list     func(context.Context) ([]Message, error)
	invalid  error // of the input; every Receive returns it

	mu    sync.Mutex
	next  time.Time // of the next call to list
	known *expiring.Map[string, *listing]
}

// listing is what a queue would remember of a message.
type listing struct {
	first       time.Time // when it was first listed
	hiddenUntil time.Time
	deleted     bool
}

func (p *poller) Receive(ctx context.Context, hide time.Duration) ([]Message, error) {
	if p.invalid != nil {
		return nil, p.invalid
	}
	if !poll.Sleep(ctx, p.turn()) {
		return nil, errclass.Stopped(ctx, nil)
	}
	listed, err := p.list(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	var due []Message
	for _, m := range listed {
		l, found := p.known.Get(m.identity())
		if !found {
			l = &listing{first: now}
		}
		if p.known.Set(m.identity(), l); l.deleted || l.hiddenUntil.After(now) {
			continue
		}
		if l.hiddenUntil = now.Add(hide); m.Sent.IsZero() {
			m.Sent = l.first
		}
		due = append(due, m)
	}
	if err == nil {
		p.known.Expire(now, nil)
	}
	return due, err
}

// turn books the next call to list, and says how long to wait for it.
func (p *poller) turn() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	wait := max(time.Until(p.next), 0)
	p.next = time.Now().Add(wait + p.interval)
	return wait
}

func (p *poller) Hide(_ context.Context, messages []Message, d time.Duration) error {
	p.change(messages, func(l *listing) { l.hiddenUntil = time.Now().Add(d) })
	return nil
}

func (p *poller) Delete(_ context.Context, messages []Message) error {
	p.change(messages, func(l *listing) { l.deleted = true })
	return nil
}

func (p *poller) change(messages []Message, apply func(*listing)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range messages {
		if l, found := p.known.Get(m.identity()); found {
			apply(l)
		}
	}
}
