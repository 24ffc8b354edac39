package asg_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

const (
	describeCall  = "autoscaling:DescribeAutoScalingGroups"
	resizeCall    = "autoscaling:SetDesiredCapacity"
	terminateCall = "autoscaling:TerminateInstanceInAutoScalingGroup"
	protectCall   = "autoscaling:SetInstanceProtection"
)

// scaling is a cloud with a group called "web", and a Scaler that feeds a cache of it.
type scaling struct {
	*belaytest.Cloud
	scaler *asg.Scaler
	cache  *asg.Cache
	ids    []string
}

func newScaling(t *testing.T, spec belaytest.Group) scaling {
	t.Helper()
	spec.Name = "web"
	w := scaling{Cloud: belaytest.New(belaytest.Strict)}
	w.ids = w.AddGroup(spec)
	client := autoscaling.NewFromConfig(w.Config())
	var err error
	w.cache, err = asg.NewCache(t.Context(), client, asg.Selector{Names: []string{"web"}})
	require.NoError(t, err)
	w.scaler = asg.NewScaler(client, func(o *asg.ScalerOptions) { o.Cache = w.cache })
	return w
}

func withScaler(t *testing.T, spec belaytest.Group, test func(*testing.T, scaling)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newScaling(t, spec)) })
}

// another returns the Scaler of another process, which has no cache.
func (w scaling) another() *asg.Scaler { return asg.NewScaler(autoscaling.NewFromConfig(w.Config())) }

func (w scaling) desired() int { return w.Group("web").Desired }

func (w scaling) cached() asg.Group {
	g, _ := w.cache.Snapshot().Group("web")
	return g
}

// survivors returns the group's instances once everything under way has ended.
func (w scaling) survivors() []string {
	time.Sleep(2 * time.Hour)
	return w.Group("web").Instances
}

func (w scaling) lag(d time.Duration) { w.Configure(func(o *belaytest.Options) { o.ReadLag = d }) }

func (w scaling) requireNoWrites(t *testing.T) {
	t.Helper()
	for _, call := range w.Calls("*") {
		require.False(t, call.Writes, call.Action)
	}
}

func TestLiveGroupHasWhatAWorkflowNeeds(t *testing.T) {
	spec := belaytest.Group{
		Min: 1, Desired: 2, Max: 9, Weight: 2, Protect: true, WarmPool: 3, Suspended: []string{"AZRebalance"},
		Tags: map[string]string{"team": "ml"}, Template: belaytest.Template{Name: "lt", Version: "$Latest"},
	}
	withScaler(t, spec, func(t *testing.T, w scaling) {
		w.FailLaunches("web", 0, "none left")
		w.SetDesired("web", 5)
		g, err := w.scaler.Group(t.Context(), " web\n")
		require.NoError(t, err)
		require.Equal(t, []int{1, 5, 9, 2, 3}, []int{g.Min, g.Desired, g.Max, g.Capacity(), g.Unlaunched()})
		require.Equal(t, spec.Suspended, g.Suspended)
		require.Equal(t, spec.Tags, g.Tags)
		require.Equal(t, "$Latest", g.Templates[0].Version)
		require.Len(t, g.Instances, 1)
		require.Equal(t, asg.Template{ID: g.Templates[0].ID, Version: "1"}, g.Instances[0].Template)
		require.True(t, g.Instances[0].Protected)
	})
}

func TestEveryChangeRefusesAGroupThatItMayNotTouch(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2, Operator: "ecs.amazonaws.com"}, func(t *testing.T, w scaling) {
		for group, class := range map[string]error{" ": belay.ErrInvalid, "nope": belay.ErrNotFound, "web": belay.ErrConflict} {
			_, increase := w.scaler.Increase(t.Context(), group, 1)
			_, giveUp := w.scaler.GiveUp(t.Context(), group, 1)
			_, terminate := w.scaler.Terminate(t.Context(), group, w.ids)
			_, protect := w.scaler.Protect(t.Context(), group, w.ids)
			for _, err := range []error{increase, giveUp, terminate, protect} {
				require.ErrorIs(t, err, class)
				require.False(t, belay.Retryable(err))
			}
		}
		w.requireNoWrites(t)
	})
}

func TestDryRunsChangeNothing(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.FailLaunches("web", 0, "none left")
		w.SetDesired("web", 3)
		inc, err := w.scaler.Increase(t.Context(), "web", 2, func(o *asg.IncreaseOptions) { o.DryRun = true })
		require.NoError(t, err)
		require.Equal(t, asg.Resize{Group: "web", From: 3, To: 5}, inc.Resize)
		given, err := w.scaler.GiveUp(t.Context(), "web", 2, func(o *asg.GiveUpOptions) { o.DryRun = true })
		require.NoError(t, err)
		require.Equal(t, asg.Resize{Group: "web", From: 3, To: 2}, given)
		report, err := w.scaler.Terminate(t.Context(), "web", w.ids, func(o *asg.TerminateOptions) { o.DryRun, o.Wait = true, true })
		require.NoError(t, err)
		require.Equal(t, map[asg.Outcome]int{asg.OutcomePlanned: 2}, tally(report))
		changed, err := w.scaler.Protect(t.Context(), "web", w.ids, func(o *asg.ProtectOptions) { o.DryRun = true })
		require.NoError(t, err)
		require.Equal(t, w.ids, changed)
		w.requireNoWrites(t)
	})
}

func TestNoInstancesMeansNothingToDo(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		report, err := w.scaler.Terminate(t.Context(), "web", nil, decrement)
		require.NoError(t, err)
		require.True(t, report.Done)
		_, err = w.scaler.Protect(t.Context(), "web", nil)
		require.NoError(t, err)
		w.requireNoWrites(t)
	})
}
