package inventory_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/nodegroup"
)

// abandonCreate leaves a node group whose creator died.
func (w *world) abandonCreate(cluster, name string, keep bool) {
	p := w.NewProcess()
	defer w.Inject(belaytest.CrashAfter("eks:CreateNodegroup").From(p))()
	_, err := nodegroup.New(eks.NewFromConfig(p.Config())).CreateNodegroup(w.t.Context(), &eks.CreateNodegroupInput{
		ClusterName: &cluster, NodegroupName: &name, NodeRole: aws.String("arn:aws:iam::123456789012:role/node"), Subnets: []string{"subnet-1"},
	}, func(o *nodegroup.CreateOptions) {
		o.Timeout, o.UndoTimeout, o.KeepOnFailure = time.Minute, time.Minute, keep
	})
	require.Error(w.t, err)
	time.Sleep(10 * time.Minute)
}

func TestOnlyAFailedAndAbandonedNodegroupIsDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, name := range []string{"failed", "kept", "theirs"} {
			w.FailCreate(name, types.NodegroupIssueCodeNodeCreationFailure, "instances failed to join")
		}
		w.abandonCreate("prod", "failed", false)
		w.abandonCreate("prod", "kept", true)
		w.abandonCreate("prod", "active", false)
		w.abandonCreate("prod-2", "theirs", false)
		w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "unmarked", Status: types.NodegroupStatusCreateFailed})

		report := w.repair()
		require.Equal(t, []string{"abandoned-node-group active", "abandoned-node-group failed repaired", "failed-node-group unmarked", "held kept"}, summary(report))
		require.Contains(t, report.Findings[1].Evidence, "NodeCreationFailure: instances failed to join")
		var left []string
		for _, n := range w.Nodegroups() {
			left = append(left, n.Name)
		}
		require.Equal(t, []string{"kept", "active", "theirs", "unmarked"}, left)
	})
}

func TestRemedyForAWorkingNodegroupRemovesItsMark(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.abandonCreate("prod", "gpu", false)
		words := strings.Fields(w.requireLeftAlone("abandoned-node-group gpu").Findings[0].Remedy)
		require.Len(t, words, 7)
		require.Equal(t, []string{"aws", "eks", "untag-resource", "--resource-arn", words[4], "--tag-keys"}, words[:6])

		_, err := eks.NewFromConfig(w.Config()).UntagResource(t.Context(), &eks.UntagResourceInput{ResourceArn: &words[4], TagKeys: words[6:]})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		w.requireLeftAlone()
	})
}

func TestLiveAndHeldCordonsAreKept(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(2)
		drains, drained := drain.New(w.kube.Client()), w.kube.NodeName(ids[0])
		_, err := drains.Drain(t.Context(), drained)
		require.NoError(t, err)
		time.Sleep(24 * time.Hour)
		w.crashDrain(w.kube.NodeName(ids[1]))
		w.requireLeftAlone("held " + drained)
	})
}

func TestDamagedAndNewerMarksAreReportedAndLeftAlone(t *testing.T) {
	for _, text := range []string{"", "rubbish", "v1:op=other:attempt=a:until=19990101T000000Z", "v2:op=cordon:attempt=a:until=19990101T000000Z"} {
		inCase(t, text, func(_ *testing.T, w *world) {
			node := w.kube.NodeName(w.workers(1)[0])
			w.kube.EditNode(node, func(n *corev1.Node) { n.Spec.Unschedulable, n.Annotations["belay/cordon"] = true, text })
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreateFailed, Tags: tags{"belay:create": text}})
			w.requireLeftAlone("doubt "+node, "doubt gpu")
		})
	}
}

func TestForgedMarkDeletesNoWorkingNodegroup(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Tags: tags{"belay:create": "v1:op=create:attempt=a:until=19990101T000000Z"}})
		w.requireLeftAlone("abandoned-node-group gpu")
	})
}
