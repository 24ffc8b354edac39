package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/request"
)

// conflictTries is how often a patch is tried at once while others, such as the kubelet, get in first.
const conflictTries = 5

// cordoner makes, checks and lifts one call's cordon. Nothing else patches the Node.
type cordoner struct {
	op      *observe.Op
	options *settings
	node    *liveNode
	attempt string

	// since is when our cordon was made, once it has been seen, and added is the parts that it answers for.
	since time.Time
	added parts
	// prior is the held cordon that the call found and changed, which undo puts back.
	prior *cordonMark

	// patched is what became of the call's patches.
	patched request.Outcome
	// base is the resource version that the last patch not refused was conditional on.
	// While the Node has that version, the patch may yet arrive.
	base string
	// lifting is true once a patch that removes parts has been applied, or may have been.
	lifting bool
	// fence is the mark that undo wrote, in place of fenced, to shut out a patch still on its way.
	fence, fenced *cordonMark
}

// edit is one change to a cordon.
type edit struct {
	mark        *cordonMark // nil removes it
	add, remove parts
}

// update shows the live Node to plan, and applies its edit, if any, on condition
// that the Node has not changed meanwhile. It does nothing if the Node is gone.
func (c *cordoner) update(ctx context.Context, plan func(*corev1.Node) (*edit, error)) (err error) {
	for range conflictTries {
		if !c.node.fresh {
			if err := c.node.read(ctx); err != nil {
				return err
			}
		}
		if c.node.fresh = false; c.node.gone {
			return nil
		}
		e, refusal := plan(c.node.last)
		if e == nil || c.options.DryRun {
			return refusal
		}
		if err = c.apply(ctx, e); !errors.Is(err, belay.ErrConflict) && !errors.Is(err, belay.ErrNotFound) {
			return err
		}
	}
	return err
}

func (c *cordoner) apply(ctx context.Context, e *edit) error {
	node, err := e.patch(c.node.last).Apply(ctx, c.node.client, c.node.last)
	if outcome := request.OutcomeOf(err); outcome != request.NotApplied {
		c.patched, c.base = max(c.patched, outcome), c.node.last.ResourceVersion
		c.lifting = c.lifting || e.remove != 0
	}
	if err == nil {
		c.node.last = node
	}
	return err
}

func (e *edit) patch(node *corev1.Node) kubenode.Patch {
	var text string
	if e.mark != nil {
		text = e.mark.String()
	}
	patch, changed := kubenode.Patch{Annotations: setOrRemove(opCordon.Annotation(), text)}, e.add|e.remove
	if cordon := e.add.has(partCordon); changed.has(partCordon) {
		patch.Unschedulable = &cordon
	}
	if e.add.has(partLabel) {
		patch.Labels = setOrRemove(corev1.LabelNodeExcludeBalancers, "true")
	} else if e.remove.has(partLabel) {
		patch.Labels = setOrRemove(corev1.LabelNodeExcludeBalancers, "")
	}
	if changed.has(partTaint) { // the list is replaced whole, so it must not be nil
		patch.Taints = slices.DeleteFunc(append([]corev1.Taint{}, node.Spec.Taints...), ourTaint)
	}
	if e.add.has(partTaint) {
		patch.Taints = append(patch.Taints, corev1.Taint{Key: TaintKey, Effect: corev1.TaintEffectNoSchedule})
	}
	return patch
}

// setOrRemove sets a label or an annotation or, with no value, removes it.
func setOrRemove(key, value string) map[string]*string {
	if value == "" {
		return map[string]*string{key: nil}
	}
	return map[string]*string{key: &value}
}

func ourTaint(t corev1.Taint) bool {
	return t.Key == TaintKey && t.Effect == corev1.TaintEffectNoSchedule
}

// liveNode is the Node that a call is about. The first read pins its identity.
type liveNode struct {
	kubenode.Ref
	client kubernetes.Interface
	// last is the Node as last seen. It is nil before the first read, and once gone.
	last *corev1.Node
	// fresh says that last was just read, so that the next write need not read it again.
	fresh bool
	gone  bool
}

func (n *liveNode) resource(kind belay.Kind) belay.Resource {
	return belay.Resource{Kind: kind, ID: n.Name}
}

// read fetches the Node. One that is missing is an error, unless it is known to have existed.
func (n *liveNode) read(ctx context.Context) error {
	node, err := kubenode.Get(ctx, n.client, n.Ref)
	existed := n.last != nil || n.gone || n.UID != "" || n.ProviderID != ""
	if err == nil || (existed && errors.Is(err, belay.ErrNotFound)) {
		err = n.see(node)
	}
	n.fresh = err == nil
	return err
}

// see records the Node, or with nil that it is gone.
func (n *liveNode) see(node *corev1.Node) error {
	n.fresh = false
	if node != nil {
		if err := n.Check(node); err != nil {
			return err
		}
		n.Ref = kubenode.RefTo(node)
	}
	n.last, n.gone = node, node == nil
	return nil
}

// unreachable reports whether the Node is deleted, or says that it is not Ready.
func (n *liveNode) unreachable() bool {
	return n.last == nil || (!kubenode.Ready(n.last) && kubenode.Readiness(n.last).Status != "")
}
