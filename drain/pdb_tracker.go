package drain

import (
	"context"
	"maps"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
)

// pdbTracker keeps the PodDisruptionBudgets and our evictions under them, so that few
// are sent in vain. It only saves requests: the API server enforces the budgets.
type pdbTracker struct {
	mu sync.Mutex
	pdbSet
	// waiting holds the drains to wake when a budget changes. A list wakes them all.
	waiting map[types.NamespacedName]map[chan<- struct{}]bool
}

func newPDBTracker() *pdbTracker {
	return &pdbTracker{
		pdbSet:  pdbSet{byName: map[string]map[string]*pdb{}, listed: map[string]bool{}},
		waiting: map[types.NamespacedName]map[chan<- struct{}]bool{},
	}
}

// decide runs [decide] and counts its evictions under one lock, so that two drains
// never go for the same disruption. It signals wakeup when the answer may have changed.
func (t *pdbTracker) decide(s snapshot, buffer []*Blocker, wakeup chan<- struct{}) decision {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.pdbs = t.pdbSet
	next := decide(s, buffer)
	for _, r := range next.removals {
		if r.pdb != nil {
			*r.pdb = r.pdb.withEviction(s.now)
		}
	}
	for _, key := range next.awaits {
		if t.waiting[key] == nil {
			t.waiting[key] = map[chan<- struct{}]bool{}
		}
		t.waiting[key][wakeup] = true
	}
	return next
}

// release frees g, which may be nil, after an eviction under it has ended with err.
func (t *pdbTracker) release(g *pdb, err error) {
	if g == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		g.unseen = max(g.unseen-1, 0)
	}
	g.refused = !g.moved && apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)
	g.inFlight, g.last = g.inFlight-1, time.Now()
	t.wake(g.key)
}

// pace notes the budget that has refused p, and reports whether that will space out p's evictions.
func (t *pdbTracker) pace(p *trackedPod) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if name := p.refusedBy(); name != "" && t.byName[p.Namespace][name] == nil {
		g := t.get(p.Namespace, name)
		g.refused, g.last = true, time.Now()
	}
	return len(t.covering(p)) == 1
}

// list reads the budgets of some namespaces, for a tracker that has no watch.
func (t *pdbTracker) list(ctx context.Context, client kubernetes.Interface, namespaces []string) {
	ctx, cancel := poll.WithTimeout(ctx, min(loadWithin*time.Duration(len(namespaces)), request.Timeout/2))
	defer cancel()
	for _, namespace := range namespaces {
		budgets, _, err := pdbSource(client, namespace).List(ctx)
		if err != nil {
			t.health(err)
			return
		}
		for _, budget := range budgets {
			t.change(budget, false)
		}
		t.listed[namespace] = true // only the goroutine that decides reads it
	}
}

// replace takes in a list of every namespace's budgets.
func (t *pdbTracker) replace(budgets []*policyv1.PodDisruptionBudget) {
	t.mu.Lock()
	defer t.mu.Unlock()
	listed := map[*pdb]bool{}
	for _, budget := range budgets {
		g := t.get(budget.Namespace, budget.Name)
		g.update(budget)
		listed[g] = true
	}
	for _, pdbs := range t.byName {
		maps.DeleteFunc(pdbs, func(_ string, g *pdb) bool { return !listed[g] })
	}
	t.wakeAll()
}

func (t *pdbTracker) change(budget *policyv1.PodDisruptionBudget, gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.get(budget.Namespace, budget.Name)
	if g.update(budget); gone {
		delete(t.byName[budget.Namespace], budget.Name)
	}
	t.wake(g.key)
}

// health records why the budgets can't be read or, with nil, that they can.
func (t *pdbTracker) health(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.err = err
	t.wakeAll()
}

// get returns the named budget, which it adds if need be. Like the methods below, it needs the lock.
func (t *pdbTracker) get(namespace, name string) *pdb {
	if t.byName[namespace] == nil {
		t.byName[namespace] = map[string]*pdb{}
	}
	if t.byName[namespace][name] == nil {
		t.byName[namespace][name] = &pdb{key: types.NamespacedName{Namespace: namespace, Name: name}, selector: labels.Nothing()}
	}
	return t.byName[namespace][name]
}

func (t *pdbTracker) wake(key types.NamespacedName) {
	for wakeup := range t.waiting[key] {
		signal(wakeup)
	}
	clear(t.waiting[key])
}

// wakeAll ends the wait for the first list, and has every waiting drain decide again.
func (t *pdbTracker) wakeAll() {
	t.listed[metav1.NamespaceAll] = true
	for key := range t.waiting {
		t.wake(key)
	}
}

// loadWithin is how long evictions wait for the first list of budgets.
const loadWithin = 5 * time.Second

func pdbSource(client kubernetes.Interface, namespace string) kubewatch.Source[*policyv1.PodDisruptionBudget] {
	budgets := client.PolicyV1().PodDisruptionBudgets(namespace)
	return kubewatch.New[*policyv1.PodDisruptionBudget]("poddisruptionbudgets", budgets, metav1.ListOptions{})
}

// pdbWatch keeps one tracker up to date for as long as any drain uses it.
// With one each, a hundred drains would all go for every disruption allowed.
type pdbWatch struct {
	mu      sync.Mutex
	users   int
	tracker *pdbTracker
	stop    func() // ends the watch, and waits for it
}

// retain keeps the watch, once started, until release is called.
func (s *pdbWatch) retain() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	return func() {
		s.mu.Lock()
		stop := s.stop
		if s.users--; s.users > 0 {
			stop = nil
		} else {
			s.tracker, s.stop = nil, nil
		}
		s.mu.Unlock()
		if stop != nil {
			stop()
		}
	}
}

// join returns the tracker, and starts its watch if nobody has.
func (s *pdbWatch) join(ctx context.Context, client kubernetes.Interface) (_ *pdbTracker, release func()) {
	release = s.retain()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker == nil {
		t := newPDBTracker()
		t.dueBy = time.Now().Add(loadWithin)
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var group sync.WaitGroup
		group.Go(func() {
			handler := kubewatch.Handler[*policyv1.PodDisruptionBudget]{Listed: t.replace, Changed: t.change, Health: t.health}
			t.health(pdbSource(client, metav1.NamespaceAll).Follow(ctx, "", handler))
		})
		s.tracker, s.stop = t, func() { cancel(); group.Wait() }
	}
	return s.tracker, release
}
