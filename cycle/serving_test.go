package cycle_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

// spoilReplacement returns an option that changes the first replacement's Node once
// the cycle has seen it Ready, and before the cycle goes by it.
func spoilReplacement(spoil func(name string)) option {
	spoilt := false
	return func(o *cycle.CycleOptions) {
		o.ReadyTimeout = 5 * time.Minute
		o.Healthy = func(_ context.Context, node *corev1.Node) (bool, error) {
			if spoilt {
				return true, nil
			}
			spoilt = true
			spoil(node.Name)
			return false, nil
		}
	}
}

func TestCordonedReplacementIsNotServing(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, mode option) {
		_, err := w.Cycle(t.Context(), group, all, mode, spoilReplacement(func(name string) {
			w.cluster.EditNode(name, func(n *corev1.Node) { n.Spec.Unschedulable = true })
		}))
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.ErrorContains(t, err, "not Ready and schedulable")
		require.Empty(t, w.Calls(evict))
		require.Equal(t, w.old, w.survivors())
	})
}

func TestAnotherInstancesNodeDoesNotServeForAReplacement(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, mode option) {
		var heir string
		_, err := w.Cycle(t.Context(), group, all, mode, spoilReplacement(func(name string) {
			heir = name
			w.cluster.DeleteNode(name)
			w.cluster.AddNode(name)
			w.cluster.EditNode(name, func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-0123456789abcdef0" })
		}))
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.ErrorContains(t, err, "has no Node")
		require.Empty(t, w.Calls(evict))
		require.Empty(t, w.cluster.Node(heir).Annotations)
		require.Equal(t, w.old, w.survivors())
	})
}

func TestTerminationLowersTheSizeOnlyByWhatTheCycleAdded(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		_, _ = w.Cycle(ctx, group, all, keyed, once(drain.StepCordon, cancel))
		// The record now says that the higher size is somebody else's.
		note := w.lease(t).Annotations["belay/note"]
		require.Contains(t, note, `,"added":1`)
		w.setNote(t, strings.Replace(note, `,"added":1`, "", 1))

		_, err := w.Resume(t.Context(), group, keyed)
		require.NoError(t, err)
		require.Empty(t, w.survivors())
		require.Equal(t, 2, w.Group(group).Desired)
	})
}

// aws/aws-node-termination-handler#1126
func TestReplacementThatIsReadyButUselessEvictsNothing(t *testing.T) {
	for text, arrange := range map[string]func(*cluster.Cluster){
		"has the taint ebs.csi.aws.com/agent-not-ready:NoSchedule": func(c *cluster.Cluster) {
			c.TaintAtStartup(cluster.StartupTaint{Key: "ebs.csi.aws.com/agent-not-ready"})
		},
		"has the taint example.com/setup:NoSchedule": func(c *cluster.Cluster) { c.TaintAtStartup(cluster.StartupTaint{Key: "example.com/setup"}) },
		"DaemonSet default/network (CrashLoopBackOff)": func(c *cluster.Cluster) {
			c.AddWorkload(cluster.Workload{Name: "network", Kind: cluster.DaemonSet, GatesNode: true})
			c.CrashPods(cluster.Crash{Workload: "network"})
		},
	} {
		inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
			arrange(w.cluster)
			_, err := roll(all, func(o *cycle.CycleOptions) { o.ReadyTimeout = 5 * time.Minute })
			require.ErrorContains(t, err, text)
			require.Empty(t, w.Calls(evict))
			w.requireTidy()
			require.Equal(t, w.old, w.survivors())
		})
	}
}

func TestLastingTaintHoldsNothingUpAndAStartupTaintOnlyUntilItLifts(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
		w.cluster.DeleteWorkload("default/app0")
		w.cluster.AddWorkload(cluster.Workload{Name: "train", Edit: func(p *corev1.Pod) {
			p.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}})
		w.cluster.EditNode(w.name(0), func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.cluster.TaintAtStartup(cluster.StartupTaint{Key: "gpu"})
		w.cluster.TaintAtStartup(cluster.StartupTaint{Key: "example.com/setup", For: 4 * time.Minute})
		began := time.Now()
		_, err := roll(all)
		require.NoError(t, err)
		require.Greater(t, w.Calls(evict)[0].At.Sub(began), 4*time.Minute)
	})
}
