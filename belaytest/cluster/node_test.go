package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func TestNodeFollowsItsInstance(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		old := w.cloud.AddGroup(belaytest.Group{Name: "workers", Desired: 1})[0]
		node := w.NodeName(old)
		require.Equal(t, w.cloud.Instance(old).ProviderID(), w.Node(node).Spec.ProviderID)
		w.AddWorkload(cluster.Workload{Name: "web", Node: node})
		w.AddWorkload(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})

		w.cloud.Kill(old)
		next := w.NodeName(w.cloud.Group("workers").Instances[1])
		require.Equal(t, corev1.ConditionUnknown, w.Node(node).Status.Conditions[0].Status)
		time.Sleep(79 * time.Second)
		require.Equal(t, []string{"a", "b"}, names(w.Nodes()))
		require.Len(t, w.PodsOn(node), 2)
		time.Sleep(time.Minute)
		require.Equal(t, []string{"logs-" + next}, names(w.PodsOn(next)))
		require.Empty(t, w.PodsOn(node))
		require.NotNil(t, w.Pod("default/web-1"))
	})
}

func TestInstancesThatStayOut(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.cloud.AddGroup(belaytest.Group{Name: "foreign", Desired: 1})
		ours := w.cloud.AddGroup(belaytest.Group{Name: "workers", Desired: 1})[0]
		w.KeepOut(w.cloud.ScaleOut("workers"))
		w.DeleteNode(w.NodeName(ours))
		w.cloud.SetUnhealthy(ours)
		time.Sleep(time.Hour)
		require.Equal(t, []string{"a", "b"}, names(w.Nodes()))
	}, func(o *cluster.Options) {
		o.Join = func(i belaytest.Instance, _ *corev1.Node) bool { return i.Group == "workers" }
	})
}

func TestPodWaitsForANodeThatSuitsIt(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, cordon(t, w.client, "a"))
		require.Equal(t, corev1.TaintNodeUnschedulable, w.Node("a").Spec.Taints[0].Key)
		w.EditNode("b", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.AddWorkload(cluster.Workload{Name: "web", Replicas: 111})
		require.Len(t, w.PodsOn(""), 111)

		w.EditNode("a", func(n *corev1.Node) { n.Spec.Unschedulable = false })
		require.Len(t, w.PodsOn("a"), 110)
		require.Len(t, w.PodsOn(""), 1)
	})
}

func TestGracePeriodBoundsAStopAndTheVolumeFollows(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Node: "a", StopTime: time.Hour, Volume: true})
		require.NoError(t, cordon(t, w.client, "a"))
		require.NoError(t, evict(t, w.client, "db-0"))
		time.Sleep(29 * time.Second)
		require.Len(t, w.PodsOn("a"), 1)
		time.Sleep(time.Second)
		require.Equal(t, []string{"db-0"}, names(w.PodsOn("b")))
		require.Len(t, w.Node("a").Status.VolumesAttached, 1)

		time.Sleep(10 * time.Second)
		require.Empty(t, w.Node("a").Status.VolumesAttached)
		attached, err := w.Admin().StorageV1().VolumeAttachments().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, attached.Items, 1)
		require.Equal(t, "b", attached.Items[0].Spec.NodeName)
	})
}

func TestDeletedNamespaceTakesItsPods(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.AddWorkload(cluster.Workload{Namespace: "shop", Name: "web", Replicas: 2})
		pods := 0
		w.OnPod(func(old, pod *corev1.Pod) {
			if old == nil {
				pods++
			} else if pod == nil {
				pods--
			}
		})
		require.Equal(t, 2, pods)
		w.DeleteNamespace("shop")
		time.Sleep(time.Minute)
		require.Empty(t, w.Pods())
		require.Zero(t, pods)
		_, err := w.client.CoreV1().Namespaces().Get(t.Context(), "shop", metav1.GetOptions{})
		require.ErrorContains(t, err, "not found")
	})
}
