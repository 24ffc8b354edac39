package inventory_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// leaky adds a group with each kind of leak, and returns the findings that they make.
func (w *world) leaky(name string, groupTags tags) []string {
	ids := w.AddGroup(belaytest.Group{Name: name, Desired: 4, Tags: groupTags})
	stray := w.AddInstance(groupTags)
	w.abandonCordon(w.kube.NodeName(ids[1]))
	w.staleNode(name+"-stale", ids[2])
	w.deleteNodes(ids[0])
	time.Sleep(pastGrace)
	return []string{
		"instance-without-node " + ids[0], "abandoned-cordon " + w.kube.NodeName(ids[1]),
		"node-without-instance " + name + "-stale", "instance-without-group " + stray,
	}
}

// aws/karpenter-provider-aws#7356
func TestAnotherClusterIsNeverReportedOrTouched(t *testing.T) {
	for name, tagsOf := range map[string]func(string) tags{
		"Kubernetes's tag": owned,
		"EKS's tag":        func(c string) tags { return tags{"eks:cluster-name": c} },
		"the autoscaler's": func(c string) tags {
			return tags{"k8s.io/cluster-autoscaler/" + c: "owned", "k8s.io/cluster-autoscaler/enabled": "true"}
		},
	} {
		inCase(t, name, func(t *testing.T, w *world) {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod-2", Name: "gpu", Status: ekstypes.NodegroupStatusCreateFailed})
			want := w.leaky("ours", tagsOf("prod"))
			w.leaky("theirs", tagsOf("prod-2"))
			require.ElementsMatch(t, want, summary(w.scan()))
			w.repair()
			w.requireLeftAlone(want[3])

			w.scope.Cluster = "prod-2"
			require.Len(t, w.scan().Findings, len(want)+1, "each of its leaks is still there")
		})
	}
}

func TestClusterNameStaysText(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.leaky("workers", tags{"eks:cluster-name": "prod", "kubernetes.io/cluster/prod": "owned"})
		for _, name := range []string{"*", "pro?", "p*", `prod\`, "PROD"} {
			w.scope.Cluster = name
			w.requireLeftAlone()
		}
		stray := w.AddInstance(tags{"eks:cluster-name": `a\*?`, "joins": "no"})
		time.Sleep(pastGrace)
		w.scope.Cluster = ` a\*? `
		w.requireLeftAlone("instance-without-group " + stray)

		// A wildcard would read every cluster's instances, a page at a time.
		w.scope.Cluster = "*"
		w.Configure(func(o *belaytest.Options) { o.PageSize = 1 })
		before := len(w.Calls("ec2:DescribeInstances"))
		w.scan(func(o *inventory.Options) { o.Kubernetes = nil })
		require.Len(t, w.Calls("ec2:DescribeInstances"), before+3)
	})
}

func TestChosenGroupsLeaveTheRestOfTheClusterOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: ekstypes.NodegroupStatusCreateFailed})
		w.leaky("other", owned("prod"))
		want := w.leaky("chosen", nil)[:3]
		w.scope = inventory.Scope{Groups: asg.Selector{Names: []string{" chosen "}}}
		require.ElementsMatch(t, want, summary(w.scan()))
		w.scope.Cluster = "prod"
		require.ElementsMatch(t, want, summary(w.scan()))
	})
}

func TestWideSelectorStillLeavesAnotherClusterOut(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.leaky("theirs", tags{"team": "a", "eks:cluster-name": "prod-2"})
		w.scope.Groups.TagSets = []tags{{"team": "a"}}
		w.requireLeftAlone()
	})
}

func TestGroupTaggedForTwoClustersLosesNoInstance(t *testing.T) {
	const autoscaler = "k8s.io/cluster-autoscaler/"
	byName := inventory.Scope{Groups: asg.Selector{Names: []string{"workers"}}}
	for by, scope := range map[string]inventory.Scope{"by cluster": {Cluster: "prod"}, "by group": byName} {
		for name, c := range map[string]struct {
			tags   tags
			shared bool
		}{
			"the autoscaler's tags": {tags{autoscaler + "prod": "true", autoscaler + "prod-2": "true"}, true},
			"with no values":        {tags{autoscaler + "prod": "", autoscaler + "prod-2": ""}, true},
			"Kubernetes's tags":     {tags{"kubernetes.io/cluster/prod": "owned", "kubernetes.io/cluster/prod-2": "owned"}, true},
			"one cluster, twice, and settings": {tags{
				autoscaler + "prod": "true", "eks:cluster-name": "prod", autoscaler + "enabled": "true", autoscaler + "node-template/label/disk": "owned",
			}, false},
		} {
			inCase(t, by+"/"+name, func(t *testing.T, w *world) {
				w.scope = scope
				id := w.AddGroup(belaytest.Group{Name: "workers", Desired: 2, Tags: c.tags})[0]
				time.Sleep(pastGrace)
				w.deleteNodes(id)
				report := w.repair(func(o *inventory.RepairOptions) { o.Kinds = []inventory.Kind{inventory.KindInstanceWithoutNode} })
				time.Sleep(5 * time.Minute)
				require.Equal(t, c.shared, w.running(id))
				require.Equal(t, c.shared, report.Findings[0].Kind == inventory.KindDoubt)
			})
		}
	}
}

// kubernetes/autoscaler#278
func TestBadArgumentsAreRefused(t *testing.T) {
	cfg := belaytest.New().Config()
	named := asg.Selector{Names: []string{"workers"}}
	for _, c := range []struct {
		says    string
		scope   inventory.Scope
		options inventory.Options
	}{
		{says: "it is empty"},
		{says: "it is empty", scope: inventory.Scope{Cluster: " \n", Groups: asg.Selector{TagSets: []tags{{}}}}},
		{says: "all empty", scope: inventory.Scope{Cluster: "prod", Groups: asg.Selector{TagSets: []tags{nil}}}},
		{says: "all empty", scope: inventory.Scope{Cluster: "prod", Groups: asg.Selector{Names: []string{}}}},
		{says: "all empty", scope: inventory.Scope{Cluster: "prod", Groups: asg.Selector{TagSets: []tags{}}}},
		{says: "names is blank", scope: inventory.Scope{Groups: asg.Selector{Names: []string{"workers", " "}}}},
		{says: "blank key", scope: inventory.Scope{Groups: asg.Selector{TagSets: []tags{{" ": "a"}}}}},
		{says: "at most 100", scope: inventory.Scope{Cluster: strings.Repeat("p", 101)}},
		{says: "every autoscaled group", scope: inventory.Scope{Cluster: "enabled"}},
		{"without Scope.Cluster", inventory.Scope{Groups: named}, inventory.Options{EKS: eks.NewFromConfig(cfg)}},
		{"Grace", inventory.Scope{Groups: named}, inventory.Options{Grace: -1}},
		{"MaxShare", inventory.Scope{Groups: named}, inventory.Options{Run: inventory.RunOptions{Repair: inventory.RepairOptions{MaxShare: 2}}}},
	} {
		_, err := inventory.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), c.scope, func(o *inventory.Options) { *o = c.options })
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, c.says)
	}
	_, err := inventory.New(nil, nil, inventory.Scope{Cluster: "prod"})
	require.ErrorIs(t, err, belay.ErrInvalid)
}

func TestEmptyListBesideOneThatSelectsIsAccepted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.workers(1)
		w.scope.Groups = asg.Selector{Names: []string{"workers"}, TagSets: []tags{}}
		require.Equal(t, 1, w.scan().Groups)
	})
}
