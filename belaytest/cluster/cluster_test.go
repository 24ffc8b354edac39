package cluster_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a cluster with the free-standing nodes a and b.
type world struct {
	*cluster.Cluster
	cloud  *belaytest.Cloud
	client kubernetes.Interface
}

func simulate(t *testing.T, test func(*testing.T, world), opts ...func(*cluster.Options)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		c := cluster.New(cloud, opts...)
		c.AddNode("a")
		c.AddNode("b")
		test(t, world{c, cloud, c.Client()})
	})
}

func evict(t *testing.T, client kubernetes.Interface, name string) error {
	return client.CoreV1().Pods("default").EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

func cordon(t *testing.T, client kubernetes.Interface, node string) error {
	_, err := client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	return err
}

func names[T metav1.Object](objects []T) (found []string) {
	for _, o := range objects {
		found = append(found, o.GetName())
	}
	return found
}

func TestEvictedPodsMoveWithinTheirBudget(t *testing.T) {
	for _, format := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
		simulate(t, func(t *testing.T, w world) {
			client := w.Client(func(c *rest.Config) { c.ContentType = format })
			w.AddWorkload(cluster.Workload{Name: "web", Replicas: 2, Node: "a"})
			w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
			onA := metav1.ListOptions{FieldSelector: "spec.nodeName=a"}
			list, err := client.CoreV1().Pods("").List(t.Context(), onA)
			require.NoError(t, err)
			require.Len(t, list.Items, 2)
			onA.ResourceVersion = list.ResourceVersion
			stream, err := client.CoreV1().Pods("").Watch(t.Context(), onA)
			require.NoError(t, err)
			defer stream.Stop()

			require.NoError(t, cordon(t, client, "a"))
			require.NoError(t, evict(t, client, "web-0"))
			require.True(t, apierrors.HasStatusCause(evict(t, client, "web-1"), policyv1.DisruptionBudgetCause))
			require.NotNil(t, (<-stream.ResultChan()).Object.(*corev1.Pod).DeletionTimestamp)
			require.Equal(t, watch.Deleted, (<-stream.ResultChan()).Type)
			require.Error(t, evict(t, client, "web-1"), "the replacement is not Ready yet")

			time.Sleep(3 * time.Second)
			require.NoError(t, evict(t, client, "web-1"))
			time.Sleep(2 * time.Second)
			require.Empty(t, w.PodsOn("a"))
			require.Equal(t, []string{"web-2", "web-3"}, names(w.PodsOn("b")))
			require.NoError(t, client.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
			require.Nil(t, w.Node("a"))
		})
	}
}
