package belaytest_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestNoNamesListsTheWholeAccountInPagesAndManyNamesAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		var names []string
		for i := range 120 {
			names = append(names, fmt.Sprint(i))
			cloud.AddGroup(belaytest.Group{Name: names[i]})
		}
		client := autoscaling.NewFromConfig(cloud.Config())
		var sizes []int
		for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(client, nil); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			require.NoError(t, err)
			sizes = append(sizes, len(page.AutoScalingGroups))
		}
		require.Equal(t, []int{50, 50, 20}, sizes)
		_, err := client.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names[:51]})
		require.ErrorContains(t, err, "limited to 50")
	})
}

func TestEC2FilterValuesHaveWildcards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(func(o *belaytest.Options) { o.PageSize = 1 })
		for _, value := range []string{"prod", "prod-2", "prod*", "staging"} {
			cloud.AddInstance(map[string]string{"cluster": value})
		}
		for pattern, want := range map[string]int{"prod": 1, "prod*": 3, `prod\*`: 1, "pr?d": 1, "p.od": 0} {
			in, got := &ec2.DescribeInstancesInput{Filters: []types.Filter{{Name: aws.String("tag:cluster"), Values: []string{pattern}}}}, 0
			for pages := ec2.NewDescribeInstancesPaginator(ec2.NewFromConfig(cloud.Config()), in); pages.HasMorePages(); {
				page, err := pages.NextPage(t.Context())
				require.NoError(t, err)
				got += len(page.Reservations)
			}
			require.Equal(t, want, got, pattern)
		}
	})
}
