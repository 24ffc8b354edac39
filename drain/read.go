package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/belay/belay/internal/kubewatch"
)

func selecting(field, value string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(field, value).String()}
}

func (j *nodeDrain) podSource() kubewatch.Source[*corev1.Pod] {
	return kubewatch.New[*corev1.Pod]("pods", j.m.client.CoreV1().Pods(metav1.NamespaceAll), selecting("spec.nodeName", j.name))
}

func (j *nodeDrain) nodeSource() kubewatch.Source[*corev1.Node] {
	return kubewatch.New[*corev1.Node]("nodes", j.m.client.CoreV1().Nodes(), selecting("metadata.name", j.name))
}

// readLive reads the live pods and then the live Node. In that order, pods of a
// later node with the same name can't pass for this one's.
func (j *nodeDrain) readLive(ctx context.Context) error {
	pods, version, err := j.podSource().List(ctx)
	if err != nil {
		return err
	}
	if err := j.read(ctx); err != nil {
		return err
	}
	if j.pods.stateless {
		if err := j.verifyCordon(); err != nil { // which also finds when the cordon was made
			return err
		}
	}
	j.pods.version = version
	j.listed(ctx, pods)
	j.dropStoppedPods()
	return j.findStayingVolumes(ctx)
}

// dropStoppedPods stops waiting for pods that are as gone as they need to be.
func (j *nodeDrain) dropStoppedPods() {
	for _, p := range j.pods.all {
		switch {
		case !p.awaited() || p.pod.DeletionTimestamp == nil:
		case p.Reason == ReasonFinished && len(p.pod.Finalizers) > 0:
			p.set(verdict{ActionSkip, ReasonFinished, "it has finished, and only its finalizers keep it"})
		case j.o.SkipTerminatingAfter > 0 && !time.Now().Before(p.pod.DeletionTimestamp.Add(j.o.SkipTerminatingAfter)):
			p.set(verdict{ActionSkip, ReasonTerminating, fmt.Sprintf("its grace period ended over %s ago", j.o.SkipTerminatingAfter)})
		}
	}
}

// drained reports whether nothing is left to wait for, as last seen.
func (j *nodeDrain) drained() bool {
	return !slices.ContainsFunc(j.pods.all, (*trackedPod).awaited) && len(j.nodeBlockers()) == 0
}

// deregisteredAt returns when load balancers are taken to have let go of the node.
func (j *nodeDrain) deregisteredAt() time.Time {
	if j.o.LoadBalancerDelay == 0 || j.since.IsZero() {
		return time.Time{}
	}
	left := j.since.Add(j.o.LoadBalancerDelay + time.Second) // the mark's time is rounded down
	if !j.o.Deadline.IsZero() {
		left = earliest(left, j.o.Deadline.Add(-deadlineMargin))
	}
	return left
}

func (j *nodeDrain) nodeBlockers() Blockers {
	var blockers Blockers
	if left := j.deregisteredAt(); time.Now().Before(left) {
		blockers = append(blockers, Blocker{
			Resource: nodeResource(j.name), Reason: BlockedLoadBalancers,
			Message: "leaving load balancers until " + left.UTC().Format(time.RFC3339),
		})
	}
	if !slices.ContainsFunc(j.pods.all, (*trackedPod).awaited) {
		blockers = append(blockers, j.volumeBlockers()...)
	}
	return blockers
}

func (j *nodeDrain) blockers() Blockers {
	blockers := j.nodeBlockers()
	var routine Blockers
	for _, p := range j.pods.all {
		switch {
		case !p.awaited() || p.blocker == nil:
		case p.blocker.routine():
			routine = append(routine, p.blockage())
		default:
			blockers = append(blockers, p.blockage())
		}
	}
	return append(blockers, routine...)
}

// earliest returns the earlier of two times, where zero means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
