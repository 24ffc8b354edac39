package belaytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestRateLimitAllowsABurstAndThenItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		cloud.Inject(belaytest.RateLimit("autoscaling:*", 2, 5))
		accepted := func() (n int) {
			for range 10 {
				client := autoscaling.NewFromConfig(cloud.NewProcess().Config(), func(o *autoscaling.Options) { o.RetryMaxAttempts = 1 })
				if _, err := client.DescribeAutoScalingGroups(t.Context(), nil); err == nil {
					n++
				} else {
					require.ErrorContains(t, err, "Throttling")
				}
			}
			return n
		}
		require.Equal(t, 5, accepted())
		require.Equal(t, 1, accepted(), "ten calls take half a second")
		time.Sleep(time.Hour)
		require.Equal(t, 5, accepted())
	})
}
