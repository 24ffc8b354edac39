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

// sharedLedger keeps one ledger up to date for as long as any drain uses it.
// With one each, a hundred drains would all go for every disruption allowed.
type sharedLedger struct {
	mu     sync.Mutex
	users  int
	ledger *ledger
	stop   func() // ends the watch, and waits for it
}

// retain keeps the watch, once started, until release is called.
func (s *sharedLedger) retain() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	return func() {
		s.mu.Lock()
		stop := s.stop
		if s.users--; s.users > 0 {
			stop = nil
		} else {
			s.ledger, s.stop = nil, nil
		}
		s.mu.Unlock()
		if stop != nil {
			stop()
		}
	}
}

// join returns the ledger, and starts its watch if nobody has.
func (s *sharedLedger) join(ctx context.Context, client kubernetes.Interface) (_ *ledger, release func()) {
	release = s.retain()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledger == nil {
		l := newLedger()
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
		s.ledger, s.stop = l, func() { cancel(); group.Wait() }
	}
	return s.ledger, release
}
