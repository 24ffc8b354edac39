package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/termination"
)

const (
	servingPoll = 5 * time.Second
	// samplePeers is of how many established Nodes the pods are read.
	samplePeers = 3
)

// admitLaunch lets a launching instance into service.
func (h *Handler) admitLaunch(ctx context.Context, n termination.Notice) error {
	if n.Code == "WarmPool" {
		return nil // it is to be stopped, and need never join
	}
	// Back from a warm pool or with a new root volume, it may still have the Node that we cordoned.
	briefly, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	h.nodes.await(briefly, n.InstanceID, isCurrent)
	// An outage holds no instance that is known to be new, or its hook might time out and end it.
	node, err := h.nodes.lastSeen(n.InstanceID)
	if err != nil {
		return fmt.Errorf("cannot tell whether the instance's node is cordoned: %w", err)
	}
	r := response{Handler: h, notice: n, node: node}
	if err := r.uncordon(ctx, keyNotice); err != nil || !h.options.WaitForReady {
		return cmp.Or(err, ctx.Err())
	}
	if r.node = h.nodes.await(ctx, n.InstanceID, isReady); r.node == nil {
		return errors.Join(errors.New("the instance has no Ready node"), h.nodes.health())
	}
	if !h.options.ReadyIsEnough {
		if err := r.awaitServing(ctx); err != nil {
			return err
		}
	}
	r.notify(ctx, ReasonReady, nil)
	return nil
}

// awaitServing waits for a Ready Node to be like the established ones of its group.
func (r response) awaitServing(ctx context.Context) error {
	op := r.observer.Reporter("wait for node", belay.Resource{Kind: belay.KindNode, ID: r.node.Name}, r.onEvent)
	peers, err := r.establishedPeers(ctx, op)
	if err != nil {
		return err
	}
	var why string
	err = poll.Until(ctx, op, func(ctx context.Context) (_ belay.Progress, err error) {
		var candidate kubenode.WithPods
		if candidate.Node, err = r.nodes.lastSeen(r.notice.InstanceID); candidate.Node == nil || err != nil {
			return belay.Progress{}, cmp.Or(err, errors.New("the instance's node has gone"))
		}
		if len(peers) > 0 && len(peers[0].Pods) > 0 {
			if candidate.Pods, _, err = kubenode.Pods(r.client, candidate.Node.Name).List(ctx); err != nil {
				return belay.Progress{}, err
			}
		}
		candidate.Node = withoutCordon(candidate.Node)
		if why = kubenode.WhyNotServing(candidate, peers, time.Now()); why != "" {
			op.Step(ctx, belay.StepWait, why)
		}
		return belay.Progress{Done: why == "", RetryAfter: servingPoll}, nil
	})
	if err != nil && ctx.Err() != nil && why != "" {
		return fmt.Errorf("node %s %s", r.node.Name, why) // which the handler adds to the reason that ctx ended
	}
	return err
}

// withoutCordon returns the Node as it would be uncordoned. A cordon is no fault of the launch.
func withoutCordon(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.Unschedulable = false
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeUnschedulable || t.Key == drain.TaintKey
	})
	return node
}

// establishedPeers returns the group's older Nodes. The first few, which are most like ours, come with their pods.
func (r response) establishedPeers(ctx context.Context, op *observe.Op) ([]kubenode.WithPods, error) {
	nodes, known, err := r.peers(ctx)
	if err != nil || !known {
		return nil, err
	}
	// Younger ones may be held by their own hooks, so they count only if there are no others.
	var peers []kubenode.WithPods
	for _, age := range []time.Duration{r.options.LaunchTimeout, 0} {
		for _, node := range nodes {
			if kubenode.Ready(node) && node.CreationTimestamp.Before(&r.node.CreationTimestamp) && time.Since(node.CreationTimestamp.Time) >= age {
				peers = append(peers, kubenode.WithPods{Node: node})
			}
		}
		if len(peers) > 0 {
			break
		}
	}
	unlike := func(p kubenode.WithPods) int {
		if p.Node.Labels[corev1.LabelInstanceTypeStable] == r.node.Labels[corev1.LabelInstanceTypeStable] {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(peers, func(a, b kubenode.WithPods) int { return unlike(a) - unlike(b) })
	for i := range min(len(peers), samplePeers) {
		if peers[i].Pods, _, err = kubenode.Pods(r.client, peers[i].Node.Name).List(ctx); errors.Is(err, belay.ErrDenied) {
			op.Warn(ctx, "not waiting for the pods of DaemonSets", err)
			break
		} else if err != nil {
			return nil, err
		}
	}
	return peers, nil
}
