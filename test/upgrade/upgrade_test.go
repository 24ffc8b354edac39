package upgrade

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/nodegroup"
	"github.com/belay/belay/test/upgrade/program"
)

func (w world) cycles() *cycle.Manager {
	p := w.cloud.NewProcess()
	return cycle.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.cluster.ClientFor(p))
}

// requireWhole fails unless the group has this size, carries nothing of a cycle, and can be cycled.
func (w world) requireWhole(t *testing.T, size int) {
	w.requireServing(t)
	group := w.cloud.Group("web")
	require.Equal(t, [3]int{size, size, size}, [3]int{group.Desired, group.Max, len(group.Instances)}, "desired, max and instances")
	require.Empty(t, group.Tags)
	for _, instance := range w.cloud.Instances() {
		require.Equal(t, "web", instance.Group, instance.ID)
		require.NotContains(t, instance.Tags, "belay:cycle", instance.ID)
		require.NotContains(t, instance.Tags, cycle.GroupTag, instance.ID)
	}
	require.Len(t, w.cluster.Nodes(), size)
	for _, node := range w.cluster.Nodes() {
		requireUntouched(t, node)
	}
	_, err := w.cycles().Cycle(t.Context(), "web", cycle.Selector{All: true}, func(o *cycle.CycleOptions) { o.RaiseMax, o.DryRun = true, true })
	require.NoError(t, err)
}

func (w world) oldLeft() int {
	return len(slices.DeleteFunc(w.cloud.Group("web").Instances, func(id string) bool { return !slices.Contains(w.old, id) }))
}

func testCycle(t *testing.T) {
	for name, detach := range map[string]bool{"surge": false, "detach": true} {
		release := func(key string) func(context.Context, world, *belaytest.Process) error {
			return func(ctx context.Context, w world, p *belaytest.Process) error {
				return program.Cycle(ctx, p.Config(), w.cluster.ClientFor(p), "web", key, detach)
			}
		}
		afterEachWrite(t, name+" is finished by its key", release(key), func(t *testing.T, w world) {
			_, err := w.cycles().Cycle(t.Context(), "web", cycle.Selector{All: true}, func(o *cycle.CycleOptions) {
				o.Key, o.Detach, o.RaiseMax = key, detach, true
			})
			require.NoError(t, err)
			w.requireWhole(t, 2)
			require.Zero(t, w.oldLeft())
			require.Len(t, append(w.cloud.Calls("autoscaling:Terminate*"), w.cloud.Calls("ec2:Terminate*")...), len(w.old), "each node is replaced once")
		})
		afterEachWrite(t, name+" is resumed", release(""), func(t *testing.T, w world) {
			time.Sleep(abandonTime)
			_, err := w.cycles().Resume(t.Context(), "web")
			w.requireWhole(t, 2)
			if errors.Is(err, belay.ErrNotFound) { // it had not begun, or had ended
				require.Contains(t, []int{0, 2}, w.oldLeft())
				return
			}
			require.NoError(t, err)
			require.Zero(t, w.oldLeft())
		})
		afterEachWrite(t, name+" is undone", release(""), func(t *testing.T, w world) {
			time.Sleep(abandonTime)
			running := func() []belaytest.Instance {
				return slices.DeleteFunc(w.cloud.Instances(), func(i belaytest.Instance) bool { return !slices.Contains(w.old, i.ID) })
			}
			kept := len(running())
			_, err := w.cycles().Undo(t.Context(), "web")
			if left := belay.Leftovers(err); len(left) > 0 && !detach {
				// It died between raising the size and recording the answer, so the raise is not proven ours.
				require.Equal(t, belay.Resource{Kind: belay.KindCapacity, ID: "web"}, left[0].Resource)
				require.True(t, slices.ContainsFunc(w.cloud.Calls("autoscaling:SetDesiredCapacity"), func(c belaytest.Call) bool { return c.Effect == belaytest.Crashed }), err)
				w.requireWhole(t, 3)
			} else {
				require.NoError(t, err)
				w.requireWhole(t, 2)
			}
			require.Equal(t, kept, w.oldLeft(), "every old instance that still ran is in the group")
		})
	}
}

func testCreate(t *testing.T) {
	// The key's mark has a digest of the input, so the input has a field of each kind.
	in := &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), NodeRole: aws.String("role"),
		Subnets: []string{"subnet-1", "subnet-2"}, Labels: map[string]string{"team": "ml"}, Tags: map[string]string{"cost": "7"},
		CapacityType: ekstypes.CapacityTypesSpot, DiskSize: aws.Int32(100),
		ScalingConfig: &ekstypes.NodegroupScalingConfig{MinSize: aws.Int32(0), DesiredSize: aws.Int32(1), MaxSize: aws.Int32(2)},
	}
	release := func(ctx context.Context, _ world, p *belaytest.Process) error {
		return program.Create(ctx, p.Config(), in, key)
	}
	keyed := func(o *nodegroup.CreateOptions) { o.Key = key }

	afterEachWrite(t, "is finished", release, func(t *testing.T, w world) {
		_, err := nodegroup.New(eks.NewFromConfig(w.cloud.Config())).CreateNodegroup(t.Context(), in, keyed)
		require.NoError(t, err)
		groups := w.cloud.Nodegroups()
		require.Len(t, groups, 1)
		require.Equal(t, ekstypes.NodegroupStatusActive, groups[0].Status)
		require.NotContains(t, groups[0].Tags, "belay:create")
		require.Empty(t, w.cloud.Calls("eks:DeleteNodegroup"))
	})
	afterEachWrite(t, "is aborted", release, func(t *testing.T, w world) {
		active := w.cloud.Nodegroups()[0].Status == ekstypes.NodegroupStatusActive
		m, started := nodegroup.New(eks.NewFromConfig(w.cloud.Config())), w.cloud.Calls("eks:CreateNodegroup")[0].At
		var progress belay.Progress
		var err error
		for err == nil && !progress.Done && time.Since(started) < time.Hour {
			time.Sleep(progress.RetryAfter)
			progress, err = m.AbortCreate(t.Context(), "prod", "gpu", keyed, func(o *nodegroup.CreateOptions) { o.Started = started })
		}
		if active { // it is never rolled back
			require.Len(t, belay.Leftovers(err), 1)
			require.Empty(t, w.cloud.Calls("eks:DeleteNodegroup"))
			return
		}
		require.NoError(t, err)
		require.Empty(t, w.cloud.Nodegroups())
	})
}

func testDrain(t *testing.T) {
	release := func(key string) func(context.Context, world, *belaytest.Process) error {
		return func(ctx context.Context, w world, p *belaytest.Process) error {
			return program.Drain(ctx, w.cluster.ClientFor(p), w.node, key)
		}
	}
	keyed := func(o *drain.DrainOptions) { o.Key = key }
	requireUncordons := func(t *testing.T, w world) {
		_, err := drain.New(w.cluster.Client()).Uncordon(t.Context(), w.node, keyed)
		require.NoError(t, err)
		requireUntouched(t, w.cluster.Node(w.node))
		w.requireServing(t)
	}

	afterEachWrite(t, "is finished", release(key), func(t *testing.T, w world) {
		_, err := drain.New(w.cluster.Client()).Drain(t.Context(), w.node, keyed)
		require.NoError(t, err)
		require.Empty(t, w.cluster.PodsOn(w.node))
		require.True(t, w.cluster.Node(w.node).Spec.Unschedulable)
		requireUncordons(t, w)
	})
	afterEachWrite(t, "is undone by its key", release(key), requireUncordons)
	afterEachWrite(t, "is recovered", release(""), func(t *testing.T, w world) {
		time.Sleep(abandonTime)
		if drain.ReadMark(w.cluster.Node(w.node)).State == belay.MarkHeld { // it had ended
			require.Empty(t, w.cluster.PodsOn(w.node))
			return
		}
		_, err := drain.New(w.cluster.Client()).Recover(t.Context(), w.node)
		require.NoError(t, err)
		requireUntouched(t, w.cluster.Node(w.node))
		w.requireServing(t)
	})
}
