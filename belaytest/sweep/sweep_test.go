package sweep_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var capacity = belay.Resource{Kind: belay.KindCapacity, ID: "web"}

func resize(ctx context.Context, p *belaytest.Process, group string, desired int32) error {
	_, err := autoscaling.NewFromConfig(p.Config()).SetDesiredCapacity(ctx,
		&autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: aws.String(group), DesiredCapacity: &desired})
	return err
}

// named is the honest way to fail a resize, which may have been applied.
func named(err error) error {
	if err == nil {
		return nil
	}
	return &belay.Error{Op: "resize", Cause: err, Left: []belay.Leftover{{Resource: capacity, State: belay.LeftUnknown}}}
}

func grow(ctx context.Context, p *belaytest.Process) error { return named(resize(ctx, p, "web", 1)) }

func twoGroups(op sweep.Operation) func(*belaytest.Cloud) sweep.Operation {
	return func(cloud *belaytest.Cloud) sweep.Operation {
		cloud.AddGroup(belaytest.Group{Name: "web"})
		cloud.AddGroup(belaytest.Group{Name: "theirs"})
		return op
	}
}

func TestHonestOperationPassesEverySchedule(t *testing.T) {
	report := sweep.Test(t, twoGroups(sweep.Operation{Run: grow}), func(o *sweep.Options) { o.Pairs = 5 })
	require.Equal(t, 1, report.Calls)
	require.Equal(t, 10, report.Singles)
	require.Equal(t, 5, report.Pairs+report.Missed)

	crashes := []sweep.Effect{sweep.Crash, sweep.CrashAfter}
	require.Equal(t, 8, sweep.Test(t, twoGroups(sweep.Operation{Run: grow}), func(o *sweep.Options) { o.Skip = crashes }).Singles)
	require.Equal(t, 3, sweep.Test(t, twoGroups(sweep.Operation{Run: grow}), func(o *sweep.Options) { o.Singles = 3 }).Singles)
}

func TestEachKindOfLossIsCaughtAndReplays(t *testing.T) {
	onFailure := func(react func(context.Context, *belaytest.Process, error) error) sweep.Operation {
		return sweep.Operation{Run: func(ctx context.Context, p *belaytest.Process) error {
			if err := resize(ctx, p, "web", 1); err != nil {
				return react(ctx, p, err)
			}
			return nil
		}}
	}
	for says, op := range map[string]sweep.Operation{
		"neither undone nor named": onFailure(func(_ context.Context, _ *belaytest.Process, err error) error { return err }),
		"the operation succeeded":  onFailure(func(context.Context, *belaytest.Process, error) error { return nil }),
		"capacity theirs was touched": onFailure(func(ctx context.Context, p *belaytest.Process, err error) error {
			return named(errors.Join(err, resize(ctx, p, "theirs", 1), resize(ctx, p, "theirs", 0)))
		}),
		"a goroutine outlived": onFailure(func(ctx context.Context, _ *belaytest.Process, err error) error {
			go func() { <-ctx.Done() }()
			return named(err)
		}),
		"had not returned": onFailure(func(ctx context.Context, _ *belaytest.Process, err error) error {
			<-ctx.Done()
			return named(err)
		}),
		"recovery neither repairs nor reports": {Run: func(ctx context.Context, p *belaytest.Process) error {
			return named(errors.Join(resize(ctx, p, "web", 2), resize(ctx, p, "web", 1)))
		}},
		"recovery failed": {Run: grow, Recover: func(context.Context, *belaytest.Process) ([]belay.Resource, error) { return nil, errors.New("no") }},
		"check failed":    {Run: grow, Check: func(err error) error { return err }},
	} {
		t.Run(says, func(t *testing.T) {
			report := sweep.Explore(t, twoGroups(op), func(o *sweep.Options) { o.Limit = time.Hour })
			require.Contains(t, fmt.Sprint(report.Failures), says)

			first := report.Failures[0]
			require.Contains(t, first.String(), "o.Replay = sweep.Schedule")
			again := sweep.Explore(t, twoGroups(op), func(o *sweep.Options) { o.Replay = first.Schedule })
			require.Len(t, again.Failures, 1)
		})
	}
}

func TestPairsFindAnUndoThatHidesItsOwnFailure(t *testing.T) {
	op := sweep.Operation{
		Run: func(ctx context.Context, p *belaytest.Process) error {
			if err := grow(ctx, p); err != nil {
				return err
			}
			_, err := autoscaling.NewFromConfig(p.Config()).DescribeAutoScalingGroups(ctx, nil)
			if err != nil {
				_ = resize(context.WithoutCancel(ctx), p, "web", 0)
			}
			return err
		},
	}
	require.Empty(t, sweep.Explore(t, twoGroups(op)).Failures)
	report := sweep.Explore(t, twoGroups(op), func(o *sweep.Options) { o.Pairs = 100 })
	require.NotEmpty(t, report.Failures)
	require.Len(t, report.Failures[0].Schedule, 2)
}
