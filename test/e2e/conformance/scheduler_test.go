package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/e2e/stack"
)

func (w *world) change(node, patch string) {
	_, err := w.nodes.Patch(w.t.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(w.t, err)
}

// empty cordons the node and evicts the named pods.
func (w *world) empty(pods ...string) {
	w.change(w.node, `{"spec":{"unschedulable":true}}`)
	for _, pod := range pods {
		require.NoError(w.t, w.evict(pod, nil))
	}
}

func (w *world) awaitPodsOn(node string, count int) {
	w.t.Helper()
	stack.Await(w.t, "the pods on "+node, func() bool { return len(w.list(on(node))) == count })
}

// awaitUnschedulable waits until the scheduler has given a pod that reason.
func (w *world) awaitUnschedulable(reason string) {
	w.t.Helper()
	stack.Await(w.t, "a pod that is unschedulable for "+reason, func() bool {
		list, err := w.pods.List(w.t.Context(), on(""))
		require.NoError(w.t, err)
		return len(list.Items) == 1 && slices.ContainsFunc(list.Items[0].Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable &&
				strings.HasPrefix(c.Message, "0/") && strings.Contains(c.Message, reason)
		})
	})
}

func schedulerScenarios() []scenario {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	return []scenario{
		{name: "a pod that asks for too much is not scheduled", run: func(_ *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Edit: func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100")}
			}})
			w.empty("web-0")
			w.awaitUnschedulable("1 Insufficient cpu")
		}},
		{name: "a taint keeps pods out until it is lifted", run: func(_ *testing.T, w *world) {
			w.change(w.spare, `{"spec":{"taints":[{"key":"example.com/starting","effect":"NoSchedule"}]}}`)
			w.run(cluster.Workload{Name: "web"})
			w.empty("web-0")
			w.awaitUnschedulable("node(s) had untolerated taint")
			w.change(w.spare, `{"spec":{"taints":null}}`)
			w.awaitPodsOn(w.spare, 1)
		}},
		{name: "a pod that tolerates every taint comes back to a cordoned node", run: func(_ *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", StopTime: never, Edit: func(p *corev1.Pod) {
				p.Spec.Tolerations, p.Spec.NodeSelector[corev1.LabelHostname] = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, w.node
			}})
			w.empty("web-0")
			w.awaitPodsOn(w.node, 2)
		}},
		{name: "replacements spread out", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 5})
			for n, pod := range []string{"web-0", "web-1"} {
				require.NoError(t, w.evict(pod, nil))
				w.awaitPodsOn(w.spare, n+1)
			}
		}},
		{name: "PreferNoSchedule outweighs spreading and yields to need", run: func(t *testing.T, w *world) {
			w.change(w.spare, `{"spec":{"taints":[{"key":"example.com/leaving","effect":"PreferNoSchedule"}]}}`)
			w.run(cluster.Workload{Name: "web", Replicas: 4, StopTime: never})
			require.NoError(t, w.evict("web-0", nil))
			w.awaitPodsOn(w.node, 5)
			w.empty("web-1")
			w.awaitPodsOn(w.spare, 1)
		}},
		{name: "a cordoned Node counts as a domain until it is deleted", run: func(t *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 2, Edit: stack.SpreadByHost("web")})
			w.empty("web-0", "web-1")
			w.awaitPodsOn(w.node, 0)
			w.awaitUnschedulable("1 node(s) didn't match pod topology spread constraints")
			require.NoError(t, w.nodes.Delete(t.Context(), w.node, metav1.DeleteOptions{}))
			w.awaitPodsOn(w.spare, 2)
		}},
		{name: "anti-affinity allows one pod on a host", run: func(_ *testing.T, w *world) {
			w.run(cluster.Workload{Name: "web", Replicas: 2, Edit: func(p *corev1.Pod) {
				p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: web}},
				}}
			}})
			w.empty("web-0", "web-1")
			w.awaitPodsOn(w.spare, 1)
			w.awaitUnschedulable("1 node(s) didn't match pod anti-affinity rules")
		}},
		{name: "a volume keeps its pod in its zone", run: func(t *testing.T, w *world) {
			w.change(w.spare, `{"metadata":{"labels":{"topology.kubernetes.io/zone":"us-east-1b"}}}`)
			w.run(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Edit: stack.ZonalVolume(t, w.api, w.namespace, "us-east-1a")})
			w.empty("db-0")
			w.awaitUnschedulable("1 node(s) didn't match PersistentVolume's node affinity")
			w.change(w.spare, `{"metadata":{"labels":{"topology.kubernetes.io/zone":"us-east-1a"}}}`)
			w.awaitPodsOn(w.spare, 1)
		}},
		{name: "a DaemonSet keeps off a node until its startup taint is lifted", run: func(t *testing.T, w *world) {
			w.AddWorkload(t, cluster.Workload{Namespace: w.namespace, Name: "logs", Kind: cluster.DaemonSet, Edit: func(p *corev1.Pod) {
				p.Spec.NodeSelector = map[string]string{"world": w.namespace}
			}})
			tainted, plain := w.namespace+"-c", w.namespace+"-d"
			w.AddNode(t, tainted, "", func(n *corev1.Node) {
				n.Labels["world"], n.Spec.Taints = w.namespace, []corev1.Taint{{Key: "example.com/starting", Effect: corev1.TaintEffectNoSchedule}}
			})
			w.AddNode(t, plain, "", func(n *corev1.Node) { n.Labels["world"] = w.namespace })
			w.awaitPodsOn(plain, 1)
			require.Len(t, w.list(metav1.ListOptions{}), 3)
			w.change(tainted, `{"spec":{"taints":null}}`)
			w.awaitPodsOn(tainted, 1)
		}},
	}
}
