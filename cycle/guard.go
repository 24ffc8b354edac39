package cycle

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/request"
)

// guardKey is the annotation that keeps Cluster Autoscaler from removing a node.
const guardKey = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// guards shields a batch's Nodes from scale-down.
type guards struct{ call *call }

// guarded reports whether the Node has anybody's guard. One that is not ours is somebody else's to look after.
func guarded(node *corev1.Node) bool {
	_, annotated := node.Annotations[guardKey]
	return annotated || guardMark(node).State != belay.MarkNone
}

// guardMark reads the mark beside the guard of a Node, which may be nil.
func guardMark(node *corev1.Node) engine.Mark {
	if node == nil {
		return engine.Mark{}
	}
	m := engine.ReadHostMark(node.Annotations, engine.Op.Annotation())
	if m.State != belay.MarkNone {
		m.Remedy = remedies(node.Name).Unguard
	}
	return m
}

func (g guards) Guard(ctx context.Context, m *engine.Member) error {
	node, claim := g.call.nodes.last[m.InstanceID], g.call.roll.Claim()
	if found := guardMark(node); !guarded(node) || (found.Attempt == claim.Attempt && claim.Due(found.Mark)) {
		on, text := "true", claim.HostMark()
		if err := g.annotate(ctx, node, &on, &text); err != nil {
			return err
		}
	}
	if cordons := (drains{g.call}); cordons.ours(node) {
		return cordons.Cordon(ctx, m)
	}
	return nil
}

func (g guards) Unguard(ctx context.Context, m *engine.Member) (found bool, err error) {
	node, err := kubenode.Find(ctx, g.call.manager.cluster, refOf(m))
	if guardMark(node).Attempt != g.call.roll.Claim().Attempt {
		return false, err
	}
	return true, g.annotate(ctx, node, nil, nil)
}

// annotate sets the guard and its mark together, or with nil removes them.
func (g guards) annotate(ctx context.Context, node *corev1.Node, guard, mark *string) error {
	patch := kubenode.Patch{Annotations: map[string]*string{guardKey: guard, engine.Op.Annotation(): mark}}
	return request.Graceful(ctx, func(ctx context.Context) error {
		_, err := patch.Apply(ctx, g.call.manager.cluster, node)
		return unlessGone(err)
	})
}
