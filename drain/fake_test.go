package drain_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/belay/belay/drain"
)

func TestDrainWorksOnTheFakeClientset(t *testing.T) {
	for name, remove := range map[string]bool{"evicting": false, "deleting": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				objects := []runtime.Object{&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
				for i := range 300 { // more than the fake's watch can buffer
					objects = append(objects, &corev1.Pod{
						ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("web-", i)},
						Spec:       corev1.PodSpec{NodeName: []string{"a", "b"}[i%2]},
					})
				}
				client := fake.NewClientset(objects...)
				// The fake accepts evictions, and does nothing about them.
				client.PrependReactor("create", "pods", func(a clienttesting.Action) (bool, runtime.Object, error) {
					eviction := a.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
					return true, nil, client.Tracker().Delete(a.GetResource(), eviction.Namespace, eviction.Name)
				})
				manager, o := drain.New(client), with(options{AllowUnmanaged: true, Taint: true, Delete: remove})

				report, err := manager.Drain(t.Context(), "a", o)

				require.NoError(t, err)
				assert.Len(t, report.Removed(), 150)
				pods, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				assert.Len(t, pods.Items, 150)
				for _, pod := range pods.Items {
					assert.Equal(t, "b", pod.Spec.NodeName)
				}

				_, err = manager.Uncordon(t.Context(), "a", o)
				require.NoError(t, err)
				node, err := client.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{})
				require.NoError(t, err)
				assert.False(t, node.Spec.Unschedulable)
				assert.Empty(t, node.Spec.Taints)
				assert.Empty(t, node.Annotations)
			})
		})
	}
}
