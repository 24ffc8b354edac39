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

// tracker predicts which evictions the API server will accept, so that few are
// sent in vain. It only saves requests: the API server enforces the budgets.
type pdbTracker struct {
	// frozen is true if the tracker holds one list and gets no updates.
	frozen bool

	mu     sync.Mutex
	pdbs   map[string]map[string]*pdb // by namespace and name
	loaded bool                       // the first list has succeeded, failed or taken too long
	err    error                      // why it is not being kept up to date
	// loading holds the wakeups of the drains that wait for the first list.
	loading map[chan<- struct{}]bool
}

func newPDBTracker() *pdbTracker {
	return &pdbTracker{pdbs: map[string]map[string]*pdb{}, loading: map[chan<- struct{}]bool{}}
}

// pdb returns the named pdb, which it makes if need be. The caller holds the lock.
func (l *pdbTracker) pdb(namespace, name string) *pdb {
	if l.pdbs[namespace] == nil {
		l.pdbs[namespace] = map[string]*pdb{}
	}
	if l.pdbs[namespace][name] == nil {
		l.pdbs[namespace][name] = newPDB()
	}
	return l.pdbs[namespace][name]
}

func (l *pdbTracker) replace(budgets []*policyv1.PodDisruptionBudget) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := map[*pdb]bool{}
	for _, budget := range budgets {
		g := l.pdb(budget.Namespace, budget.Name)
		g.update(budget)
		listed[g] = true
	}
	for _, pdbs := range l.pdbs {
		for name, g := range pdbs {
			if !listed[g] {
				g.wake()
				delete(pdbs, name)
			}
		}
	}
	l.open()
}

func (l *pdbTracker) change(budget *policyv1.PodDisruptionBudget, gone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pdb(budget.Namespace, budget.Name).update(budget)
	if gone {
		delete(l.pdbs[budget.Namespace], budget.Name)
	}
}

func (l *pdbTracker) health(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil && l.err == nil { // waiting drains must start their timers
		for _, pdbs := range l.pdbs {
			for _, g := range pdbs {
				g.wake()
			}
		}
	}
	l.err = err
	l.open()
}

// stopWaiting lets evictions go on blind, if the first list has yet to come.
func (l *pdbTracker) stopWaiting() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		l.err = errors.New("list poddisruptionbudgets: no answer yet")
		l.open()
	}
}

func (l *pdbTracker) open() {
	l.loaded = true
	for wakeup := range l.loading {
		signal(wakeup)
	}
	clear(l.loading)
}

func (l *pdbTracker) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// answer is the tracker's verdict on one eviction. If it is neither open nor
// blocked, the pod is only queued; if both, the eviction is a probe.
type answer struct {
	open bool
	// pdb, if set, counts this eviction until it is settled.
	pdb     *pdb
	blocker *Blocker
	retryAt time.Time
}

// ask says whether to evict p now. If not, wakeup rings when that may have changed.
// Without room for a request, it only says what blocks.
func (l *pdbTracker) ask(p *trackedPod, wakeup chan<- struct{}, room bool) answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		l.loading[wakeup] = true
		return answer{}
	}
	pdbs := l.covering(p)
	if len(pdbs) == 0 || (len(pdbs) > 1 && l.err != nil) {
		return answer{open: room}
	}
	var a answer
	g := pdbs[0]
	if len(pdbs) > 1 || g.spent() {
		a.blocker = blockedBy(pdbs, p)
	}
	if len(pdbs) == 1 && !l.frozen {
		a.retryAt = g.retryAt(l.err != nil)
	}
	due := !a.retryAt.IsZero() && !time.Now().Before(a.retryAt)
	if room && (due || (a.blocker == nil && g.inFlight == 0)) {
		if g.inFlight == 0 && due {
			g.unseen = 0 // a probe
		}
		g.inFlight, g.sent, g.moved = g.inFlight+1, time.Now(), false
		g.unseen++
		return answer{open: true, pdb: g, blocker: a.blocker}
	}
	for _, g := range pdbs {
		g.waiting[wakeup] = true
	}
	return a
}

func blockedBy(pdbs []*pdb, p *trackedPod) *Blocker {
	switch {
	case pdbs[0].budget == nil:
		return p.lastBlocker
	case len(pdbs) == 1:
		return pdbs[0].blocker()
	}
	var budgets []Budget
	for _, g := range pdbs {
		budgets = append(budgets, g.numbers())
	}
	slices.SortFunc(budgets, func(a, b Budget) int { return strings.Compare(a.Name, b.Name) })
	return &Blocker{Reason: BlockedOverlap, Budgets: budgets, Message: "more than one budget selects it: " + summary(budgets, ", ")}
}

// covering returns the pdbs that p's eviction must pass. The caller holds the lock.
func (l *pdbTracker) covering(p *trackedPod) []*pdb {
	if finished(p.pod) || p.pod.Status.Phase == corev1.PodPending {
		return nil
	}
	var pdbs []*pdb
	for _, g := range l.pdbs[p.Namespace] {
		if g.selector.Matches(labels.Set(p.pod.Labels)) {
			pdbs = append(pdbs, g)
		}
	}
	switch {
	case len(pdbs) == 1 && pdbs[0].exempts(p.pod):
		return nil
	case len(pdbs) == 0 && ready(p.pod) && p.lastBlocker != nil && len(p.lastBlocker.Budgets) == 1:
		// Ready pods that one budget has refused share its fate, so one can try for all.
		return []*pdb{l.pdb(p.Namespace, p.lastBlocker.Budgets[0].Name)}
	}
	return pdbs
}

// paces reports whether a pdb will space out p's evictions.
func (l *pdbTracker) paces(p *trackedPod) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.covering(p)) == 1
}

// release frees g, which may be nil, after an eviction ended with err. Refused says that the budget was the cause.
func (l *pdbTracker) release(g *pdb, refused bool, err error) {
	if g == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		g.unseen = max(g.unseen-1, 0)
	}
	g.inFlight, g.refused, g.last = g.inFlight-1, refused && !g.moved, time.Now()
	g.wake()
}
