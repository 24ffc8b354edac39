package heartbeat_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/test/bubble"
)

// account is many holds that begin at once, where Auto Scaling allows 10 calls a second.
type account struct {
	holds     int
	hook      time.Duration
	throttled time.Duration // how long every call is throttled at the start
	faults    []belaytest.Fault
}

// hold works under every action for d, and returns the cloud afterwards.
func (a account) hold(t *testing.T, d time.Duration, onEvent func(belay.Event)) *belaytest.Cloud {
	cloud := belaytest.New()
	cloud.AddGroup(belaytest.Group{Name: "web", Desired: a.holds, Hooks: []belaytest.Hook{{Name: "drain", Timeout: a.hook}}})
	cloud.SetDesired("web", 0)
	cloud.Inject(append(a.faults, belaytest.RateLimit("autoscaling:*", 10, 10))...)
	if a.throttled > 0 {
		time.AfterFunc(a.throttled, cloud.Inject(belaytest.Throttle("*")))
	}
	keeper := heartbeat.New(autoscaling.NewFromConfig(cloud.Config()))
	var holds sync.WaitGroup
	for _, action := range cloud.LifecycleActions() {
		holds.Go(func() {
			_ = keeper.Hold(t.Context(), actionOf(action), workFor(d), func(o *heartbeat.HoldOptions) { o.OnEvent = onEvent })
		})
	}
	holds.Wait()
	return cloud
}

func lapsed(cloud *belaytest.Cloud) []belaytest.LifecycleAction {
	return slices.DeleteFunc(cloud.LifecycleActions(), func(a belaytest.LifecycleAction) bool { return a.State == belaytest.ActionCompleted })
}

func BenchmarkHoldsUnderARateLimit(b *testing.B) {
	for _, a := range []account{
		{holds: 500, hook: 5 * time.Minute, throttled: 6 * time.Second},
		{holds: 300, hook: time.Minute},
		{holds: 500, hook: time.Minute},
	} {
		b.Run(fmt.Sprint(a.holds, "x", a.hook), func(b *testing.B) {
			var lost, calls int
			for b.Loop() {
				bubble.Bench(b, func(t *testing.T) {
					cloud := a.hold(t, 20*time.Minute, nil)
					lost, calls = len(lapsed(cloud)), len(cloud.Calls("*"))
				})
			}
			b.ReportMetric(float64(lost), "lapsed")
			b.ReportMetric(float64(calls), "calls")
		})
	}
}
