package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	// progress is what to leave in a mark that outlasts the call.
	progress progress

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

// markedProgress returns what earlier calls have left in the mark.
func (c *cordoner) markedProgress() progress {
	if c.node.last != nil {
		if m, _ := readCordonMark(c.node.last); m != nil {
			return m.progress
		}
	}
	return progress{}
}

// saveProgress leaves p for later steps. A failure changes no cordon, and the next step tries again.
func (c *cordoner) saveProgress(ctx context.Context, p progress) {
	err := c.update(ctx, func(node *corev1.Node) (*edit, error) {
		if err := c.verify(); err != nil {
			return nil, err
		}
		m, _ := readCordonMark(node) // verify has read it
		m.progress = p
		return &edit{mark: m}, nil
	})
	if c.patched = request.NotApplied; err != nil {
		c.op.Warn(ctx, "can't note the drain's progress in its mark", err)
	}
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
	patch := kubenode.Patch{Annotations: setOrRemove(opCordon.Annotation(), text)}
	shared := e.remove & sharedParts(node)
	changed := e.add | e.remove&^shared
	patch.Disown = shared != 0
	if cordon := e.add.has(partCordon); changed.has(partCordon) {
		patch.Unschedulable = &cordon
	}
	switch {
	case e.add.has(partLabel):
		patch.Labels = setOrRemove(corev1.LabelNodeExcludeBalancers, "true")
	case changed.has(partLabel) && changed.has(labelWasFalse):
		patch.Labels = setOrRemove(corev1.LabelNodeExcludeBalancers, "false")
	case changed.has(partLabel):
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
