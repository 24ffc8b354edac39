package inventory_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// aws/containers-roadmap#1811
func TestInstanceOfADeletedNodeIsNamedAndReplaced(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(5)
		w.deleteNodes(ids[2])

		report := w.scan()
		require.Equal(t, []string{"instance-without-node " + ids[2]}, summary(report))
		found := report.Findings[0]
		require.Equal(t, belay.Resource{Kind: belay.KindInstance, Scope: "workers", ID: ids[2]}, found.Resource)
		require.InDelta(t, pastGrace, found.Age(), float64(time.Minute))
		require.Contains(t, found.Remedy, ids[2]+" --no-should-decrement-desired-capacity")
		require.Empty(t, w.writes(time.Time{}))

		require.Equal(t, []string{"instance-without-node " + ids[2] + " repaired"}, summary(w.repair()))
		time.Sleep(5 * time.Minute)
		require.False(t, w.running(ids[2]))
		require.Equal(t, 5, w.Group("workers").Desired)
		require.Len(t, w.kube.Nodes(), 5)
		require.Empty(t, w.scan().Findings)
	})
}

// kubernetes/autoscaler#803, kubernetes/autoscaler#6795
func TestInstanceThatNeverJoinedIsReplacedAtTheGroupsMinimum(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "workers", Desired: 2, Tags: owned("prod")})
		absent := w.ScaleOut("workers")
		w.kube.KeepOut(absent)
		w.UpdateGroup("workers", func(g *belaytest.Group) { g.Min = 3 })
		time.Sleep(pastGrace)

		w.repair()
		time.Sleep(5 * time.Minute)
		require.False(t, w.running(absent))
		require.Equal(t, 3, w.Group("workers").Desired)
		require.Len(t, w.kube.Nodes(), 3)
	})
}

// kubernetes/autoscaler#16, kubernetes/autoscaler#1836
func TestNodeThatNamesNoInstanceStopsEveryTermination(t *testing.T) {
	for _, providerID := range []string{"", "k3s://worker", "aws:///us-east-1a/", "aws:///us-east-1a/i-0abc"} {
		inCase(t, providerID, func(t *testing.T, w *world) {
			ids := w.workers(3)
			w.deleteNodes(ids[0])
			w.kube.AddNode("working", func(n *corev1.Node) { n.Spec.ProviderID = providerID })

			doubt := w.requireLeftAlone("doubt " + ids[0]).Findings[0]
			require.Equal(t, inventory.KindInstanceWithoutNode, doubt.Suspected)
			require.Contains(t, doubt.Evidence, "Node working")
			require.NotContains(t, doubt.Remedy, "terminate")

			time.Sleep(pastGrace)
			w.requireLeftAlone("doubt "+ids[0], "doubt working")
		})
	}
}

// kubernetes/autoscaler#1836. A kubeconfig for the wrong cluster looks the same.
func TestGroupInWhichNothingMatchesIsADoubt(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		apart := w.AddGroup(belaytest.Group{Name: "apart", Desired: 2, Tags: tags{"eks:cluster-name": "prod", "joins": "no"}})
		w.workers(2)
		w.requireLeftAlone("doubt "+apart[0], "doubt "+apart[1])
	})
}

// kubernetes/autoscaler#8045, kubernetes/autoscaler#5842
func TestNodesThatAreNotEC2StopNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for name, providerID := range (tags{
			"fargate":  "aws:///us-east-1a/1a2b/fargate-ip-10-0-0-5.ec2.internal",
			"hyperpod": "aws:///usw2-az1/sagemaker/cluster/hyperpod-x-i-0123456789abcdef0",
			"hybrid":   "eks-hybrid:///us-west-2/prod/n",
		}) {
			w.kube.AddNode(name, func(n *corev1.Node) { n.Spec.ProviderID = providerID })
		}
		ids := w.workers(2)
		w.deleteNodes(ids[0])
		require.Equal(t, []string{"instance-without-node " + ids[0] + " repaired"}, summary(w.repair()))
	})
}

// kubernetes/cloud-provider-aws#1024
func TestNewNodesAndInstancesAreNotOrphans(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.workers(2)
		w.kube.KeepOut(w.ScaleOut("workers"))
		w.AddInstance(owned("prod"))
		time.Sleep(10 * time.Minute)
		w.kube.AddNode("unlisted", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-0fffffffffffffff0" })
		w.kube.StopKubelet("unlisted")
		time.Sleep(10 * time.Second)
		w.requireLeftAlone()
	})
}

// aws/karpenter-provider-aws#2734
func TestReusedNodeNameIsTwoFindings(t *testing.T) {
	reuse := func(w *world) (name, fresh string) {
		ids := w.workers(3)
		w.deleteNodes(ids[1])
		w.staleNode(w.kube.NodeName(ids[1]), ids[0])
		return w.kube.NodeName(ids[1]), ids[1]
	}
	inCase(t, "the old Node is dead", func(t *testing.T, w *world) {
		name, fresh := reuse(w)
		require.Equal(t, []string{"instance-without-node " + fresh + " repaired", "node-without-instance " + name + " repaired"}, summary(w.repair()))
		require.Nil(t, w.kube.Node(name))
	})
	inCase(t, "the new kubelet has taken it over", func(_ *testing.T, w *world) {
		name, fresh := reuse(w)
		w.kube.EditNode(name, func(n *corev1.Node) {
			n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		})
		w.requireLeftAlone("doubt "+fresh, "doubt "+name)
	})
}

// kubernetes/kubernetes#66835
func TestStoppedInstanceKeepsItsNode(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		alone := w.AddInstance(nil)
		ids := w.workers(2)
		w.Stop(ids[0])
		w.Stop(alone)
		time.Sleep(2 * time.Hour)
		w.requireLeftAlone()
	})
}

func TestNodeThatEC2DoesNotListIsDeletedOnlyOnceLongUnready(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.kube.AddNode("far", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///eu-west-1a/i-0fffffffffffffff0" })
		w.workers(1)
		w.requireLeftAlone("doubt far")
		w.kube.StopKubelet("far")
		w.requireLeftAlone("doubt far")

		time.Sleep(pastGrace)
		require.Equal(t, []string{"node-without-instance far repaired"}, summary(w.repair()))
		require.Nil(t, w.kube.Node("far"))
	})
}

func TestNodeThatEC2DoesNotListStopsTerminationsUntilLongUnready(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.kube.AddNode("far", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///eu-west-1a/i-0fffffffffffffff0" })
		id := w.workers(2)[0]
		w.deleteNodes(id)
		w.kube.StopKubelet("far")
		time.Sleep(5 * time.Minute)
		w.requireLeftAlone("doubt far", "doubt "+id)

		time.Sleep(pastGrace)
		require.Contains(t, summary(w.repair()), "instance-without-node "+id+" repaired")
	})
}

func TestInnocentReadingsMakeADoubt(t *testing.T) {
	group := func(change func(*belaytest.Group)) func(*world, string) {
		return func(w *world, _ string) { w.UpdateGroup("workers", change) }
	}
	for evidence, arrange := range map[string]func(w *world, id string){
		"shared": group(func(g *belaytest.Group) { g.Tags = tags{"kubernetes.io/cluster/prod": "shared"} }),
		"with another cluster": group(func(g *belaytest.Group) {
			g.Tags = tags{"eks:cluster-name": "prod", "kubernetes.io/cluster/dev": "owned"}
		}),
		"suspended":              group(func(g *belaytest.Group) { g.Suspended = []string{"Launch"} }),
		"only from":              group(func(g *belaytest.Group) { g.Operator = "eks.amazonaws.com" }),
		"serves another cluster": func(w *world, id string) { w.tag(id, "kubernetes.io/cluster/dev", "owned") },
		"stopped":                func(w *world, id string) { w.Stop(id) },
	} {
		inCase(t, evidence, func(t *testing.T, w *world) {
			id := w.workers(2)[0]
			w.deleteNodes(id)
			arrange(w, id)
			time.Sleep(time.Minute)
			require.Contains(t, w.requireLeftAlone("doubt " + id).Findings[0].Evidence, evidence)
		})
	}
}

func TestInstancesOfABusyNodegroupAreLeftToEKS(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.Group(w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"}).Group).Instances[0]
		time.Sleep(pastGrace)
		w.deleteNodes(id)
		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusUpdating)
		w.requireLeftAlone("doubt " + id)

		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive)
		require.Equal(t, []string{"instance-without-node " + id + " repaired"}, summary(w.repair()))
		require.Empty(t, w.Calls("autoscaling:CompleteLifecycleAction"))
	})
}

func TestManagedGroupIsRepairedLikeAnyOtherWithoutEKS(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.Group(w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"}).Group).Instances[0]
		time.Sleep(pastGrace)
		w.deleteNodes(id)
		_, err := w.manager(func(o *inventory.Options) { o.EKS = nil }).Repair(t.Context(), func(o *inventory.RepairOptions) {
			o.Kinds, o.Apply = []inventory.Kind{inventory.KindInstanceWithoutNode}, true
		})
		require.NoError(t, err)
		time.Sleep(5 * time.Minute)
		require.False(t, w.running(id))
	})
}
