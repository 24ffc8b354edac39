package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/termination"
)

const (
	// maintenanceAdviceLasts is how long past its start an event that never closes keeps a Node cordoned.
	maintenanceAdviceLasts = 24 * time.Hour
	// echoWithin is how long the watch gets to show a cordon.
	echoWithin = 10 * time.Second
)

// adviceLasts is how much longer the notice is a reason for a cordon.
func (r response) adviceLasts() time.Duration {
	switch n := r.notice; {
	case n.Kind == termination.KindMaintenance:
		return max(time.Until(n.Deadline), 0) + maintenanceAdviceLasts
	case n.Time.IsZero():
		return r.options.AdviceLasts
	default:
		return r.options.AdviceLasts - max(time.Since(n.Time), 0)
	}
}

// withinShare calls cordon if the Node's group can spare it, and otherwise returns SkipWork.
func (r response) withinShare(ctx context.Context, key string, cordon func() error) error {
	release, err := take(ctx, r.advising)
	if err != nil {
		return err
	}
	defer release()
	switch spare, err := r.canSpare(ctx); {
	case err != nil:
		return err
	case !spare:
		return r.skip(ctx, "its group can't spare another node for advice")
	}
	if err := cordon(); err != nil || r.options.DryRun {
		return err
	}

	// Another replica may have counted at the same time. A watch that shows our cordon shows every earlier one.
	briefly, cancel := context.WithTimeout(ctx, echoWithin)
	defer cancel()
	r.nodes.await(briefly, r.notice.InstanceID, func(node *corev1.Node, _ bool) bool { return node == nil || node.Spec.Unschedulable })
	if spare, err := r.canSpare(ctx); spare || err != nil {
		return err
	}
	_, err = r.drainer.Uncordon(ctx, r.node.Name, func(o *drain.DrainOptions) { r.pin(o, key) })
	return cmp.Or(err, errors.New("another node of its group was cordoned at the same time"))
}

// canSpare reports whether advice may have the Node, beside those of its group that it has.
func (r response) canSpare(ctx context.Context) (bool, error) {
	peers, _, err := r.peers(ctx)
	advised := 0
	for _, peer := range peers {
		if peer.Spec.Unschedulable && drain.ReadMark(peer).Rank == drain.RankAdvice {
			advised++
		}
	}
	const rounding = 1e-9
	allowed := max(int(r.options.MaxAdviceShare*float64(len(peers)+1)+rounding), 1)
	return advised < allowed && slices.ContainsFunc(peers, kubenode.Schedulable), err
}

// peers is [groups.peers] for the Node.
func (r response) peers(ctx context.Context) (_ []*corev1.Node, known bool, _ error) {
	nodes, err := r.nodes.every(ctx)
	if err != nil {
		return nil, false, err
	}
	return r.groups.peers(ctx, r.notice.InstanceID, nodes)
}

func expiredAdvice(m drain.Mark) bool {
	return m.Rank == drain.RankAdvice && m.State == belay.MarkAbandoned && ownKey(m) != ""
}

// liftExpiredAdvice is what any replica does about advice that has run out.
func (r response) liftExpiredAdvice(ctx context.Context) error {
	if !expiredAdvice(drain.ReadMark(r.node)) {
		return nil
	}
	_, err := r.drainer.Recover(ctx, r.node.Name, func(o *drain.DrainOptions) { r.pin(o, "") })
	switch {
	case err == nil:
		r.notify(ctx, ReasonUncordoned, nil)
	case errors.Is(err, belay.ErrConflict) && !belay.Retryable(err):
		return nil // it has been renewed, or taken over
	}
	return err
}
