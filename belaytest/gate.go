package belaytest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Call is one attempt at a request to a simulated service.
type Call struct {
	// Action is the permission that the call is named for, such as "eks:CreateNodegroup".
	Action string
	// Needs lists other permissions that it takes, such as "eks:TagResource".
	Needs []string
	// Resource is the name or id that it is about, or "" if it is about many.
	Resource string
	// Writes is true if the call is meant to change something.
	Writes bool

	// At is when the call was made.
	At time.Time
	// Effect is the fault that failed it, if one did.
	Effect Effect
	// Applied is true if the service accepted it, even if the reply was then lost.
	Applied bool
}

// gate is what every call passes through: it picks the faults and keeps the trace.
type gate struct {
	seed       uint64
	repeatable atomic.Bool
	processes  atomic.Int64 // how many there have been

	mu      sync.Mutex
	random  *rand.Rand
	latency time.Duration
	faults  []*Fault
	shares  int // how many faults have hit only a share
	calls   []*Call
}

// Inject adds faults, until remove is called. Where several would fail one
// call, the first injected does.
func (c *Cloud) Inject(faults ...Fault) (remove func()) {
	g := &c.gate
	added := make([]*Fault, len(faults))
	for i, f := range faults {
		added[i] = &f
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range added {
		if f.share < 1 {
			g.shares++
			f.serial = g.shares
		}
	}
	g.faults = append(g.faults, added...)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.faults = slices.DeleteFunc(g.faults, func(f *Fault) bool { return slices.Contains(added, f) })
	}
}

// Calls returns the calls made so far to an action, oldest first. The action is
// matched as by a [Fault], so "*" gives them all.
func (c *Cloud) Calls(action string) []Call {
	g := &c.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	var calls []Call
	for _, call := range g.calls {
		if fits(call.Action, action) {
			calls = append(calls, *call)
		}
	}
	return calls
}

func (g *gate) setLatency(d time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.latency = d
}

// admit adds call to the trace, and returns its latency and what its faults add up to.
func (g *gate) admit(p *Process, call *Call) (time.Duration, plan) {
	g.mu.Lock()
	defer g.mu.Unlock()
	call.At = time.Now()
	g.calls = append(g.calls, call)

	var sum plan
	for _, f := range g.faults {
		action := f.match(p, *call)
		switch {
		case action == "" || f.times <= 0 || f.allowed.take(call.At):
		case f.skip > 0:
			f.skip--
		case f.share >= 1 || g.chance(p, f) < f.share:
			f.times--
			if sum.refuse == "" {
				sum.refuse, sum.late, sum.denied = f.plan.refuse, f.plan.late, action
			}
			sum.spoil = cmp.Or(sum.spoil, f.plan.spoil)
			sum.delay += f.plan.delay
			sum.stale = max(sum.stale, f.plan.stale)
			sum.first = append(sum.first, f.plan.first...)
			sum.then = append(sum.then, f.plan.then...)
		}
	}
	return g.latency, sum
}

// chance decides whether a fault that hits a share of calls hits this one. In a
// repeatable cloud, faults that only watch, such as a log's, don't change the answer.
func (g *gate) chance(p *Process, f *Fault) float64 {
	if g.repeatable.Load() {
		return p.draw(fmt.Sprint("fault ", f.serial))
	}
	return g.random.Float64()
}

// record changes a call that is in the trace.
func (g *gate) record(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}
