package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/termination"
)

// drainOptions returns the options for a notice's cordon and drain.
func (h *Handler) drainOptions(ctx context.Context, node *corev1.Node, n termination.Notice) (func(*drain.DrainOptions), error) {
	o, action := new(drain.DrainOptions), h.options.Actions[n.Kind]
	end, _ := ctx.Deadline()
	o.Timeout = max(time.Until(end), time.Second)
	o.AllowUnmanaged, o.AllowEmptyDir = true, true
	// A fleet can be only cordoned all at once, and must go on serving.
	o.ExcludeFromLoadBalancers = action == ActionDrain
	// An unhealthy instance's dead kubelet must not keep it for as long as the hook allows.
	o.SkipTerminatingAfter = time.Minute
	switch {
	case n.Deadline.IsZero(), n.Deadline.After(time.Now()):
		o.Deadline = n.Deadline
	case n.Kind != termination.KindMaintenance: // which may begin long after its time
		o.Deadline, o.SkipTerminatingAfter = end, time.Second
	}
	if h.options.Drain != nil {
		h.options.Drain(n, o)
	}
	if o.DryRun && !h.options.DryRun {
		return nil, errclass.Invalid("Drain", "it sets DryRun, but only the whole handler can be a dry run")
	}
	if action == ActionCordon && !o.ExcludeFromLoadBalancers {
		o.LoadBalancerDelay = 0 // it was meant for drains, and is invalid without the label
	}

	key, doomed := cordonOwner(drain.ReadMark(node), n, action)
	h.pin(o, node, key)
	o.Doomed, o.KeepOnFailure, o.ExpireAfter = doomed, true, 0
	return func(set *drain.DrainOptions) { *set = *o }, nil
}

// pin says which Node is meant, since a new instance can inherit its name.
func (h *Handler) pin(o *drain.DrainOptions, node *corev1.Node, key string) {
	o.UID, o.ProviderID, o.Key = node.UID, node.Spec.ProviderID, key
	o.DryRun, o.OnEvent = h.options.DryRun, h.onEvent
}

// cordonOwner says whose a notice's cordon is. A doomed node's takes over any other and
// is never lifted, so it is kept for instances that won't be back, and for drains
// that can't wait for somebody else's cordon. The rest share a cordon of ours that
// they find, since one key can't take over from another without lifting it.
func cordonOwner(found drain.Mark, n termination.Notice, action Action) (key string, doomed bool) {
	advance := n.Kind == termination.KindMaintenance || n.Kind == termination.KindRebalance
	switch {
	case found.Doomed && found.Cordoned, !advance && !n.MayReturn():
		return keyNotice, true
	case found.Cordoned && found.HasKey(keyNotice):
		return keyNotice, false
	case found.Cordoned && found.HasKey(keyMaintenance), n.Kind == termination.KindMaintenance:
		return keyMaintenance, false
	}
	// Nothing but a doomed node's cordon can replace a mark that is unreadable.
	unreadable := found.State == belay.MarkUnreadable && !found.Cordoned
	return keyNotice, !advance && (unreadable || (action == ActionDrain && foreignCordon(found)))
}

// foreignCordon reports whether the Node is under a cordon that another owner answers for.
func foreignCordon(found drain.Mark) bool {
	standing := found.Cordoned && found.State != belay.MarkAbandoned
	return standing && !found.HasKey(keyNotice) && !found.HasKey(keyMaintenance)
}
