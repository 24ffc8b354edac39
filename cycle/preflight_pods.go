package cycle

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/workloads"
)

// checkPods goes through the pods that the cycle will move, in two requests for the whole cluster.
func (p preflight) checkPods(ctx context.Context, chosen []*engine.Member) error {
	all, _, err := p.view.podsIn(ctx, []string{metav1.NamespaceAll}, true)
	if err != nil {
		return err
	}
	members := map[string]*engine.Member{}
	for _, m := range chosen {
		members[m.Name] = m
	}
	moving := slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool {
		return members[pod.Spec.NodeName] == nil || !workloads.Running(pod) || kubenode.DaemonSetOf(pod) != ""
	})

	baseline := workloads.Baseline(all, slices.Collect(maps.Keys(members)))
	for _, pod := range moving {
		switch {
		case drain.ProtectedJob(pod):
			p.warn(ctx, WarnDoNotDisrupt, podResource(pod), "it asks not to be disrupted, so its node waits for it to finish, within the drain's limits")
		case drain.DoNotDisrupt(pod):
			p.warn(ctx, WarnDoNotDisrupt, podResource(pod), "it asks not to be disrupted but never ends, so it is evicted unless the drain's WaitFor holds it")
		}
		if baseline[workloads.Key(pod)] == 1 && workloads.ControllerKind(pod) != "Job" {
			p.warn(ctx, WarnSingleReplica, workloads.Resource(pod), "it has one Ready pod, so it is down while that moves")
		}
	}

	client := p.manager.cluster.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll)
	budgets, _, err := kubewatch.New[*policyv1.PodDisruptionBudget]("poddisruptionbudgets", client, metav1.ListOptions{}).List(ctx)
	if errors.Is(err, belay.ErrDenied) {
		p.warn(ctx, WarnUnknown, p.resource(), "can't tell whether a PodDisruptionBudget will block the cycle: %v", err)
		return nil
	}
	for _, budget := range budgets {
		if err == nil {
			err = p.checkBudget(ctx, budget, moving, members)
		}
	}
	return err
}

// checkBudget refuses a PodDisruptionBudget that allows no eviction at any scale, if the cycle
// has to evict one of its pods. One that a larger workload would satisfy is a warning.
func (p preflight) checkBudget(ctx context.Context, budget *policyv1.PodDisruptionBudget, moving []*corev1.Pod, members map[string]*engine.Member) error {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil || budget.Status.DesiredHealthy < budget.Status.ExpectedPods {
		return nil // the API server too takes a bad selector to match nothing
	}
	for _, pod := range moving {
		if pod.Namespace != budget.Namespace || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		const text = "PodDisruptionBudget %s/%s allows no eviction, even with every pod healthy"
		certain, err := p.certainToBlock(ctx, budget, pod, members[pod.Spec.NodeName])
		switch {
		case err != nil:
			return err
		case certain:
			return p.refuse(ctx, WarnBudget, podResource(pod), text+", and never can", budget.Namespace, budget.Name)
		}
		p.warn(ctx, WarnBudget, podResource(pod), text+", so the drain waits until one of them changes", budget.Namespace, budget.Name)
		return nil
	}
	return nil
}

// certainToBlock leaves out the pods that end by themselves, and those of operators, some of
// which use such a PodDisruptionBudget to move a pod themselves once its Node is cordoned.
func (p preflight) certainToBlock(ctx context.Context, budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, m *engine.Member) (bool, error) {
	is := func(value *intstr.IntOrString, texts ...string) bool {
		return value != nil && slices.Contains(texts, value.String())
	}
	never := is(budget.Spec.MaxUnavailable, "0", "0%") || is(budget.Spec.MinAvailable, "100%")
	if !never || !slices.Contains([]string{"ReplicaSet", "StatefulSet"}, workloads.ControllerKind(pod)) || p.options.drainOf(Node(m.Node)).Force == drain.ForceAll {
		return false, nil
	}
	plans, err := p.drains.plan(ctx, []*engine.Member{m})
	return slices.ContainsFunc(plans[0].Pods, func(planned drain.Pod) bool { return planned.UID == pod.UID && planned.Action == drain.ActionEvict }), err
}

func podResource(pod *corev1.Pod) belay.Resource {
	return belay.Resource{Kind: belay.KindPod, Scope: pod.Namespace, ID: pod.Name}
}
