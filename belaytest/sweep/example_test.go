package sweep_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/heartbeat"
)

// TestHold is a sweep as a user would write it.
func TestHold(t *testing.T) {
	sweep.Test(t, func(cloud *belaytest.Cloud) sweep.Operation {
		id := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain"}}})[0]
		cloud.ScaleIn(id)
		return sweep.Operation{Run: func(ctx context.Context, p *belaytest.Process) error {
			keeper := heartbeat.New(autoscaling.NewFromConfig(p.Config()))
			return keeper.Hold(ctx, heartbeat.Action{Group: "web", Hook: "drain", InstanceID: id}, func(context.Context) error { return nil })
		}}
	})
}

// A failure ends with the option that runs its schedule alone.
func ExampleFailure() {
	fmt.Println(sweep.Failure{
		Problems: []string{"node group prod/gpu went from (absent) to (ACTIVE, tags []), and is neither undone nor named"},
		Err:      context.Canceled,
		Schedule: sweep.Schedule{{Effect: sweep.Cancel, Action: "eks:DescribeNodegroup", Resource: "gpu", Occurrence: 2}},
	})
	// Output:
	// node group prod/gpu went from (absent) to (ACTIVE, tags []), and is neither undone nor named
	// the operation returned: context canceled
	// to replay: o.Replay = sweep.Schedule{sweep.Fault{Effect:"cancel", Action:"eks:DescribeNodegroup", Resource:"gpu", Occurrence:2}}
}
