package permissions

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func nodegroupUses() []Use {
	const describe, remove = "nodegroup.Describe", "nodegroup.Delete"
	return []Use{
		{
			Name: "nodegroup/create", Run: createNodegroup, Slow: []func(*World){rollBackNodegroup, createNodegroupInSteps},
			Needs: []string{describe, "nodegroup.Create", "nodegroup.PassNodeRole", "nodegroup.CheckInput", "nodegroup.Mark", remove},
		},
		{
			Name: "nodegroup/own template", Needs: []string{"nodegroup.UseTemplate", "nodegroup.TagAtLaunch"}, Run: useOwnTemplate,
			Beside: []string{describe, "nodegroup.Create", "nodegroup.PassNodeRole", "nodegroup.CheckInput", "nodegroup.Mark", "nodegroup.UpdateVersion"},
		},
		{Name: "nodegroup/delete", Needs: []string{describe, remove}, Run: deleteNodegroup, Slow: []func(*World){recoverNodegroup}},
		{Name: "nodegroup/groups", Needs: []string{describe}, Run: func(w *World) {
			w.addNodegroup()
			w.ok(nodegroup.New(w.eks()).AutoScalingGroups(w.T.Context(), "prod", "gpu"))
		}},
		{Name: "nodegroup/scale", Needs: []string{describe, "nodegroup.UpdateConfig"}, Run: func(w *World) {
			w.addNodegroup()
			w.ok(nodegroup.NewUpdater(w.eks()).Scale(w.T.Context(), "prod", "gpu", types.NodegroupScalingConfig{MaxSize: aws.Int32(9)}))
			require.Equal(w.T, 9, w.Cloud.Nodegroups()[0].Max)
		}},
		{Name: "nodegroup/upgrade", Needs: []string{describe, "nodegroup.UpdateVersion"}, Run: func(w *World) {
			w.addNodegroup()
			w.ok(nodegroup.NewUpdater(w.eks()).UpdateNodegroupVersion(w.T.Context(), &eks.UpdateNodegroupVersionInput{
				ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), Version: aws.String("1.34"),
			}))
			require.Equal(w.T, "1.34", w.Cloud.Nodegroups()[0].Version)
		}},
	}
}

func (w *World) addNodegroup() {
	w.Cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Version: "1.33"})
}

// abandonNodegroup leaves the failed group of a create that died long ago.
func (w *World) abandonNodegroup() {
	w.Cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreateFailed, Tags: map[string]string{
		"belay:create": "v1:op=create:attempt=aaaaaaaaaaaaaaaa:until=19960101T000000Z",
	}})
}

func createInput() *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"),
		NodeRole: aws.String("arn:aws:iam::123456789012:role/node"), Subnets: []string{"subnet-1"},
	}
}

func createNodegroup(w *World) {
	w.Cloud.Inject(belaytest.LoseReply("eks:CreateNodegroup").Once())
	w.ok(nodegroup.New(w.eks()).CreateNodegroup(w.T.Context(), createInput()))
	require.Empty(w.T, w.Cloud.Nodegroups()[0].Tags)
}

func useOwnTemplate(w *World) {
	w.group(belaytest.Group{Template: belaytest.Template{Name: "node", Version: "1"}}) // which makes the template
	in := createInput()
	in.LaunchTemplate = &types.LaunchTemplateSpecification{Name: aws.String("node"), Version: aws.String("1")}
	w.ok(nodegroup.New(w.eks()).CreateNodegroup(w.T.Context(), in))
	next := &types.LaunchTemplateSpecification{Name: aws.String("node"), Version: aws.String(w.Cloud.AddTemplateVersion("node", false))}
	w.ok(nodegroup.NewUpdater(w.eks()).UpdateNodegroupVersion(w.T.Context(), &eks.UpdateNodegroupVersionInput{
		ClusterName: in.ClusterName, NodegroupName: in.NodegroupName, LaunchTemplate: next,
	}))
}

func rollBackNodegroup(w *World) {
	for _, keep := range []bool{false, true} {
		w.Cloud.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
		_, err := nodegroup.New(w.eks()).CreateNodegroup(w.T.Context(), createInput(), func(o *nodegroup.CreateOptions) { o.KeepOnFailure = keep })
		require.ErrorContains(w.T, err, "CREATE_FAILED")
		require.Equal(w.T, keep, len(w.Cloud.Nodegroups()) == 1)
	}
}

func createNodegroupInSteps(w *World) {
	ctx, m, started := w.T.Context(), nodegroup.New(w.eks()), time.Now()
	keyed := func(o *nodegroup.CreateOptions) { o.Key, o.Started = "task", started }
	w.ok(m.StartCreate(ctx, createInput(), keyed))
	w.ok(m.StartCreate(ctx, createInput(), keyed)) // adopts it
	w.ok(m.CheckCreate(ctx, "prod", "gpu", keyed))
	w.drive(func() (belay.Progress, error) { return m.AbortCreate(ctx, "prod", "gpu", keyed) })
	require.Empty(w.T, w.Cloud.Nodegroups())
}

func deleteNodegroup(w *World) {
	w.addNodegroup()
	in := &eks.DeleteNodegroupInput{ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu")}
	require.NoError(w.T, nodegroup.New(w.eks()).DeleteNodegroup(w.T.Context(), in))
	require.Empty(w.T, w.Cloud.Nodegroups())
}

func recoverNodegroup(w *World) {
	w.abandonNodegroup()
	w.ok(nodegroup.New(w.eks()).Recover(w.T.Context(), "prod", "gpu"))
	require.Empty(w.T, w.Cloud.Nodegroups())
}
