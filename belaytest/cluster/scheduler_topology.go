package cluster

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// domain is the nodes that share a value of one label.
type domain struct{ key, value string }

func (d domain) holds(node *corev1.Node) bool {
	value, ok := node.Labels[d.key]
	return ok && value == d.value
}

// spread is one of a pod's topology spread constraints, with the pods that it counts.
type spread struct {
	key     string
	maxSkew int
	count   map[string]int // by domain
	most    int            // that a domain may hold, and still take the pod
}

func (s spread) allows(node *corev1.Node) bool {
	value, ok := node.Labels[s.key]
	return ok && s.count[value] <= s.most
}

func (c *Cluster) spreadsOf(pod *corev1.Pod) (hard, soft []spread) {
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if s := c.newSpread(pod, constraint); constraint.WhenUnsatisfiable == corev1.DoNotSchedule {
			hard = append(hard, s)
		} else {
			soft = append(soft, s)
		}
	}
	return hard, soft
}

// newSpread counts a constraint's pods. Unless the pod says otherwise, a node is
// a domain whatever its taints, so a cordoned and empty one holds the minimum at zero.
func (c *Cluster) newSpread(pod *corev1.Pod, constraint corev1.TopologySpreadConstraint) spread {
	is := func(policy *corev1.NodeInclusionPolicy, want corev1.NodeInclusionPolicy) bool {
		return policy != nil && *policy == want
	}
	s := spread{key: constraint.TopologyKey, maxSkew: int(constraint.MaxSkew), count: map[string]int{}}
	domainOf := map[string]string{}
	for _, n := range c.scheduler.cache.sorted {
		value, ok := n.Labels[s.key]
		if ok && (is(constraint.NodeAffinityPolicy, corev1.NodeInclusionPolicyIgnore) || selects(pod, n.Node)) &&
			(!is(constraint.NodeTaintsPolicy, corev1.NodeInclusionPolicyHonor) || !repels(n.Node, pod)) {
			domainOf[n.Name], s.count[value] = value, 0
		}
	}
	for _, other := range c.boundPods(pod.Namespace, constraint.LabelSelector) {
		if value, ok := domainOf[other.Spec.NodeName]; ok && live(other) {
			s.count[value]++
		}
	}
	s.most = s.maxSkew
	if len(s.count) > 0 && (constraint.MinDomains == nil || len(s.count) >= int(*constraint.MinDomains)) {
		s.most += slices.Min(slices.Collect(maps.Values(s.count)))
	}
	if selectorOf(constraint.LabelSelector).Matches(labels.Set(pod.Labels)) {
		s.most--
	}
	return s
}

func selectorOf(s *metav1.LabelSelector) labels.Selector {
	return must(metav1.LabelSelectorAsSelector(s))
}

// boundPods returns, in no order, a namespace's pods that match a selector and take up room.
func (c *Cluster) boundPods(namespace string, s *metav1.LabelSelector) (found []*corev1.Pod) {
	selector := selectorOf(s)
	for key := range c.pods.shelves[shelfFor(namespace, s)] {
		if pod := get[*corev1.Pod](c.pods, key); occupies(pod) && selector.Matches(labels.Set(pod.Labels)) {
			found = append(found, pod)
		}
	}
	return found
}

// shelfFor returns a shelf that holds every pod of a namespace that a selector can match.
func shelfFor(namespace string, s *metav1.LabelSelector) shelf {
	if s == nil || len(s.MatchLabels) == 0 {
		return inNamespace(namespace)
	}
	label := slices.Min(slices.Collect(maps.Keys(s.MatchLabels)))
	return labeled(namespace, label, s.MatchLabels[label])
}

func antiAffinity(pod *corev1.Pod) []corev1.PodAffinityTerm {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return nil
	}
	return pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

func namespacesOf(pod *corev1.Pod, term corev1.PodAffinityTerm) []string {
	if len(term.Namespaces) > 0 {
		return term.Namespaces
	}
	return []string{pod.Namespace}
}

// shunnedBy returns the domains that a pod's anti-affinity rules out. A terminating pod still counts.
func (c *Cluster) shunnedBy(pod *corev1.Pod) (domains []domain) {
	for _, term := range antiAffinity(pod) {
		for _, namespace := range namespacesOf(pod, term) {
			for _, other := range c.boundPods(namespace, term.LabelSelector) {
				domains = c.withDomainOf(domains, other, term.TopologyKey)
			}
		}
	}
	return domains
}

// barredTo returns the domains that other pods' anti-affinity keeps a pod out of.
func (c *Cluster) barredTo(pod *corev1.Pod) (domains []domain) {
	for _, other := range c.scheduler.cache.repellers {
		for _, term := range antiAffinity(other) {
			if slices.Contains(namespacesOf(other, term), pod.Namespace) && selectorOf(term.LabelSelector).Matches(labels.Set(pod.Labels)) {
				domains = c.withDomainOf(domains, other, term.TopologyKey)
			}
		}
	}
	return domains
}

func (c *Cluster) withDomainOf(domains []domain, pod *corev1.Pod, key string) []domain {
	if node := get[*corev1.Node](c.nodes, pod.Spec.NodeName); node != nil {
		if value, ok := node.Labels[key]; ok {
			return append(domains, domain{key, value})
		}
	}
	return domains
}

// The skews of the constraints that the real scheduler gives to a workload's pod that has none.
const (
	defaultHostSkew = 3
	defaultZoneSkew = 5
)

// crowding returns how crowded each of the feasible nodes is with pods that this one would rather be away from.
func (a *attempt) crowding(feasible, nodes []*nodeInfo) []float64 {
	crowding := make([]float64, len(feasible))
	add := func(domains, maxSkew int, count func(*nodeInfo) int) {
		weight := math.Log(float64(domains + 2))
		for i, n := range feasible {
			crowding[i] += float64(count(n))*weight + float64(maxSkew-1)
		}
	}
	for _, s := range a.soft {
		add(len(s.count), s.maxSkew, func(n *nodeInfo) int { return s.count[n.Labels[s.key]] })
	}
	owner := metav1.GetControllerOfNoCopy(a.pod)
	if len(a.pod.Spec.TopologySpreadConstraints) > 0 || owner == nil || (owner.Kind != string(ReplicaSet) && owner.Kind != string(StatefulSet)) {
		return crowding
	}
	perZone := map[string]int{}
	for _, n := range nodes {
		if n.zone != "" {
			perZone[n.zone] += n.siblings[owner.UID]
		}
	}
	add(len(feasible), defaultHostSkew, func(n *nodeInfo) int { return n.siblings[owner.UID] })
	if len(perZone) > 0 {
		add(len(perZone), defaultZoneSkew, func(n *nodeInfo) int { return perZone[n.zone] })
	}
	return crowding
}
