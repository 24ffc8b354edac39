package cluster

import (
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// evict answers an eviction. Like the real server it consults the budget before
// the preconditions, so an eviction with the wrong UID can be blocked, or spend
// a disruption.
func (c *Cluster) evict(r *request, o object) (runtime.Object, error) {
	pod := o.(*corev1.Pod)
	if !finished(pod) && pod.Status.Phase != corev1.PodPending && pod.DeletionTimestamp == nil {
		if err := c.spendBudget(pod, r.dryRun); err != nil {
			return nil, err
		}
	}
	if err := checkPreconditions(c.pods, pod, r.deletion.Preconditions); err != nil {
		return nil, err
	}
	pod = clone(pod)
	setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, "EvictionByEvictionAPI")
	if _, err := c.delete(c.pods, pod, r.deletion, r.dryRun); err != nil {
		return nil, err
	}
	return typed(metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}), nil
}

func (c *Cluster) spendBudget(pod *corev1.Pod, dryRun bool) error {
	guards := c.guards.over(pod)
	if len(guards) == 0 {
		return nil
	}
	if len(guards) > 1 {
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
		}}
	}
	budget := get[*policyv1.PodDisruptionBudget](c.budgets, guards[0].key)
	status, policy := budget.Status, budget.Spec.UnhealthyPodEvictionPolicy
	switch {
	case !ready(pod) && policy != nil && *policy == policyv1.AlwaysAllow:
	case !ready(pod) && status.CurrentHealthy >= status.DesiredHealthy && status.DesiredHealthy > 0:
	case status.ObservedGeneration < budget.Generation:
		return blocked(10, "The disruption budget %s is still being processed by the server.", budget.Name)
	case status.DisruptionsAllowed < 0:
		return apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), budget.Name, errors.New("pdb disruptions allowed is negative"))
	case status.DisruptionsAllowed == 0:
		return blocked(0, "The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy)
	case !dryRun:
		edit(c, c.budgets, budget, func(b *policyv1.PodDisruptionBudget) {
			if b.Status.DisruptedPods == nil {
				b.Status.DisruptedPods = map[string]metav1.Time{}
			}
			b.Status.DisruptedPods[pod.Name] = metav1.NewTime(now())
			b.Status.DisruptionsAllowed--
			setAllowed(b)
		})
	}
	return nil
}

func blocked(retryAfter int, format string, args ...any) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retryAfter)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(format, args...)}}
	return err
}
