package sweeps

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/internal/poll"
)

func TestHold(t *testing.T) {
	for name, outcome := range map[string]error{"work succeeds": nil, "work fails": errors.New("drain failed")} {
		run(t, name, func(cloud *belaytest.Cloud) sweep.Operation {
			ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Minute}}})
			cloud.ScaleIn(ids[0])
			worked := false
			return sweep.Operation{
				Run: func(ctx context.Context, p *belaytest.Process) error {
					action := heartbeat.Action{Group: "web", Hook: "drain", InstanceID: ids[0]}
					return heartbeat.New(autoscaling.NewFromConfig(p.Config())).Hold(ctx, action, func(ctx context.Context) error {
						if !poll.Sleep(ctx, 70*time.Second) {
							return ctx.Err()
						}
						worked = outcome == nil
						return outcome
					}, func(o *heartbeat.HoldOptions) { o.FailureResult = heartbeat.Abandon })
				},
				// AWS takes the instance whatever we do. Only the result is ours.
				Finished: func(r belay.Resource) bool { return r.ID == ids[0] },
				Check: func(err error) error {
					continued := cloud.LifecycleActions()[0].Result == belaytest.Continue
					if (continued && !worked) || (err == nil && !continued) {
						return errors.New("the action's result doesn't match the work's")
					}
					return nil
				},
			}
		})
	}
}
