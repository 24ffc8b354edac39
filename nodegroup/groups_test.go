package nodegroup_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/nodegroup"
)

func TestAutoScalingGroupsAreNeverAnEmptyList(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		client := eks.NewFromConfig(w.Config())
		m := nodegroup.New(client)
		names, err := m.AutoScalingGroups(t.Context(), "prod", " gpu\n")
		require.NoError(t, err)
		require.Equal(t, []string{w.group}, names)

		_, err = m.AutoScalingGroups(t.Context(), "prod", "new")
		require.ErrorIs(t, err, belay.ErrNotFound)
		require.False(t, belay.Retryable(err))

		_, err = client.CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
			ClusterName: aws.String("prod"), NodegroupName: aws.String("new"), NodeRole: aws.String("role"), Subnets: []string{"subnet-1"},
		})
		require.NoError(t, err)
		_, err = m.AutoScalingGroups(t.Context(), "prod", "new")
		require.ErrorIs(t, err, belay.ErrNotFound)
		require.True(t, belay.Retryable(err))
	})
}
