package cluster

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
)

// disruptionTimeout is how long a pod counts as disrupted if no deletion follows its eviction.
const disruptionTimeout = 2 * time.Minute

// guards is the disruption controller. It counts as pods change, so that a
// change costs the same however many pods and budgets there are.
type guards struct {
	byKey   map[string]*guard
	shelves map[shelf]sets.Set[*guard] // by where their pods are
	dirty   sets.Set[string]
	paused  bool
}

// guard is the count of one budget's pods.
type guard struct {
	key      string
	selector labels.Selector
	shelf    shelf
	pods     map[string]types.UID // each pod's controller, by name
	owners   map[types.UID]int    // how many pods each controller has
	healthy  sets.Set[string]
}

func newGuards() guards {
	return guards{byKey: map[string]*guard{}, shelves: map[shelf]sets.Set[*guard]{}, dirty: sets.New[string]()}
}

// over returns the guards whose budgets select a pod.
func (gs *guards) over(pod *corev1.Pod) (found []*guard) {
	if pod == nil || len(gs.byKey) == 0 {
		return nil
	}
	for _, sh := range shelves(pod) {
		for g := range gs.shelves[sh] {
			if g.selector.Matches(labels.Set(pod.Labels)) {
				found = append(found, g)
			}
		}
	}
	return found
}

func (g *guard) add(pod *corev1.Pod) {
	g.drop(pod)
	var owner types.UID
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		owner = ref.UID
	}
	g.pods[pod.Name] = owner
	g.owners[owner]++
	if ready(pod) && pod.DeletionTimestamp == nil {
		g.healthy.Insert(pod.Name)
	}
}

func (g *guard) drop(pod *corev1.Pod) {
	if owner, ok := g.pods[pod.Name]; ok {
		if g.owners[owner]--; g.owners[owner] == 0 {
			delete(g.owners, owner)
		}
		delete(g.pods, pod.Name)
		g.healthy.Delete(pod.Name)
	}
}

func (c *Cluster) countPod(old, pod *corev1.Pod) {
	for _, g := range c.guards.over(old) {
		g.drop(old)
		c.guards.dirty.Insert(g.key)
	}
	for _, g := range c.guards.over(pod) {
		g.add(pod)
		c.guards.dirty.Insert(g.key)
	}
}

func (c *Cluster) budgetChanged(ch change) {
	gs, key := &c.guards, ch.key()
	old, budget := versions[*policyv1.PodDisruptionBudget](ch)
	gs.dirty.Insert(key)
	if old != nil && budget != nil && old.Generation == budget.Generation {
		return
	}
	if g, ok := gs.byKey[key]; ok {
		unshelve(gs.shelves, g.shelf, g)
		delete(gs.byKey, key)
	}
	if budget == nil {
		return
	}
	g := &guard{
		key: key, selector: must(metav1.LabelSelectorAsSelector(budget.Spec.Selector)), shelf: shelfFor(budget.Namespace, budget.Spec.Selector),
		pods: map[string]types.UID{}, owners: map[types.UID]int{}, healthy: sets.New[string](),
	}
	for _, pod := range all[*corev1.Pod](c.pods, g.shelf) {
		if g.selector.Matches(labels.Set(pod.Labels)) {
			g.add(pod)
		}
	}
	gs.byKey[key] = g
	shelve(gs.shelves, g.shelf, g)
}

// syncBudgets brings statuses up to date, and reports whether it changed any.
func (c *Cluster) syncBudgets() bool {
	gs := &c.guards
	if gs.paused || len(gs.dirty) == 0 {
		return false
	}
	for _, key := range sets.List(gs.dirty) {
		if old := get[*policyv1.PodDisruptionBudget](c.budgets, key); old != nil {
			budget := clone(old)
			if c.syncBudget(budget, gs.byKey[key]); !equality.Semantic.DeepEqual(budget.Status, old.Status) {
				c.put(c.budgets, budget)
			}
		}
	}
	gs.dirty = sets.New[string]()
	return len(c.unsettled) > 0
}

func (c *Cluster) syncBudget(budget *policyv1.PodDisruptionBudget, g *guard) {
	status := &budget.Status
	expected, desired, ok := c.expect(budget.Spec, g)
	if !ok {
		status.DisruptionsAllowed = 0
		setAllowedCondition(budget, metav1.ConditionFalse, policyv1.SyncFailedReason)
		return
	}
	healthy := len(g.healthy)
	for name, at := range status.DisruptedPods {
		pod, left := c.pods.byKey[key(budget.Namespace, name)], time.Until(at.Add(disruptionTimeout))
		if pod == nil || pod.GetDeletionTimestamp() != nil || left <= 0 {
			delete(status.DisruptedPods, name)
			continue
		}
		if g.healthy.Has(name) {
			healthy--
		}
		c.after(left, func() { c.guards.dirty.Insert(g.key) })
	}
	status.ObservedGeneration = budget.Generation
	status.ExpectedPods, status.DesiredHealthy, status.CurrentHealthy = int32(expected), int32(desired), int32(healthy)
	if status.DisruptionsAllowed = 0; expected > 0 {
		status.DisruptionsAllowed = int32(max(healthy-desired, 0))
	}
	setAllowed(budget)
}

// expect returns how many pods a budget expects and needs. It fails if that
// depends on the scale of a controller that has none.
func (c *Cluster) expect(spec policyv1.PodDisruptionBudgetSpec, g *guard) (expected, desired int, ok bool) {
	switch {
	case spec.MinAvailable == nil && spec.MaxUnavailable == nil:
		return 0, 0, true
	case spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.Int:
		return len(g.pods), spec.MinAvailable.IntValue(), true
	}
	for owner := range g.owners {
		switch w := c.workloads[owner]; {
		case owner == "":
		case w != nil && (w.Kind == ReplicaSet || w.Kind == StatefulSet):
			expected += w.Replicas
		default:
			return 0, 0, false
		}
	}
	if spec.MinAvailable != nil {
		return expected, must(intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, expected, true)), true
	}
	return expected, max(expected-must(intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, expected, true)), 0), true
}

func setAllowed(budget *policyv1.PodDisruptionBudget) {
	if budget.Status.DisruptionsAllowed > 0 {
		setAllowedCondition(budget, metav1.ConditionTrue, policyv1.SufficientPodsReason)
	} else {
		setAllowedCondition(budget, metav1.ConditionFalse, policyv1.InsufficientPodsReason)
	}
}

func setAllowedCondition(budget *policyv1.PodDisruptionBudget, status metav1.ConditionStatus, reason string) {
	meta.SetStatusCondition(&budget.Status.Conditions, metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: status, Reason: reason,
		ObservedGeneration: budget.Status.ObservedGeneration, LastTransitionTime: metav1.NewTime(now()),
	})
}
