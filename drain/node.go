package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
)

// conflictTries is how often a write is tried at once while others, such as the kubelet, get in first.
const conflictTries = 5

// writes is what a job knows of its patches to the Node.
type writes struct {
	// sent is true once a patch has been applied, or may have been.
	sent bool
	// confirmed is true once one is known to have been applied.
	confirmed bool
	// base is the resource version that the last such patch was conditional on.
	// While the Node has that version, the patch may yet arrive.
	base string
	// added is the parts that the job's cordon answers for.
	added []part
	// prior is the held cordon that the job found and changed, which undo puts back.
	prior *cordonMark
	// fence is the mark that undo wrote, in place of fenced, to shut out a patch still on its way.
	fence, fenced *cordonMark
	// lifting is true once a patch that removes parts has been applied, or may have been.
	lifting bool
}

// read fetches the live Node. One that is missing is an error, unless it is known to have existed.
func (j *nodeDrain) read(ctx context.Context) error {
	node, err := j.m.core().Nodes().Get(ctx, j.name, metav1.GetOptions{})
	err = kubeerr.Wrap("get nodes", err)
	switch {
	case errors.Is(err, belay.ErrNotFound) && (j.node != nil || j.gone || j.o.UID != "" || j.o.ProviderID != ""):
		node = nil
	case err != nil:
		return err
	}
	err = j.see(node)
	j.fresh = err == nil
	return err
}

// see records the Node, or with nil that it is gone, and pins its identity.
func (j *nodeDrain) see(node *corev1.Node) error {
	j.fresh = false
	switch {
	case node == nil:
	case j.o.UID != "" && node.UID != j.o.UID:
		return conflict(fmt.Errorf("%w: its UID is %q, not %q", ErrReplaced, node.UID, j.o.UID))
	case j.o.ProviderID != "" && node.Spec.ProviderID != j.o.ProviderID:
		return conflict(fmt.Errorf("%w: its provider ID is %q, not %q", ErrReplaced, node.Spec.ProviderID, j.o.ProviderID))
	default:
		j.o.UID, j.o.ProviderID = node.UID, node.Spec.ProviderID
	}
	j.node, j.gone = node, node == nil
	return nil
}

// edit is one change to a cordon.
type edit struct {
	claim       *cordonMark // nil removes the mark
	add, remove []part
}

// update shows the live Node to decide, and applies its edit, if any, on condition
// that the Node has not changed meanwhile. It does nothing if the Node is gone.
func (j *nodeDrain) update(ctx context.Context, decide func(*corev1.Node) (*edit, error)) (err error) {
	for range conflictTries {
		if !j.fresh {
			if err := j.read(ctx); err != nil {
				return err
			}
		}
		j.fresh = false
		if j.gone {
			return nil
		}
		e, refusal := decide(j.node)
		if e == nil || j.o.DryRun {
			return refusal
		}
		if err = j.patch(ctx, e); !errors.Is(err, belay.ErrConflict) && !errors.Is(err, belay.ErrNotFound) {
			return err
		}
	}
	return err
}

func (j *nodeDrain) patch(ctx context.Context, e *edit) error {
	body, err := json.Marshal(e.mergePatch(j.node))
	if err != nil {
		return err
	}
	node, err := j.m.core().Nodes().Patch(ctx, j.name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: mark.FieldManager})
	if !kubeerr.Rejected(err) {
		j.writes.sent, j.writes.base = true, j.node.ResourceVersion
		j.writes.lifting = j.writes.lifting || len(e.remove) > 0
	}
	if err != nil {
		return kubeerr.Wrap("patch nodes", err)
	}
	j.writes.confirmed, j.node = true, cmp.Or(node, j.node)
	return nil
}

// nodePatch is a JSON merge patch, in which null removes a key.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Annotations     map[string]*string `json:"annotations"`
		Labels          map[string]*string `json:"labels,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Unschedulable *bool          `json:"unschedulable,omitempty"`
		Taints        []corev1.Taint `json:"taints,omitzero"`
	} `json:"spec,omitzero"`
}

func (e *edit) mergePatch(node *corev1.Node) nodePatch {
	var patch nodePatch
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{opCordon.Annotation(): nil}
	if e.claim != nil {
		text := e.claim.String()
		patch.Metadata.Annotations[opCordon.Annotation()] = &text
	}
	for _, p := range slices.Concat(e.add, e.remove) {
		add := slices.Contains(e.add, p)
		switch p {
		case partCordon:
			patch.Spec.Unschedulable = &add
		case partLabel:
			patch.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: nil}
			if value := "true"; add {
				patch.Metadata.Labels[corev1.LabelNodeExcludeBalancers] = &value
			}
		case partTaint:
			// A merge patch replaces the whole list, so this one must not be nil.
			patch.Spec.Taints = slices.DeleteFunc(append([]corev1.Taint{}, node.Spec.Taints...), ourTaint)
			if add {
				patch.Spec.Taints = append(patch.Spec.Taints, corev1.Taint{Key: TaintKey, Effect: corev1.TaintEffectNoSchedule})
			}
		}
	}
	return patch
}

func ourTaint(t corev1.Taint) bool {
	return t.Key == TaintKey && t.Effect == corev1.TaintEffectNoSchedule
}
