package drain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/internal/kubenode"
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

// pdb is what we know of one PodDisruptionBudget. It lets through as many evictions as
// the budget allows, one after another: simultaneous ones conflict in the API server,
// which then sleeps on them.
type pdb struct {
	key types.NamespacedName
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
}

// withEviction returns the state after one more eviction is sent.
func (g *pdb) withEviction(now time.Time) pdb {
	next := *g
	if g.inFlight == 0 && g.spent() { // a probe
		next.unseen = 0
	}
	next.inFlight, next.unseen, next.sent, next.moved = next.inFlight+1, next.unseen+1, now, false
	return next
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

// retryAt returns when to send an eviction though no update has come: to pass one that
// has stalled, or to probe a spent budget. Zero means that time won't help.
func (g *pdb) retryAt(blind bool) time.Time {
	switch spent := g.spent(); {
	case !spent && g.inFlight > 0 && g.budget != nil:
		return g.sent.Add(stallAfter)
	case !spent || g.inFlight > 0:
		return time.Time{}
	case !g.refused && g.allowed() > 0:
		return g.last.Add(echoWithin)
	case blind || g.budget == nil || g.allowed() > 0:
		return g.last.Add(retryBlind)
	}
	return g.last.Add(retryQuiet)
}

// exempts reports whether the budget lets an unready pod go without spending anything.
func (g *pdb) exempts(pod *corev1.Pod) bool {
	if kubenode.PodReady(pod) {
		return false
	}
	policy, status := g.budget.Spec.UnhealthyPodEvictionPolicy, g.budget.Status
	return (policy != nil && *policy == policyv1.AlwaysAllow) ||
		(status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy)
}

// numbers returns the budget as it will be once it shows our evictions.
func (g *pdb) numbers() Budget {
	var problem string
	for _, c := range g.budget.Status.Conditions {
		if c.Type == policyv1.DisruptionAllowedCondition && c.Reason == policyv1.SyncFailedReason {
			problem = c.Reason + ": " + c.Message
		}
	}
	return Budget{
		Namespace: g.budget.Namespace, Name: g.budget.Name, Problem: problem,
		DisruptionsAllowed: max(g.allowed()-g.unseen, 0),
		CurrentHealthy:     max(g.budget.Status.CurrentHealthy-g.unseen, 0),
		DesiredHealthy:     g.budget.Status.DesiredHealthy,
	}
}

// pdbSet is the PodDisruptionBudgets, as far as they are known.
type pdbSet struct {
	byName map[string]map[string]*pdb // by namespace and name
	// listed holds the namespaces whose first list has succeeded or failed, or "" for all.
	listed map[string]bool
	dueBy  time.Time // when to stop waiting for a watch's first list
	err    error     // why the set is not being kept up to date
}

// covering returns the budgets that p's eviction must pass.
func (s pdbSet) covering(p *trackedPod) (pdbs []*pdb) {
	for _, g := range s.byName[p.Namespace] {
		if g.selector.Matches(labels.Set(p.pod.Labels)) {
			pdbs = append(pdbs, g)
		}
	}
	slices.SortFunc(pdbs, func(a, b *pdb) int { return strings.Compare(a.key.Name, b.key.Name) })
	if len(pdbs) == 1 && pdbs[0].exempts(p.pod) {
		return nil
	}
	// Ready pods that one budget has refused share its fate, so one can try for all.
	if g := s.byName[p.Namespace][p.refusedBy()]; len(pdbs) == 0 && g != nil && kubenode.PodReady(p.pod) {
		return []*pdb{g}
	}
	return pdbs
}

// refusedBy returns the name of the budget that refused p's last eviction, or "".
func (p *trackedPod) refusedBy() string {
	if p.lastBlocker == nil || len(p.lastBlocker.Budgets) != 1 {
		return ""
	}
	return p.lastBlocker.Budgets[0].Name
}
