package heartbeat_test

import (
	"slices"
	"testing"
	"time"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/bubble"
)

// BenchmarkTenThousandHolds holds 10,000 actions on 30 s hooks for 10 simulated
// minutes while a fifth of all calls are throttled. The bubble fails it if a
// goroutine is left.
func BenchmarkTenThousandHolds(b *testing.B) {
	const holds, seconds, warmUp = 10_000, 600, 60
	var lost, mean, peak float64
	for b.Loop() {
		bubble.Bench(b, func(t *testing.T) {
			began := time.Now()
			cloud := holdAll(t, holds, seconds*time.Second, belaytest.Throttle("*").Share(0.2))
			lost = float64(len(slices.DeleteFunc(cloud.LifecycleActions(), func(a belaytest.LifecycleAction) bool {
				return a.State == belaytest.ActionCompleted
			})))
			var perSecond [seconds]float64
			mean = 0
			for _, call := range cloud.Calls(beat) {
				if s := int(call.At.Sub(began).Seconds()); s >= warmUp && s < seconds {
					perSecond[s]++
					mean += 1.0 / (seconds - warmUp)
				}
			}
			peak = slices.Max(perSecond[:])
		})
	}
	b.ReportMetric(lost, "lost")
	b.ReportMetric(mean, "beats/s")
	b.ReportMetric(peak/mean, "peak/mean")
}
