package cycle

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/remedy"
)

// guardKey is the annotation that keeps Cluster Autoscaler from removing a node.
const guardKey = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// guardNodes shields the batch's Nodes from scale-down, and renews our marks on them.
// A Node that already has the annotation is somebody else's to look after.
func (j *job) guardNodes(ctx context.Context) (belay.Progress, error) {
	members := filter(j.Batch.members(), func(m *member) bool { return m.alive() && j.nodes[m.InstanceID] != nil })
	if slices.ContainsFunc(members, func(m *member) bool { return exposed(j.nodes[m.InstanceID]) }) {
		if err := j.commit(ctx); err != nil { // whoever has removed our guard may have taken the cycle over
			return next(err)
		}
	}
	return next(each(members, func(_ int, m *member) error {
		node := j.nodes[m.InstanceID]
		if exposed(node) || (j.guarded(node) && j.renewable(ReadNodeMark(node).Mark)) {
			on, text := "true", j.mark().With(fieldGroup, mark.Digest(j.name)).String()
			if err := j.annotate(ctx, node, &on, &text); err != nil {
				return err
			}
		}
		if j.cordoned(node) {
			return j.cordon(ctx, m)
		}
		return nil
	}))
}

// exposed reports whether the Node has nobody's guard.
func exposed(node *corev1.Node) bool {
	_, annotated := node.Annotations[guardKey]
	return !annotated && ReadNodeMark(node).State == belay.MarkNone
}

// guarded reports whether the Node, which may be nil, carries the mark of our guard.
func (j *job) guarded(node *corev1.Node) bool { return ReadNodeMark(node).attempt == j.Attempt }

func (j *job) unguard(ctx context.Context, node *corev1.Node) error {
	if !j.guarded(node) {
		return nil
	}
	return j.annotate(ctx, node, nil, nil)
}

// annotate sets the guard and its mark together, or with nil removes them, on
// condition that the Node has not changed since it was read.
func (j *job) annotate(ctx context.Context, node *corev1.Node, guard, text *string) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion,omitempty"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{guardKey: guard, opCycle.Annotation(): text}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return change(ctx, func(ctx context.Context) error {
		_, err := j.m.cluster.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: mark.FieldManager})
		if err = kubeerr.Wrap("patch nodes", err); !errors.Is(err, belay.ErrNotFound) {
			return err
		}
		return nil
	})
}

func unguardCommand(node string) string {
	return remedy.Command("kubectl", "annotate", "node", node, guardKey+"-", opCycle.Annotation()+"-")
}
