package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Baseline is how well each workload ran at one time, to hold an operation to.
type Baseline struct {
	cluster *Cluster
	then    map[*workload]health
}

// health is how one workload runs.
type health struct {
	serving int      // pods that are Ready and not terminating, or have succeeded
	failing []string // the others that should be, each with its reason
}

// Baseline records how well each [Workload] runs now.
func (c *Cluster) Baseline() *Baseline {
	c.lock()
	defer c.unlock()
	return &Baseline{c, c.healths()}
}

// Check returns an error that names each workload that is worse off than it was,
// or nil. A workload is worse off if it has fewer Ready pods, unless it has been
// scaled down that far or deleted. A Job's pod that has succeeded counts as Ready. One
// that runs on every node is worse off if more of its pods on Ready nodes are unready.
//
// It ignores where pods run, workloads that were added since, and [Unmanaged]
// pods, which nothing recreates.
func (b *Baseline) Check() error {
	c := b.cluster
	c.lock()
	defer c.unlock()
	var worse []string
	healths := c.healths()
	for w, then := range b.then {
		name, now := key(w.Namespace, w.Name), healths[w]
		switch want := min(then.serving, w.Replicas); {
		case w.Kind == Unmanaged, w.Kind == Job && len(now.failing) == 0: // a Job lacks a pod only once that has finished
		case w.perNode() && len(now.failing) > len(then.failing):
			worse = append(worse, fmt.Sprintf("%s %s has %d unready pods, not %d %v", w.Kind, name, len(now.failing), len(then.failing), now.failing))
		case !w.perNode() && now.serving < want:
			worse = append(worse, fmt.Sprintf("%s %s has %d Ready pods, not %d %v", w.Kind, name, now.serving, want, now.failing))
		}
	}
	if slices.Sort(worse); len(worse) > 0 {
		return errors.New(strings.Join(worse, "; "))
	}
	return nil
}

func (c *Cluster) healths() map[*workload]health {
	healths := map[*workload]health{}
	for _, pod := range all[*corev1.Pod](c.pods, shelf{}) {
		w := c.workloadOf(pod)
		if w == nil || pod.DeletionTimestamp != nil {
			continue
		}
		h := healths[w]
		switch node := get[*corev1.Node](c.nodes, pod.Spec.NodeName); {
		case pod.Status.Phase == corev1.PodSucceeded && w.Kind == Job, ready(pod) && node != nil:
			h.serving++
		case w.perNode() && (node == nil || !nodeReady(node)): // it goes with its node
		default:
			h.failing = append(h.failing, fmt.Sprintf("%s on %s: %s", pod.Name, cmp.Or(pod.Spec.NodeName, "no node"), whyUnready(pod)))
		}
		healths[w] = h
	}
	return healths
}

func whyUnready(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			return waiting.Reason
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return condition.Message
		}
	}
	return string(pod.Status.Phase)
}
