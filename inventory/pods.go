package inventory

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/poll"
)

const podPoll = 5 * time.Second

// awaitPods gives the pods of an instance's missing Node time to go. Only a watched
// deletion tells the Node's name: a guess at it would find no pods, and prove nothing.
func (p *pass) awaitPods(ctx context.Context, f Finding) error {
	deleted, watched := p.latest.deletedNode(f.Resource.ID)
	deadline := p.firstEnded.Add(p.o.PodGrace)
	if watched {
		deadline = deleted.at.Add(p.o.PodGrace)
	}
	return poll.Until(ctx, p.op, func(ctx context.Context) (belay.Progress, error) {
		if !time.Now().Before(deadline) {
			return belay.Progress{Done: true}, nil
		}
		p.fresh = false
		if watched {
			if running, err := p.hasPods(ctx, deleted.node); err != nil || !running {
				return belay.Progress{Done: true}, err
			}
		}
		p.op.Emit(ctx, belay.Event{Step: belay.StepWait, Resource: f.Resource, Message: "giving its pods until " + stamp(deadline) + " to go"})
		return belay.Progress{RetryAfter: min(podPoll, time.Until(deadline))}, nil
	})
}

func (p *pass) hasPods(ctx context.Context, node string) (bool, error) {
	pods, _, err := kubenode.Pods(p.options.Kubernetes, node).List(ctx)
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == node && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	}), err
}
