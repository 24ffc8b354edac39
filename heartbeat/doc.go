// Package heartbeat keeps an Auto Scaling lifecycle action alive while work runs,
// and stops on every way out: success, failure, cancellation and panic.
//
// It can't hold an instance for ever. AWS ends an action after 100 heartbeat
// timeouts or 48 hours, and no hook delays a Spot reclaim or a direct EC2
// termination. Nor is a hold exclusive: two processes may hold the same action.
// When the action is lost, the work's context is cancelled with a cause that says so.
//
// [Keeper.Hold] runs a function under a hold, and [Keeper.Start] gives the same
// as a handle. [Keeper.Beat] and [Keeper.Complete] are the steps, for a reconciler
// that keeps no goroutine. All serve launch and terminate hooks alike.
//
// The role needs autoscaling:RecordLifecycleActionHeartbeat and
// autoscaling:CompleteLifecycleAction. Without autoscaling:DescribeLifecycleHooks
// it beats often enough for the shortest hook, and the work has no deadline.
package heartbeat
