package drain_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/belay/belay/drain"
)

// The fake clientset keeps managed fields with the API server's own code.
func TestCordonMadeByHandUnderAStaleMarkStays(t *testing.T) {
	for _, how := range []string{"uncordon", "recover", "take over"} {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, client := t.Context(), fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
				manager, o := drain.New(client), with(options{Key: "k", ExpireAfter: time.Minute, Taint: true})
				_, err := manager.Cordon(ctx, "a", o)
				require.NoError(t, err)
				var node *corev1.Node
				for _, patch := range []string{`{"spec":{"unschedulable":null}}`, `{"spec":{"unschedulable":true}}`} {
					node, err = client.CoreV1().Nodes().Patch(ctx, "a", types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "kubectl"})
					require.NoError(t, err)
				}
				time.Sleep(time.Hour)
				assert.NotContains(t, drain.ReadMark(node).Remedy, "uncordon")

				lift := manager.Uncordon
				switch how {
				case "recover":
					lift = manager.Recover
				case "take over":
					_, err = manager.Drain(ctx, "a", o)
					require.NoError(t, err)
				}
				_, err = lift(ctx, "a", o)

				require.NoError(t, err)
				node, err = client.CoreV1().Nodes().Get(ctx, "a", metav1.GetOptions{})
				require.NoError(t, err)
				assert.True(t, node.Spec.Unschedulable)
				assert.Empty(t, node.Spec.Taints)
				assert.Empty(t, node.Annotations)
			})
		})
	}
}

func TestCordonIsLiftedUnlessManagedFieldsGiveItToAnother(t *testing.T) {
	const cordon = `{"f:spec":{"f:unschedulable":{}}}`
	each(t, map[string]map[string]string{
		"shared":          {"belay": cordon, "argo": cordon},
		"owner forgotten": {"ancient-changes": cordon},
		"another field":   {"kubectl": `{"f:metadata":{"f:labels":{"f:unschedulable":{}}}}`},
	}, func(t *testing.T, w *world, owners map[string]string) {
		w.cordon(options{})
		w.EditNode("a", func(n *corev1.Node) {
			for manager, fields := range owners {
				n.ManagedFields = append(n.ManagedFields, metav1.ManagedFieldsEntry{
					Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, FieldsV1: &metav1.FieldsV1{Raw: []byte(fields)},
				})
			}
		})
		require.Len(t, w.Node("a").ManagedFields, len(owners))
		_, err := w.manager.Uncordon(t.Context(), "a")
		require.NoError(t, err)
		w.assertPristine("a")
	})
}

func TestWhatAnotherToolAppliesOnTopOfOursStays(t *testing.T) {
	type scenario struct {
		config          *applycorev1.NodeApplyConfiguration
		cordoned, label bool
	}
	for name, s := range map[string]scenario{
		"cordon": {applycorev1.Node("a").WithSpec(applycorev1.NodeSpec().WithUnschedulable(true)), true, false},
		"label":  {applycorev1.Node("a").WithLabels(map[string]string{corev1.LabelNodeExcludeBalancers: "true"}), false, true},
		"other":  {applycorev1.Node("a").WithLabels(map[string]string{"unschedulable": "true"}), false, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, client := t.Context(), fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
			manager, nodes, tool := drain.New(client), client.CoreV1().Nodes(), metav1.ApplyOptions{FieldManager: "tool"}
			_, err := manager.Cordon(ctx, "a", with(options{ExcludeFromLoadBalancers: true}))
			require.NoError(t, err)
			node, err := nodes.Apply(ctx, s.config, tool)
			require.NoError(t, err)
			assert.Equal(t, !s.cordoned, strings.Contains(drain.ReadMark(node).Remedy, "uncordon"))

			_, err = manager.Uncordon(ctx, "a")

			require.NoError(t, err)
			node, err = nodes.Get(ctx, "a", metav1.GetOptions{})
			require.NoError(t, err)
			assert.Equal(t, s.cordoned, node.Spec.Unschedulable)
			assert.Equal(t, s.label, node.Labels[corev1.LabelNodeExcludeBalancers] != "")
			assert.Empty(t, node.Annotations)

			node, err = nodes.Apply(ctx, applycorev1.Node("a"), tool)
			require.NoError(t, err)
			assert.False(t, node.Spec.Unschedulable, "it goes when the tool lets go of it")
			assert.Empty(t, node.Labels)
		})
	}
}
