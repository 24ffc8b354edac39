package kubenode

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
)

// Patch is a change to a Node. Its zero fields change nothing.
type Patch struct {
	// Annotations and Labels set the given keys. A nil value removes its key.
	Annotations, Labels map[string]*string
	Unschedulable       *bool
	// Taints replaces the whole list, unless it is nil.
	Taints []corev1.Taint
	// Disown takes belay out of the Node's managed fields. A field that it shared
	// would otherwise stay set when its other owner stops applying it.
	Disown bool
}

// mergePatch is a JSON merge patch.
type mergePatch struct {
	Metadata struct {
		ResourceVersion string                      `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string          `json:"annotations,omitempty"`
		Labels          map[string]*string          `json:"labels,omitempty"`
		ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool          `json:"unschedulable,omitempty"`
		Taints        []corev1.Taint `json:"taints,omitzero"`
	} `json:"spec,omitzero"`
}

// Apply sends the patch once, and returns the changed Node. If the Node has changed
// since it was read, it fails with a retryable [belay.ErrConflict].
func (p Patch) Apply(ctx context.Context, client kubernetes.Interface, node *corev1.Node) (*corev1.Node, error) {
	var patch mergePatch
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations, patch.Metadata.Labels = node.ResourceVersion, p.Annotations, p.Labels
	patch.Spec.Unschedulable, patch.Spec.Taints = p.Unschedulable, p.Taints
	if p.Disown {
		ours := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == mark.FieldManager }
		patch.Metadata.ManagedFields = slices.DeleteFunc(slices.Clone(node.ManagedFields), ours)
	}
	body, _ := json.Marshal(patch) // it holds nothing that can fail
	changed, err := client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: mark.FieldManager})
	if err != nil {
		return nil, kubeerr.Wrap("patch nodes", err)
	}
	return cmp.Or(changed, node), nil
}
