package upgrade

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

const (
	key = "rollout-7"
	// abandonTime outlasts every default deadline of a mark.
	abandonTime = 90 * time.Minute
)

// world is a full group of two nodes, with two pods on the first.
type world struct {
	cloud   *belaytest.Cloud
	cluster *cluster.Cluster
	old     []string // the instances
	node    string   // the first one's
}

func newWorld() world {
	cloud := belaytest.New(belaytest.Strict, func(o *belaytest.Options) {
		o.Repeatable, o.LaunchTime, o.TerminateTime, o.DetachTime = true, 10*time.Second, 5*time.Second, 5*time.Second
	})
	// With launches this quick, AZRebalance can beat an undo to a zone that holds both a
	// reattached instance and its replacement.
	old := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Max: 2, Suspended: []string{"AZRebalance"}})
	c := cluster.New(cloud, cluster.Strict, func(o *cluster.Options) { o.JoinTime = 5 * time.Second })
	w := world{cloud, c, old, c.NodeName(old[0])}
	c.AddWorkload(cluster.Workload{Name: "app", Replicas: 2, Node: w.node})
	c.AddBudget(cluster.Budget{Workload: "app", MinAvailable: "1"})
	time.Sleep(2 * time.Minute)
	return w
}

// afterEachWrite kills the release's process after its first write, then in a new
// world after its second, and so on until it runs to its end. Next carries on from each.
func afterEachWrite(t *testing.T, name string, release func(context.Context, world, *belaytest.Process) error, next func(*testing.T, world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		writes := 0
		for killed := true; killed; writes++ {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld()
				killed = runAndKill(t, w, writes, release)
				t.Cleanup(func() {
					if t.Failed() {
						t.Logf("the release was killed after write %d", writes+1)
					}
				})
				next(t, w)
			})
		}
		require.Greater(t, writes, 1, "the release wrote nothing")
		t.Logf("killed after each of %d writes", writes-1)
	})
}

// runAndKill lets some writes through, and reports whether there was another to die after.
func runAndKill(t *testing.T, w world, writes int, release func(context.Context, world, *belaytest.Process) error) bool {
	p := w.cloud.NewProcess()
	w.cloud.Inject(belaytest.CrashAfter("*").From(p).Writes().Skip(writes))
	ctx, cancel := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		select {
		case <-p.Crashed():
			cancel()
		case <-ctx.Done():
		}
	})
	err := release(ctx, w, p)
	select {
	case <-p.Crashed():
		return true
	default:
		require.NoError(t, err)
		return false
	}
}

// requireUntouched fails if a Node has anything that a cordon or a guard adds.
func requireUntouched(t *testing.T, node *corev1.Node) {
	require.False(t, node.Spec.Unschedulable, node.Name)
	require.Empty(t, node.Spec.Taints, node.Name)
	require.Empty(t, node.Annotations, node.Name)
	require.NotContains(t, node.Labels, corev1.LabelNodeExcludeBalancers, node.Name)
}

// requireServing lets the world settle, and fails unless both pods are Ready.
func (w world) requireServing(t *testing.T) {
	time.Sleep(5 * time.Minute)
	var ready []string
	for _, pod := range w.cluster.Pods() {
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
				ready = append(ready, fmt.Sprint(pod.Name, " on ", pod.Spec.NodeName))
			}
		}
	}
	require.Len(t, ready, 2)
}
