package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/termination"
)

// response is what is done to one Node about one notice.
type response struct {
	*Handler
	notice termination.Notice
	action Action
	node   *corev1.Node // as the watch showed it
}

// arrive cordons the instance's Node, and says whether there is more to do.
func (h *Handler) arrive(ctx context.Context, n termination.Notice) error {
	switch action := h.options.Actions[n.Kind]; {
	case n.Kind == termination.KindLaunch:
		return nil
	case n.Kind == termination.KindRebalance && n.Cancelled: // whatever the action is by now
	case action != ActionCordon && action != ActionDrain:
		return termination.SkipWork
	}
	r, err := h.findNode(ctx, n, h.nodeGrace(ctx, n))
	switch {
	case err != nil:
		return err
	case n.Kind == termination.KindMaintenance && !fromMaintenanceRecord(n):
		return cmp.Or(r.recordMaintenance(ctx), termination.SkipWork)
	case n.Kind == termination.KindRebalance && n.Cancelled:
		return cmp.Or(r.liftExpiredAdvice(ctx), termination.SkipWork)
	case n.Cancelled:
		return cmp.Or(r.liftMaintenanceCordon(ctx), termination.SkipWork)
	case r.maintenanceWithdrawn(r.node):
		return termination.SkipWork
	}
	if err := r.cordon(ctx); err != nil || r.action == ActionDrain {
		return err
	}
	return cmp.Or(r.markMaintenanceHandled(ctx, func(m Maintenance) bool { return m.is(n) }), termination.SkipWork)
}

// work drains the instance's Node, or waits for a new one to serve.
func (h *Handler) work(ctx context.Context, n termination.Notice) error {
	if n.Kind == termination.KindLaunch {
		return h.admitLaunch(ctx, n)
	}
	r, err := h.findNode(ctx, n, 0)
	switch {
	case err != nil:
		return err
	case r.maintenanceWithdrawn(r.node):
		return termination.SkipWork
	}
	if err := r.drain(ctx); err != nil {
		return err
	}
	// The drain settles the instance's other notices, whose own work never runs.
	return r.markMaintenanceHandled(ctx, func(Maintenance) bool { return true })
}

// findNode begins the response to n, or returns SkipWork once its instance is certain to have no Node.
func (h *Handler) findNode(ctx context.Context, n termination.Notice, grace time.Duration) (response, error) {
	node, err := h.nodes.find(ctx, n.InstanceID, grace)
	r := response{Handler: h, notice: n, action: h.options.Actions[n.Kind], node: node}
	switch {
	case node == nil && err == nil:
		r.report(ctx, termination.StepSkip, "has no node", nil)
	case n.Kind == termination.KindStateChange && errors.Is(err, errUnidentified):
		// The instance is down whatever we do, and its Node has most likely been deleted.
		r.report(ctx, belay.StepWarn, "taken to have no node", err)
	default:
		return r, err
	}
	return r, termination.SkipWork
}

// nodeGrace is how long a Node may yet take to register, and be given pods.
func (h *Handler) nodeGrace(ctx context.Context, n termination.Notice) time.Duration {
	if n.Kind == termination.KindStateChange {
		return 0
	}
	deadline, _ := ctx.Deadline()
	return min(h.options.NodeGrace, time.Until(deadline)/2)
}
