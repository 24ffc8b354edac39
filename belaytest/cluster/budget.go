package cluster

import (
	"cmp"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Budget is a PodDisruptionBudget over one [Workload]. For any other selector, use [Cluster.Add].
type Budget struct {
	// Namespace is, if empty, "default".
	Namespace string
	// Name is, if empty, the workload's.
	Name string
	// Workload is the name of the workload. Empty selects the whole namespace.
	Workload string
	// One of MinAvailable and MaxUnavailable is set, to a count ("1") or a share ("10%").
	MinAvailable, MaxUnavailable string
	// AlwaysAllow lets pods that are not Ready be evicted whatever the budget says.
	AlwaysAllow bool
}

// AddBudget creates a budget, whose status is up to date at once.
func (c *Cluster) AddBudget(b Budget) {
	amount := func(s string) *intstr.IntOrString {
		if s == "" {
			return nil
		}
		parsed := intstr.Parse(s)
		return &parsed
	}
	spec := policyv1.PodDisruptionBudgetSpec{
		MinAvailable: amount(b.MinAvailable), MaxUnavailable: amount(b.MaxUnavailable), Selector: &metav1.LabelSelector{},
	}
	if b.Workload != "" {
		spec.Selector.MatchLabels = map[string]string{workloadLabel: b.Workload}
	}
	if b.AlwaysAllow {
		policy := policyv1.AlwaysAllow
		spec.UnhealthyPodEvictionPolicy = &policy
	}
	c.Add(&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: cmp.Or(b.Name, b.Workload)}, Spec: spec})
}

// PauseBudgets stops the disruption controller until resume is called. Meanwhile
// a budget's status changes only by evictions and clients, and one that is added
// or edited refuses evictions as "still being processed".
func (c *Cluster) PauseBudgets() (resume func()) {
	pause := func(paused bool) {
		c.lock()
		defer c.unlock()
		c.guards.paused = paused
	}
	pause(true)
	return func() { pause(false) }
}
