package sweeps

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
)

var webCapacity = belay.Resource{Kind: belay.KindCapacity, ID: "web"}

// twoGroups adds a group of four beside a bystander, in a cloud that launches quickly.
func twoGroups(cloud *belaytest.Cloud) []string {
	cloud.Configure(func(o *belaytest.Options) { o.LaunchTime, o.TerminateTime = 12*time.Second, 8*time.Second })
	cloud.AddGroup(belaytest.Group{Name: "theirs", Desired: 1})
	return cloud.AddGroup(belaytest.Group{Name: "web", Desired: 4, Tags: prod()})
}

func scaling(do func(context.Context, *asg.Scaler) error) func(context.Context, *belaytest.Process) error {
	return func(ctx context.Context, p *belaytest.Process) error {
		return do(ctx, asg.NewScaler(autoscaling.NewFromConfig(p.Config())))
	}
}

func TestCache(t *testing.T) {
	run(t, "refresh and confirm", func(cloud *belaytest.Cloud) sweep.Operation {
		ids := twoGroups(cloud)
		cloud.Configure(func(o *belaytest.Options) { o.PageSize = 1 })
		var cache *asg.Cache
		return sweep.Operation{
			Run: func(ctx context.Context, p *belaytest.Process) (err error) {
				if cache, err = asg.NewCache(ctx, autoscaling.NewFromConfig(p.Config()), asg.Selector{Names: []string{"theirs", "web"}}); err != nil {
					return err
				}
				if err := cache.Refresh(ctx); err != nil {
					return err
				}
				_, err = cache.Confirm(ctx, ids[0])
				return err
			},
			Check: func(error) error {
				if cache != nil && slices.ContainsFunc(ids, func(id string) bool { return !cache.HasInstance(id) }) {
					return fmt.Errorf("the cache lost an instance: %v", cache.Snapshot().Groups())
				}
				return nil
			},
		}
	})
}

func TestScaler(t *testing.T) {
	increase := func(ctx context.Context, s *asg.Scaler) error {
		_, err := s.Increase(ctx, "web", 2, func(o *asg.IncreaseOptions) { o.Timeout = 3 * time.Minute })
		return err
	}
	run(t, "increase", func(cloud *belaytest.Cloud) sweep.Operation {
		twoGroups(cloud)
		return sweep.Operation{Run: scaling(increase)}
	})
	run(t, "increase cannot launch", func(cloud *belaytest.Cloud) sweep.Operation {
		twoGroups(cloud)
		cloud.FailLaunches("web", 0, "no capacity")
		return sweep.Operation{Run: scaling(increase), Recover: janitor(nil)}
	})
	run(t, "give up", func(cloud *belaytest.Cloud) sweep.Operation {
		twoGroups(cloud)
		cloud.FailLaunches("web", 0, "no capacity")
		cloud.SetDesired("web", 6)
		time.Sleep(2 * time.Minute)
		return sweep.Operation{Run: scaling(func(ctx context.Context, s *asg.Scaler) error {
			_, err := s.GiveUp(ctx, "web", 2)
			return err
		})}
	})
	for name, decrement := range map[string]bool{"terminate": true, "terminate and replace": false} {
		run(t, name, func(cloud *belaytest.Cloud) sweep.Operation {
			ids := twoGroups(cloud)[:2]
			return sweep.Operation{
				Run: scaling(func(ctx context.Context, s *asg.Scaler) error {
					_, err := s.Terminate(ctx, "web", ids, func(o *asg.TerminateOptions) { o.Decrement, o.Wait, o.Timeout = decrement, true, 3*time.Minute })
					return err
				}),
				// The size follows the instances, which must each be named.
				Finished: func(r belay.Resource) bool {
					g := cloud.Group("web")
					return r == webCapacity && decrement && g.Desired == len(g.Instances)
				},
			}
		})
	}
	run(t, "protect", func(cloud *belaytest.Cloud) sweep.Operation {
		ids := twoGroups(cloud)[:2]
		return sweep.Operation{Run: scaling(func(ctx context.Context, s *asg.Scaler) error {
			_, err := s.Protect(ctx, "web", ids)
			return err
		})}
	})
}
