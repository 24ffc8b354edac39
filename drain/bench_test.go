package drain_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/test/bubble"
)

// BenchmarkDrainAll drains a fleet ten nodes at a time, in simulated time. Its
// memory and goroutines include the simulator's and client-go's.
func BenchmarkDrainAll(b *testing.B) {
	for _, size := range []struct{ nodes, pods int }{{10, 30}, {100, 30}, {10, 110}} {
		for _, budget := range []bool{false, true} {
			b.Run(fmt.Sprintf("nodes=%d/pods=%d/budget=%t", size.nodes, size.pods, budget), func(b *testing.B) {
				bubble.Bench(b, func(t *testing.T) {
					w := newWorld(t)
					nodes := w.addFleet(size.nodes, cluster.Workload{Replicas: size.pods, StopTime: 10 * time.Second})
					for i := range size.nodes * 2 {
						w.AddNode(fmt.Sprint("spare", i))
					}
					pods := float64(size.nodes * size.pods)
					if budget { // one for the whole fleet, which every drain contends for
						w.AddBudget(cluster.Budget{Name: "all", MinAvailable: fmt.Sprint(pods - 20)})
					}
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					idle, peak := runtime.NumGoroutine(), 0

					_, err := w.manager.DrainAll(t.Context(), nodes, with(options{
						Parallel: 10, OnEvent: func(belay.Event) { peak = max(peak, runtime.NumGoroutine()) },
					}))

					require.NoError(t, err)
					runtime.ReadMemStats(&after)
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(w.calls("*"))/pods, "requests/pod")
					b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/1024/pods, "KB/pod")
					b.ReportMetric(float64(peak-idle), "goroutines")
					b.ReportMetric(w.elapsed().Seconds(), "simulated-s")
				})
			})
		}
	}
}

// BenchmarkDrainsAtOnce runs 1,000 drains of 30 pods on one manager, at 500
// requests a second, and cordons one more node in the thick of it.
func BenchmarkDrainsAtOnce(b *testing.B) {
	bubble.Bench(b, func(t *testing.T) {
		w := newWorld(t)
		nodes := w.addFleet(1000, cluster.Workload{Replicas: 30, StopTime: 10 * time.Second, Kind: cluster.Unmanaged})
		manager := drain.New(w.Client(func(c *rest.Config) { c.QPS, c.Burst = 500, 500 }))
		var group sync.WaitGroup
		for _, node := range nodes {
			group.Go(func() {
				_, err := manager.Drain(t.Context(), node, with(options{Doomed: true, AllowUnmanaged: true}))
				assert.NoError(t, err)
			})
		}
		time.Sleep(30 * time.Second)
		_, err := manager.Cordon(t.Context(), "a")
		require.NoError(t, err)
		cordon := w.elapsed() - 30*time.Second
		group.Wait()

		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(w.calls("*"))/1000, "requests/node")
		b.ReportMetric(cordon.Seconds(), "cordon-s")
		b.ReportMetric(w.elapsed().Seconds(), "simulated-s")
	})
}
