package nodegroup_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
	"github.com/belay/belay/test/bubble"
)

// BenchmarkReadyDelay measures, in simulated time, how long after a group is
// ACTIVE the create returns.
func BenchmarkReadyDelay(b *testing.B) {
	const groups = 500
	measure := func(t *testing.T, create func(*eks.Client) error) (delay time.Duration, callsPerMinute float64) {
		random := rand.New(rand.NewPCG(1, 1))
		var calls int
		var elapsed time.Duration
		for range groups {
			ready := 2*time.Minute + time.Duration(random.Int64N(int64(4*time.Minute)))
			cloud := belaytest.New(func(o *belaytest.Options) { o.NodegroupCreateTime = ready })
			began := time.Now()
			require.NoError(t, create(eks.NewFromConfig(cloud.Config())))
			delay += (time.Since(began) - ready) / groups
			elapsed += time.Since(began)
			calls += len(cloud.Calls("*"))
		}
		return delay, float64(calls) / elapsed.Minutes()
	}

	var ours, waiters time.Duration
	var ourRate, waiterRate float64
	for b.Loop() {
		bubble.Bench(b, func(t *testing.T) {
			ours, ourRate = measure(t, func(client *eks.Client) error {
				_, err := nodegroup.New(client).CreateNodegroup(t.Context(), input())
				return err
			})
			waiters, waiterRate = measure(t, func(client *eks.Client) error {
				in := input()
				if _, err := client.CreateNodegroup(t.Context(), in); err != nil {
					return err
				}
				return eks.NewNodegroupActiveWaiter(client).Wait(t.Context(),
					&eks.DescribeNodegroupInput{ClusterName: in.ClusterName, NodegroupName: in.NodegroupName}, 30*time.Minute)
			})
		})
	}
	b.ReportMetric(ours.Seconds(), "belay-delay-s")
	b.ReportMetric(ourRate, "belay-calls/min")
	b.ReportMetric(waiters.Seconds(), "waiter-delay-s")
	b.ReportMetric(waiterRate, "waiter-calls/min")
}
