package cycle_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
)

func decrementing(o *cycle.RemoveOptions) { o.Decrement = true }

func TestRemoveDrainsTerminatesAndDeletes(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
		w.floor = 1
		removal, err := w.Remove(t.Context(), w.name(0))
		require.NoError(t, err)
		require.Equal(t, w.old[0], removal.InstanceID)
		require.Len(t, removal.Drain.Removed(), 1)
		require.Nil(t, w.cluster.Node(w.name(0)))
		w.requireTidy()

		_, err = w.Remove(t.Context(), w.name(1), decrementing)
		require.NoError(t, err)
		require.Equal(t, 2, w.Group(group).Desired)
		require.Equal(t, w.old[2:], w.survivors())
	})
}

func TestRemoveRefusesBeforeAnyChange(t *testing.T) {
	inWorld(t, belaytest.Group{Min: 1, Desired: 1}, func(t *testing.T, w *world) {
		w.cluster.AddNode("bare-metal")
		for node, text := range map[string]string{
			"": "node name", "nope": "not found", "bare-metal": "names no EC2 instance", w.name(0): "below the minimum",
			w.cluster.NodeName(w.AddInstance(nil)): "in no auto scaling group",
		} {
			_, err := w.Remove(t.Context(), node, decrementing)
			require.ErrorContains(t, err, text)
		}
		removal, err := w.Remove(t.Context(), w.name(0), func(o *cycle.RemoveOptions) { o.DryRun = true })
		require.NoError(t, err)
		require.Len(t, removal.Drain.Pods, 1)
		w.requireUnchanged()
	})
}

func TestFailedRemoveLiftsItsCordon(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.floor = 1
		w.block(0)
		_, err := w.Remove(t.Context(), w.name(0), func(o *cycle.RemoveOptions) { o.Timeout = time.Minute })
		require.ErrorIs(t, err, belay.ErrTimeout)
		w.Inject(belaytest.Deny(terminate))
		_, err = w.Remove(t.Context(), w.name(1))
		require.ErrorIs(t, err, belay.ErrDenied)
		w.requireTidy()
	})
}

func TestRemoveKeepsTheCordonWhileTheTerminationIsInDoubt(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.floor = 1
		w.Inject(belaytest.Fail(terminate))
		_, err := w.Remove(t.Context(), w.name(0), decrementing)
		require.Equal(t, []belay.Kind{belay.KindInstance, belay.KindCordon}, leftKinds(err))
		require.Len(t, w.Calls(terminate), 1, "a second decrement could take another node")
		require.True(t, w.cluster.Node(w.name(0)).Spec.Unschedulable)
	})
}

func TestRemoveLooksAtTheNodeAgainBeforeEachTry(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.floor = 1
		land := func() { w.cluster.AddWorkload(cluster.Workload{Name: "late", Node: w.name(0)}) }
		w.Inject(belaytest.Before(terminate, land).Once(), belaytest.Throttle(terminate).Once())
		_, err := w.Remove(t.Context(), w.name(0))
		require.ErrorContains(t, err, "no longer empty")
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	})
}

func TestRemoveSeesATerminationWhoseReplyWasLost(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.floor = 1
		w.Inject(belaytest.LoseReply(terminate))
		_, err := w.Remove(t.Context(), w.name(0), decrementing)
		require.NoError(t, err)
		require.Equal(t, 1, w.Group(group).Desired)
		require.Nil(t, w.cluster.Node(w.name(0)))
	})
}

func TestRemoveDoesNotTakeADetachForItsTermination(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.floor, w.old = 1, nil
		id := w.Group(group).Instances[0]
		w.Inject(belaytest.Fail(terminate))
		_, err := w.Remove(t.Context(), w.cluster.NodeName(id), func(o *cycle.RemoveOptions) {
			var c cycle.CycleOptions
			once(belay.StepRetry, func() {
				_, err := autoscaling.NewFromConfig(w.Config()).DetachInstances(t.Context(), &autoscaling.DetachInstancesInput{
					AutoScalingGroupName: aws.String(group), InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: aws.Bool(true),
				})
				require.NoError(t, err)
			})(&c)
			o.OnEvent = c.OnEvent
		})
		require.ErrorContains(t, err, "is Detaching")
		require.NotNil(t, w.cluster.Node(w.cluster.NodeName(id)))
	}, func(o *belaytest.Options) { o.DetachTime = 5 * time.Minute })
}
