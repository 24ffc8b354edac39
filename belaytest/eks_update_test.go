package belaytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestVersionUpdateReplacesInstancesAndRestoresTheSizes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		client := eks.NewFromConfig(cloud.Config())
		n := cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Version: "1.33"})
		in := &eks.UpdateNodegroupVersionInput{ClusterName: &n.Cluster, NodegroupName: &n.Name, Version: aws.String("1.34")}
		first, err := client.UpdateNodegroupVersion(t.Context(), in)
		require.NoError(t, err)
		require.Equal(t, 3, cloud.Group(n.Group).Max)

		again, err := client.UpdateNodegroupVersion(t.Context(), in)
		require.NoError(t, err)
		require.Equal(t, first.Update.Id, again.Update.Id)
		in.ClientRequestToken = nil
		_, err = client.UpdateNodegroupVersion(t.Context(), in)
		require.ErrorContains(t, err, "not in Active State")

		time.Sleep(time.Hour)
		require.Equal(t, "1.34", cloud.Nodegroups()[0].Version)
		require.Equal(t, 2, cloud.Group(n.Group).Max)
		require.Len(t, cloud.Instances(), 2)
		for _, i := range cloud.Instances() {
			require.Equal(t, "2", i.Template.Version)
		}
	})
}

func TestFailedUpdateLeavesTheNodegroupActive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		client := eks.NewFromConfig(cloud.Config())
		n := cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
		cloud.FailUpdate("gpu", types.ErrorCodeAccessDenied, "no")
		started, err := client.UpdateNodegroupConfig(t.Context(), &eks.UpdateNodegroupConfigInput{
			ClusterName: &n.Cluster, NodegroupName: &n.Name, ScalingConfig: &types.NodegroupScalingConfig{MaxSize: aws.Int32(9)},
		})
		require.NoError(t, err)
		time.Sleep(time.Minute)
		out, err := client.DescribeUpdate(t.Context(), &eks.DescribeUpdateInput{Name: &n.Cluster, NodegroupName: &n.Name, UpdateId: started.Update.Id})
		require.NoError(t, err)
		require.Equal(t, types.UpdateStatusFailed, out.Update.Status)
		require.Equal(t, []belaytest.Nodegroup{n}, cloud.Nodegroups())
	})
}
