package main

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/belay/belay"
	"github.com/belay/belay/nodegroup"
)

// Activities are belay's blocking calls as Temporal activities.
type Activities struct {
	groups *nodegroup.Manager
}

// CreateNodegroup returns the group once it is ACTIVE. A retry, on any worker,
// takes up the group that has the key. A create that fails is rolled back, and one
// that is interrupted keeps its group for the retry or for DeleteNodegroup.
func (a *Activities) CreateNodegroup(ctx context.Context, key string, in *eks.CreateNodegroupInput) (*types.Nodegroup, error) {
	group, err := a.groups.CreateNodegroup(ctx, in, func(o *nodegroup.CreateOptions) {
		o.Key, o.OnEvent = key, heartbeat(ctx)
	})
	return group, failure(ctx, err)
}

// DeleteNodegroup returns once no group has the key. It leaves any other group of
// the name alone, so it is safe however the create ended.
func (a *Activities) DeleteNodegroup(ctx context.Context, key string, in *eks.DeleteNodegroupInput) error {
	return failure(ctx, a.groups.DeleteNodegroup(ctx, in, func(o *nodegroup.DeleteOptions) {
		o.Key, o.OnEvent = key, heartbeat(ctx)
	}))
}

// heartbeat shows each event in Temporal. belay reports every poll and retry,
// during a rollback too, so no timer is needed to keep the activity alive.
func heartbeat(ctx context.Context) func(belay.Event) {
	return func(e belay.Event) { activity.RecordHeartbeat(ctx, e) }
}

// failure tells Temporal whether to retry, and gives the workflow the error's
// class as its type and the leftovers as its details.
func failure(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err // Temporal knows whether it cancelled the activity or the worker is stopping
	}
	return temporal.NewApplicationErrorWithOptions(err.Error(), belay.Code(err), temporal.ApplicationErrorOptions{
		NonRetryable: !belay.Retryable(err),
		Details:      []any{belay.Leftovers(err)},
	})
}
