package main

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world has the groups "spot" and "web", of which the former is preferred. A node
// takes four pods, and an instance tagged "broken" never joins.
type world struct {
	*belaytest.Cloud
	kube *cluster.Cluster
}

func withWorld(t *testing.T, spot, web belaytest.Group, test func(*testing.T, world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict, func(o *belaytest.Options) { o.ReadLag = 5 * time.Second })
		spot.Name, web.Name = "spot", "web"
		cloud.AddGroup(spot)
		cloud.AddGroup(web)
		test(t, world{cloud, cluster.New(cloud, cluster.Strict, func(o *cluster.Options) {
			o.Join = func(i belaytest.Instance, n *corev1.Node) bool {
				n.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("4")
				return i.Tags["broken"] == ""
			}
		})})
	})
}

// runFor runs the autoscaler as a new process, and returns its log.
func (w world) runFor(t *testing.T, d time.Duration) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var log strings.Builder
	p, s := w.NewProcess(), settings{groups: []string{"spot", " web"}, podsPerNode: 4, interval: 30 * time.Second, patience: 5 * time.Minute}
	require.NoError(t, run(ctx, autoscaling.NewFromConfig(p.Config()), w.kube.ClientFor(p), s, slog.New(slog.NewTextHandler(&log, nil))))
	return log.String()
}

func (w world) sizes() []int { return []int{w.Group("spot").Desired, w.Group("web").Desired} }

func (w world) cordoned() (n int) {
	for _, node := range w.kube.Nodes() {
		if node.Spec.Unschedulable {
			n++
		}
	}
	return n
}

func TestUnschedulablePodsGetJustEnoughNodes(t *testing.T) {
	withWorld(t, belaytest.Group{Max: 2}, belaytest.Group{Desired: 1}, func(t *testing.T, w world) {
		w.kube.AddWorkload(cluster.Workload{Name: "api", Replicas: 15})
		w.Inject(belaytest.LoseReply("autoscaling:SetDesiredCapacity").Skip(1).Once())
		w.runFor(t, 4*time.Minute)
		require.Equal(t, []int{2, 2}, w.sizes())
		require.Empty(t, w.kube.PodsOn(""))
	})
}

func TestGroupThatCannotLaunchIsGivenUpForTheNext(t *testing.T) {
	withWorld(t, belaytest.Group{}, belaytest.Group{}, func(t *testing.T, w world) {
		w.FailLaunches("spot", 1, "no Spot capacity")
		w.kube.AddWorkload(cluster.Workload{Name: "api", Replicas: 12})
		require.Contains(t, w.runFor(t, 4*time.Minute), "no Spot capacity")
		require.Equal(t, []int{1, 2}, w.sizes())
		require.Empty(t, w.kube.PodsOn(""))
	})
}

func TestInstanceThatNeverJoinsIsRemoved(t *testing.T) {
	withWorld(t, belaytest.Group{Tags: map[string]string{"broken": "yes"}}, belaytest.Group{}, func(t *testing.T, w world) {
		w.kube.AddWorkload(cluster.Workload{Name: "api", Replicas: 4})
		w.runFor(t, 9*time.Minute)
		require.Equal(t, []int{0, 1}, w.sizes())
		require.Empty(t, w.kube.PodsOn(""))
	})
}

func TestInstanceThatNeverJoinsIsReplacedAtTheMinimumUnlessInDoubt(t *testing.T) {
	for _, doubt := range []bool{false, true} {
		withWorld(t, belaytest.Group{}, belaytest.Group{}, func(t *testing.T, w world) {
			w.UpdateGroup("web", func(g *belaytest.Group) { g.Min = 1 })
			id := w.Group("web").Instances[0]
			w.kube.KeepOut(id)
			if doubt {
				w.kube.AddNode("no-provider-id")
			}
			w.runFor(t, 8*time.Minute)
			require.Equal(t, []int{0, 1}, w.sizes())
			require.Equal(t, doubt, w.Instance(id).State == "running")
		})
	}
}

func TestSpareNodesAreDrainedAndRemovedButNotOthersNodes(t *testing.T) {
	withWorld(t, belaytest.Group{Desired: 2}, belaytest.Group{Min: 2, Desired: 2}, func(t *testing.T, w world) {
		w.kube.AddWorkload(cluster.Workload{Name: "api", Replicas: 4})
		w.kube.AddBudget(cluster.Budget{Workload: "api", MaxUnavailable: "1"})
		foreign := w.AddGroup(belaytest.Group{Name: "db", Desired: 1})
		w.kube.AddNode("fargate", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/abc/fargate-ip-10-0-0-5" })
		for _, id := range w.Group("spot").Instances {
			w.Inject(belaytest.Before("autoscaling:TerminateInstanceInAutoScalingGroup", func() {
				require.Empty(t, w.kube.PodsOn(w.kube.NodeName(id)))
			}).On(id))
		}
		require.NotContains(t, w.runFor(t, 10*time.Minute+10*time.Second), "failed")
		require.Equal(t, []int{0, 2}, w.sizes())
		require.Equal(t, foreign, w.Group("db").Instances)
		require.Len(t, w.kube.Pods(), 4)
		require.Empty(t, w.kube.PodsOn(""))
	})
}

func TestNodeThatCannotBeRemovedGoesBackToWork(t *testing.T) {
	for want, block := range map[string]func(world){
		"budget": func(w world) { w.kube.AddBudget(cluster.Budget{Workload: "api", MaxUnavailable: "0"}) },
		"denied": func(w world) { w.Inject(belaytest.Deny("autoscaling:TerminateInstanceInAutoScalingGroup")) },
	} {
		withWorld(t, belaytest.Group{}, belaytest.Group{Desired: 2}, func(t *testing.T, w world) {
			w.kube.AddWorkload(cluster.Workload{Name: "api", Replicas: 2})
			block(w)
			require.Contains(t, w.runFor(t, 7*time.Minute), want)
			require.Equal(t, []int{0, 2}, w.sizes())
			require.Zero(t, w.cordoned())
		})
	}
}

func TestCordonOfACrashedRunIsLifted(t *testing.T) {
	withWorld(t, belaytest.Group{}, belaytest.Group{Desired: 1}, func(t *testing.T, w world) {
		w.Inject(belaytest.Crash("autoscaling:TerminateInstanceInAutoScalingGroup").Once())
		w.runFor(t, 6*time.Minute)
		require.Equal(t, 1, w.cordoned())
		time.Sleep(time.Hour)
		w.runFor(t, time.Minute)
		require.Zero(t, w.cordoned())
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	require.ErrorContains(t, settings{}.check(), "-groups")
	require.ErrorContains(t, settings{groups: []string{"web"}}.check(), "must be positive")
	withWorld(t, belaytest.Group{}, belaytest.Group{}, func(t *testing.T, w world) {
		err := run(t.Context(), autoscaling.NewFromConfig(w.Config()), w.kube.Client(), settings{groups: []string{"wbe"}}, nil)
		require.ErrorContains(t, err, `"wbe"`)
	})
}
