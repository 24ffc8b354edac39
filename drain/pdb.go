package drain

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// echoWithin is how soon a budget's status should show an accepted eviction.
	echoWithin = time.Second
	// stallAfter is how long an unanswered eviction keeps the next from its turn. One that
	// conflicts with the budget's controller sleeps for half a second in the API server.
	stallAfter = 60 * time.Millisecond
	// retryBlind paces evictions when a budget's status can't be relied on.
	retryBlind = 5 * time.Second
	// retryQuiet paces them while a watched budget stays spent, in case the watch has gone silent.
	retryQuiet = 30 * time.Second
)

// pdb lets evictions through one budget, as many as it allows and one after
// another: simultaneous ones conflict in the API server, which then sleeps on them.
// Its tracker's lock guards it.
type pdb struct {
	// budget is nil if it is known only from a refusal.
	budget   *policyv1.PodDisruptionBudget
	selector labels.Selector

	// inFlight counts the evictions that have no answer yet, and sent is when the last began.
	inFlight int
	sent     time.Time
	// unseen counts our evictions that the budget's status does not show yet.
	unseen int32
	// refused is true if the API server has refused an eviction since the last status.
	refused bool
	// moved is true if a status has come since the last eviction was sent.
	moved bool
	// last is the time of the last status or answer.
	last time.Time
	// said is the last answer of blocker, which every waiting pod asks for at every change.
	said *Blocker
	// waiting holds the wakeups of the drains to wake on any change.
	waiting map[chan<- struct{}]bool
}

func newPDB() *pdb {
	return &pdb{selector: labels.Nothing(), waiting: map[chan<- struct{}]bool{}}
}

func (g *pdb) update(budget *policyv1.PodDisruptionBudget) {
	if g.budget != nil {
		g.unseen = max(g.unseen-max(g.budget.Status.DisruptionsAllowed-budget.Status.DisruptionsAllowed, 0), 0)
	}
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil {
		selector = labels.Nothing() // as the API server has it
	}
	g.budget, g.selector, g.refused, g.moved, g.last = budget, selector, false, true, time.Now()
	g.wake()
}

func (g *pdb) wake() {
	for wakeup := range g.waiting {
		signal(wakeup)
	}
	clear(g.waiting)
}

// allowed returns how many evictions the budget's status allows, whatever we have sent since.
func (g *pdb) allowed() int32 {
	if g.budget.Status.ObservedGeneration < g.budget.Generation {
		return 0
	}
	return g.budget.Status.DisruptionsAllowed
}

// spent reports whether an eviction would be refused now, as far as we know.
func (g *pdb) spent() bool { return g.refused || (g.budget != nil && g.allowed() <= g.unseen) }

// retryAt returns when to send an eviction though no news has come: to probe a
// spent budget, or to pass one that has stalled. Zero means that time won't help.
func (g *pdb) retryAt(blind bool) time.Time {
	switch {
	case g.spent() && g.inFlight == 0:
		return g.probeAt(blind)
	case !g.spent() && g.inFlight > 0 && g.budget != nil:
		return g.sent.Add(stallAfter)
	}
	return time.Time{}
}

// probeAt returns when to try a spent budget anyway.
func (g *pdb) probeAt(blind bool) time.Time {
	switch {
	case !g.refused && g.allowed() > 0:
		return g.last.Add(echoWithin)
	case blind || g.budget == nil || g.allowed() > 0:
		return g.last.Add(retryBlind)
	}
	return g.last.Add(retryQuiet)
}

// exempts reports whether the budget lets an unready pod go without spending anything.
func (g *pdb) exempts(pod *corev1.Pod) bool {
	if ready(pod) {
		return false
	}
	policy, status := g.budget.Spec.UnhealthyPodEvictionPolicy, g.budget.Status
	return (policy != nil && *policy == policyv1.AlwaysAllow) ||
		(status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy)
}

// numbers returns the budget as it will be once it shows our evictions.
func (g *pdb) numbers() Budget {
	return Budget{
		Namespace: g.budget.Namespace, Name: g.budget.Name,
		DisruptionsAllowed: max(g.allowed()-g.unseen, 0),
		CurrentHealthy:     max(g.budget.Status.CurrentHealthy-g.unseen, 0),
		DesiredHealthy:     g.budget.Status.DesiredHealthy,
	}
}

func (g *pdb) blocker() *Blocker {
	if numbers := g.numbers(); g.said == nil || g.said.Budgets[0] != numbers {
		g.said = &Blocker{Reason: BlockedBudget, Budgets: []Budget{numbers}, Message: "blocked by " + numbers.String()}
	}
	return g.said
}
