package drain

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// ledger predicts which evictions the API server will accept, so that few are
// sent in vain. It only saves requests: the API server enforces the budgets.
type ledger struct {
	// frozen is true if the ledger holds one list and gets no updates.
	frozen bool

	mu     sync.Mutex
	gates  map[string]map[string]*gate // by namespace and name
	loaded bool                        // the first list has succeeded, failed or taken too long
	err    error                       // why it is not being kept up to date
	// loading holds the bells of the drains that wait for the first list.
	loading map[chan<- struct{}]bool
}

func newLedger() *ledger {
	return &ledger{gates: map[string]map[string]*gate{}, loading: map[chan<- struct{}]bool{}}
}

// gate returns the named gate, which it makes if need be. The caller holds the lock.
func (l *ledger) gate(namespace, name string) *gate {
	if l.gates[namespace] == nil {
		l.gates[namespace] = map[string]*gate{}
	}
	if l.gates[namespace][name] == nil {
		l.gates[namespace][name] = newGate()
	}
	return l.gates[namespace][name]
}

func (l *ledger) replace(budgets []*policyv1.PodDisruptionBudget) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := map[*gate]bool{}
	for _, budget := range budgets {
		g := l.gate(budget.Namespace, budget.Name)
		g.update(budget)
		listed[g] = true
	}
	for _, gates := range l.gates {
		for name, g := range gates {
			if !listed[g] {
				g.wake()
				delete(gates, name)
			}
		}
	}
	l.open()
}

func (l *ledger) change(budget *policyv1.PodDisruptionBudget, gone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gate(budget.Namespace, budget.Name).update(budget)
	if gone {
		delete(l.gates[budget.Namespace], budget.Name)
	}
}

func (l *ledger) health(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil && l.err == nil { // waiting drains must start their timers
		for _, gates := range l.gates {
			for _, g := range gates {
				g.wake()
			}
		}
	}
	l.err = err
	l.open()
}

// stopWaiting lets evictions go on blind, if the first list has yet to come.
func (l *ledger) stopWaiting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		l.err = errors.New("list poddisruptionbudgets: no answer yet")
		l.open()
	}
}

func (l *ledger) open() {
	l.loaded = true
	for bell := range l.loading {
		ring(bell)
	}
	clear(l.loading)
}

func (l *ledger) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// answer is the ledger's word on one eviction. If it is neither open nor
// blocked, the pod is only queued; if both, the eviction is a probe.
type answer struct {
	open bool
	// gate, if set, counts this eviction until it is settled.
	gate    *gate
	blocker *Blocker
	retryAt time.Time
}

// ask says whether to evict p now. If not, bell rings when that may have changed.
// Without room for a request, it only says what blocks.
func (l *ledger) ask(p *tracked, bell chan<- struct{}, room bool) answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		l.loading[bell] = true
		return answer{}
	}
	gates := l.covering(p)
	if len(gates) == 0 || (len(gates) > 1 && l.err != nil) {
		return answer{open: room}
	}
	var a answer
	g := gates[0]
	if len(gates) > 1 || g.spent() {
		a.blocker = blockedBy(gates, p)
	}
	if len(gates) == 1 && !l.frozen {
		a.retryAt = g.retryAt(l.err != nil)
	}
	due := !a.retryAt.IsZero() && !time.Now().Before(a.retryAt)
	if room && (due || (a.blocker == nil && g.flying == 0)) {
		if g.flying == 0 && due {
			g.unseen = 0 // a probe
		}
		g.flying, g.sent, g.moved = g.flying+1, time.Now(), false
		g.unseen++
		return answer{open: true, gate: g, blocker: a.blocker}
	}
	for _, g := range gates {
		g.waiting[bell] = true
	}
	return a
}

func blockedBy(gates []*gate, p *tracked) *Blocker {
	switch {
	case gates[0].budget == nil:
		return p.setback
	case len(gates) == 1:
		return gates[0].blocker()
	}
	var budgets []Budget
	for _, g := range gates {
		budgets = append(budgets, g.numbers())
	}
	slices.SortFunc(budgets, func(a, b Budget) int { return strings.Compare(a.Name, b.Name) })
	return &Blocker{Reason: BlockedOverlap, Budgets: budgets, Message: "more than one budget selects it: " + summary(budgets, ", ")}
}

// covering returns the gates that p's eviction must pass. The caller holds the lock.
func (l *ledger) covering(p *tracked) []*gate {
	if finished(p.pod) || p.pod.Status.Phase == corev1.PodPending {
		return nil
	}
	var gates []*gate
	for _, g := range l.gates[p.Namespace] {
		if g.selector.Matches(labels.Set(p.pod.Labels)) {
			gates = append(gates, g)
		}
	}
	switch {
	case len(gates) == 1 && gates[0].exempts(p.pod):
		return nil
	case len(gates) == 0 && ready(p.pod) && p.setback != nil && len(p.setback.Budgets) == 1:
		// Ready pods that one budget has refused share its fate, so one can try for all.
		return []*gate{l.gate(p.Namespace, p.setback.Budgets[0].Name)}
	}
	return gates
}

// paces reports whether a gate will space out p's evictions.
func (l *ledger) paces(p *tracked) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.covering(p)) == 1
}

// settle frees g, which may be nil, after an eviction ended with err. Refused says that the budget was the cause.
func (l *ledger) settle(g *gate, refused bool, err error) {
	if g == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		g.unseen = max(g.unseen-1, 0)
	}
	g.flying, g.refused, g.last = g.flying-1, refused && !g.moved, time.Now()
	g.wake()
}
