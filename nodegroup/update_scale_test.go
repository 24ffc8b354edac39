package nodegroup_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// hashicorp/terraform-provider-aws#18310
func TestDesiredSizeFollowsTheMinimumOnlyUpwards(t *testing.T) {
	for least, desired := range map[int32]int{12: 12, 2: 3} {
		withUpdater(t, func(t *testing.T, w updateWorld) {
			_, err := w.Scale(t.Context(), "prod", "gpu", types.NodegroupScalingConfig{MinSize: &least})
			require.NoError(t, err)
			require.EqualValues(t, least, w.Group(w.group).Min)
			require.Equal(t, desired, w.Group(w.group).Desired)
		})
	}
}

func TestScaleKeepsAnAutoscalersChange(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		w.Inject(belaytest.Before("eks:UpdateNodegroupConfig", func() { w.SetDesired(w.group, 9) }))
		_, err := w.Scale(t.Context(), "prod", "gpu", types.NodegroupScalingConfig{MaxSize: aws.Int32(30)})
		require.NoError(t, err)
		require.Equal(t, 30, w.Group(w.group).Max)
		require.Equal(t, 9, w.Group(w.group).Desired)
	})
}

func TestRepeatedScaleDoesNotLowerWhatAnAutoscalerHasRaised(t *testing.T) {
	const action = "eks:UpdateNodegroupConfig"
	for raised, want := range map[int]error{20: belay.ErrConflict, 12: nil, 7: nil} {
		withUpdater(t, func(t *testing.T, w updateWorld) {
			w.Inject(belaytest.Fail(action).Once(), belaytest.Before(action, func() { w.SetDesired(w.group, raised) }).Once())
			_, err := w.Scale(t.Context(), "prod", "gpu", types.NodegroupScalingConfig{MinSize: aws.Int32(12)},
				func(o *nodegroup.UpdateOptions) { o.Key = "run-7" })
			time.Sleep(time.Hour)
			require.Equal(t, max(raised, 12), w.Group(w.group).Desired)
			require.ErrorIs(t, err, want)
			if want != nil {
				require.False(t, belay.Retryable(err))
				require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
			}
		})
	}
}

func TestSizesThatDontFitAreRefusedByName(t *testing.T) {
	for want, sizes := range map[string]types.NodegroupScalingConfig{
		"ScalingConfig: it sets no size":       {},
		"MinSize: -1 is negative":              {MinSize: aws.Int32(-1)},
		"MinSize: 21 is above the maximum":     {MinSize: aws.Int32(21)},
		"MaxSize: 0 is below 1":                {MaxSize: aws.Int32(0)},
		"MaxSize: 2 is below the desired size": {MaxSize: aws.Int32(2)},
		"DesiredSize: 0 is not from 1 to 20":   {DesiredSize: aws.Int32(0)},
	} {
		withUpdater(t, func(t *testing.T, w updateWorld) {
			_, err := w.StartScale(t.Context(), "prod", "gpu", sizes)
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, want)
			require.Empty(t, w.Calls("eks:Update*"))
		})
	}
}

func TestConfigUpdateWaitsForItsTurn(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		_, err := w.StartUpdateVersion(t.Context(), upgrade())
		require.NoError(t, err)
		in := &eks.UpdateNodegroupConfigInput{
			ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"),
			Labels:        &types.UpdateLabelsPayload{AddOrUpdateLabels: map[string]string{"team": "ml"}},
			ScalingConfig: &types.NodegroupScalingConfig{MinSize: aws.Int32(4)},
		}
		_, err = w.UpdateNodegroupConfig(t.Context(), in)
		require.NoError(t, err)
		require.Nil(t, in.ScalingConfig.DesiredSize)

		out, err := eks.NewFromConfig(w.Config()).DescribeNodegroup(t.Context(),
			&eks.DescribeNodegroupInput{ClusterName: in.ClusterName, NodegroupName: in.NodegroupName})
		require.NoError(t, err)
		require.Equal(t, "ml", out.Nodegroup.Labels["team"])
		require.Equal(t, "1.34", *out.Nodegroup.Version)
		require.EqualValues(t, 4, *out.Nodegroup.ScalingConfig.DesiredSize)
	})
}
