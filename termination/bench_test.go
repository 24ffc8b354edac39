package termination_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/test/bubble"
)

// serve runs a handler with default options, scoped by a tag, until the returned function is called.
func serve(t *testing.T, cloud *belaytest.Cloud, url string, work termination.Func) (stop func()) {
	source, scope := termination.NewQueue(sqs.NewFromConfig(cloud.Config()), url), termination.Scope{Tags: map[string]string{"cluster": "prod"}}
	h, err := termination.New(source, scope, termination.Funcs{Work: work}, func(o *termination.Options) { o.EC2 = ec2.NewFromConfig(cloud.Config()) })
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, h.Run(ctx)) })
	return func() { cancel(); running.Wait() }
}

func memoryInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// BenchmarkNotices holds a burst of notices for 30 s of simulated time, and then
// lets their work finish. Time and memory include the simulator's.
func BenchmarkNotices(b *testing.B) {
	for _, count := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			perNotice := map[string]float64{}
			for b.Loop() {
				bubble.Bench(b, func(t *testing.T) {
					cloud := belaytest.New()
					url := cloud.AddQueue(belaytest.Queue{Name: "events"})
					for range count {
						cloud.RecommendRebalance(cloud.AddInstance(map[string]string{"cluster": "prod"}))
					}
					before, finish := memoryInUse(), time.Now().Add(30*time.Second)
					stop := serve(t, cloud, url, func(ctx context.Context, n termination.Notice) error { return takes(time.Until(finish))(ctx, n) })
					time.Sleep(29 * time.Second)
					perNotice["held-B"] = memoryInUse() - before
					time.Sleep(10 * time.Second)
					stop()
					require.Empty(t, cloud.Messages(url))
					for unit, action := range map[string]string{
						"receives": "sqs:ReceiveMessage", "hides": "sqs:ChangeMessageVisibility", "deletes": "sqs:DeleteMessage", "describes": "ec2:*",
					} {
						perNotice[unit] = float64(len(cloud.Calls(action)))
					}
				})
			}
			perNotice["us"] = float64(b.Elapsed().Microseconds()) / float64(b.N)
			for unit, total := range perNotice {
				b.ReportMetric(total/float64(count), unit+"/notice")
			}
		})
	}
}

// BenchmarkIdleQueue counts every call in a simulated hour with no message, after the start.
func BenchmarkIdleQueue(b *testing.B) {
	var calls int
	for b.Loop() {
		bubble.Bench(b, func(t *testing.T) {
			cloud := belaytest.New()
			defer serve(t, cloud, cloud.AddQueue(belaytest.Queue{Name: "events"}), fails)()
			time.Sleep(time.Second)
			before := len(cloud.Calls("*"))
			time.Sleep(time.Hour)
			calls = len(cloud.Calls("*")) - before
		})
	}
	b.ReportMetric(float64(calls)/60, "calls/min")
}
