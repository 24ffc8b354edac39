package cycle

import (
	"context"
	"encoding/hex"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/request"
)

// TaintKey is the key of the PreferNoSchedule taint that a cycle puts on the nodes that are
// still to go, so that no pod is moved twice.
const TaintKey = "belay/to-be-replaced"

const (
	// guardKey is the annotation that keeps Cluster Autoscaler from removing a node, if it is "true".
	guardKey = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// taintMarkKey is the annotation that holds the taint's mark.
	taintMarkKey = "belay/cycle-taint"
	// wasLimit is where a value in fieldWas is cut short.
	wasLimit = 48
)

// fieldWas holds, in hex, another value that the guard's annotation had.
const fieldWas mark.Field = "was"

// guards shields a batch's Nodes from scale-down, and taints those that are still to go.
type guards struct{ call *call }

// guarded reports whether the Node has anybody's guard. One that is not ours is somebody else's to look after.
func guarded(node *corev1.Node) bool {
	return node.Annotations[guardKey] == "true" || guardMark(node).State != belay.MarkNone
}

func guardMark(node *corev1.Node) engine.Mark {
	return engine.ReadHostMark(node.Annotations, engine.Op.Annotation())
}

func taintMark(node *corev1.Node) engine.Mark {
	return engine.ReadHostMark(node.Annotations, taintMarkKey)
}

// nodeMark reads the mark beside the guard of a Node, which may be nil, or else that beside its taint.
func nodeMark(node *corev1.Node) (m engine.Mark) {
	switch {
	case node == nil:
	case guardMark(node).State != belay.MarkNone:
		m = guardMark(node)
		m.Remedy = remedies(node.Name).Unguard
	case taintMark(node).State != belay.MarkNone:
		m = taintMark(node)
		m.Remedy = remedies(node.Name).Unsteer
	}
	return m
}

// unguarded returns the value that the annotation has without our guard, or nil for none.
func unguarded(node *corev1.Node) *string {
	value, set := node.Annotations[guardKey]
	if stored, state := mark.Read(engine.Op, node.Annotations, engine.Op.Annotation()); state.State != belay.MarkNone {
		value, set = stored.Fields[fieldWas]
		text, _ := hex.DecodeString(value) // as much as is readable
		value = string(text)
	}
	if !set {
		return nil
	}
	return &value
}

func (g guards) Guard(ctx context.Context, m *engine.Member, old bool) error {
	c := g.call
	node, stamp := c.nodes.last[m.InstanceID], c.roll.Stamp()
	if found := guardMark(node); !guarded(node) || (found.Attempt == stamp.Attempt && stamp.Due(found.Mark)) {
		stored := stamp.HostMark()
		if was := unguarded(node); was != nil {
			stored = stored.With(fieldWas, hex.EncodeToString([]byte(*was)[:min(len(*was), wasLimit)]))
		}
		on, text := "true", stored.String()
		if err := g.patch(ctx, node, kubenode.Patch{Annotations: map[string]*string{guardKey: &on, engine.Op.Annotation(): &text}}); err != nil {
			return err
		}
		if old && !guarded(node) {
			c.post(ctx, node, eventSelected)
		}
	}
	if c.drains.ours(node) {
		return c.drains.Cordon(ctx, m)
	}
	return nil
}

func (g guards) Unguard(ctx context.Context, m *engine.Member) (found bool, err error) {
	stamp := g.call.roll.Stamp()
	ours := func(node *corev1.Node) bool { return node != nil && guardMark(node).Attempt == stamp.Attempt }
	node := g.call.nodes.last[m.InstanceID]
	if stamp.Undoing || m.Draining || !ours(node) { // only a live read shows that there is nothing to remove
		node, err = kubenode.Find(ctx, g.call.manager.cluster, refOf(m))
	}
	if !ours(node) {
		return false, err
	}
	return true, g.patch(ctx, node, kubenode.Patch{Annotations: map[string]*string{guardKey: unguarded(node), engine.Op.Annotation(): nil}})
}

// Steer sets the taint and its mark together, or removes them.
func (g guards) Steer(ctx context.Context, m *engine.Member, away bool) error {
	node := g.call.nodes.last[m.InstanceID]
	// A patch replaces the whole list, so this one must not be nil.
	taints := slices.DeleteFunc(append([]corev1.Taint{}, node.Spec.Taints...), func(t corev1.Taint) bool { return t.Key == TaintKey })
	patch := kubenode.Patch{Taints: taints, Annotations: map[string]*string{taintMarkKey: nil}}
	if away {
		text := g.call.roll.Stamp().HostMark().String()
		patch.Taints = append(patch.Taints, corev1.Taint{Key: TaintKey, Effect: corev1.TaintEffectPreferNoSchedule})
		patch.Annotations[taintMarkKey] = &text
	}
	return g.patch(ctx, node, patch)
}

func (g guards) patch(ctx context.Context, node *corev1.Node, patch kubenode.Patch) error {
	return request.Graceful(ctx, func(ctx context.Context) error {
		_, err := patch.Apply(ctx, g.call.manager.cluster, node)
		return unlessGone(err)
	})
}
