package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/poll"
)

const (
	// selfWait is the longest that the handler's own pod waits for the drains of other Nodes.
	selfWait = 2 * time.Minute
	// selfMargin is how long before the deadline it stops waiting for anything.
	selfMargin = 15 * time.Second
)

// drainSelfLast drains the Node. A drain evicts the handler's own pod after its Node's
// others, but one Spot reclaim takes many nodes, whose drains would end with that pod.
func (r response) drainSelfLast(ctx context.Context, o drain.DrainOptions) error {
	self := kubenode.FindSelf(o.OwnPod)
	if own, _ := self.NodeName(ctx, r.client); own != r.node.Name || o.DryRun { // in doubt, the drain's own order has to do
		r.draining.Add(1)
		defer r.draining.Add(-1)
	} else if err := r.drainAroundSelf(ctx, o, self); err != nil {
		return err
	}
	_, err := r.drainer.Drain(ctx, r.node.Name, with(o))
	return err
}

// drainAroundSelf drains all but our own pod and waits for the other drains, for as long as there is time.
func (r response) drainAroundSelf(ctx context.Context, o drain.DrainOptions, self kubenode.Self) error {
	if !o.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, o.Deadline.Add(-selfMargin))
		defer cancel()
	}
	filter := o.Filter
	o.Filter = func(pod *corev1.Pod) (drain.Action, string) {
		switch {
		case self.Is(pod):
			return drain.ActionSkip, "it runs this handler"
		case filter != nil:
			return filter(pod)
		}
		return "", ""
	}
	if _, err := r.drainer.Drain(ctx, r.node.Name, with(o)); err != nil && ctx.Err() == nil {
		return err
	}
	for began := time.Now(); poll.Sleep(ctx, time.Second) && r.draining.Load() > 0 && time.Since(began) < selfWait; {
		continue
	}
	return nil
}
