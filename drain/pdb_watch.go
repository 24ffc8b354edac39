package drain

import (
	"context"
	"sync"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/poll"
)

// loadWithin is how long evictions wait for the first list of budgets.
const loadWithin = 5 * time.Second

func budgetSource(client kubernetes.Interface) kubewatch.Source[*policyv1.PodDisruptionBudget] {
	budgets := client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll)
	return kubewatch.New[*policyv1.PodDisruptionBudget]("poddisruptionbudgets", budgets, metav1.ListOptions{})
}

// sharedTracker keeps one tracker up to date for as long as any drain uses it.
// With one each, a hundred drains would all go for every disruption allowed.
type sharedTracker struct {
	mu      sync.Mutex
	users   int
	tracker *pdbTracker
	stop    func() // ends the watch, and waits for it
}

// retain keeps the watch, once started, until release is called.
func (s *sharedTracker) retain() (release func()) {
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
func (s *sharedTracker) join(ctx context.Context, client kubernetes.Interface) (_ *pdbTracker, release func()) {
	release = s.retain()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracker == nil {
		l := newPDBTracker()
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var group sync.WaitGroup
		group.Go(func() {
			handler := kubewatch.Handler[*policyv1.PodDisruptionBudget]{Listed: l.replace, Changed: l.change, Health: l.health}
			l.health(budgetSource(client).Follow(ctx, "", handler))
		})
		group.Go(func() {
			if poll.Sleep(ctx, loadWithin) {
				l.stopWaiting()
			}
		})
		s.tracker, s.stop = l, func() { cancel(); group.Wait() }
	}
	return s.tracker, release
}
