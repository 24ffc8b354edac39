package nodegroup

import (
	"reflect"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
)

func TestDigestsIgnoreWhatALaterSDKAddsUntilItIsSet(t *testing.T) {
	// The same type in a later SDK, with its fields in another order and some new ones.
	type UpdateNodegroupVersionInput struct {
		Version, NodegroupName, ClusterName, ClientRequestToken, ReleaseVersion *string

		LaunchTemplate *types.LaunchTemplateSpecification
		Force, DryRun  bool
		Surge          int32
		Pause          *bool
		Zones          []string
		NotBefore      *time.Time
	}
	today := &eks.UpdateNodegroupVersionInput{ClusterName: aws.String("prod"), Version: aws.String("1.34")}
	later := UpdateNodegroupVersionInput{ClusterName: today.ClusterName, Version: today.Version}
	token := func(in UpdateNodegroupVersionInput) string {
		return updateToken("key", types.UpdateTypeVersionUpdate, &in)
	}
	require.Equal(t, updateToken("key", types.UpdateTypeVersionUpdate, today), token(later))
	require.Equal(t, encode(reflect.ValueOf(today), nil), encode(reflect.ValueOf(later), nil), "as for a create")

	for _, set := range []func(*UpdateNodegroupVersionInput){
		func(in *UpdateNodegroupVersionInput) { in.DryRun = true },
		func(in *UpdateNodegroupVersionInput) { in.Pause = aws.Bool(false) },
		func(in *UpdateNodegroupVersionInput) { in.Zones = []string{"a"} },
		func(in *UpdateNodegroupVersionInput) { in.NotBefore = aws.Time(time.Unix(1, 0)) },
	} {
		changed := later
		set(&changed)
		require.NotEqual(t, token(later), token(changed))
	}
}
