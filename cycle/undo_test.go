package cycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

// atlassian-labs/cyclops#75
func TestFinishedAndUnreadyPodsDoNotBlockACycle(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		for _, state := range []cluster.PodState{cluster.Succeeded, cluster.Failed, cluster.CrashLooping, cluster.Unready} {
			w.cluster.AddWorkload(cluster.Workload{Name: string(state), Node: w.name(0), State: state})
		}
		_, err := w.Cycle(t.Context(), group, all, detaching)
		require.NoError(t, err)
		w.requireTidy()
	})
}

// atlassian-labs/cyclops#75
func TestFailedDrainPutsTheNodeBackAndKeepsFinishedBatches(t *testing.T) {
	for _, lenient := range []bool{false, true} {
		inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
			w.block(1)
			report, err := w.Cycle(t.Context(), group, all, mode, brief)
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.ErrorContains(t, err, "default/db-0")
			require.ErrorContains(t, err, "1 of 2 nodes were replaced")
			require.Empty(t, belay.Leftovers(err))
			require.Contains(t, report.Undone, belay.Resource{Kind: belay.KindCordon, ID: w.name(1)})
			require.Equal(t, w.old[1:], idsOf(report.Remaining[0]))
			w.requireTidy()
			require.Equal(t, w.old[1:], w.survivors())
		}, func(o *belaytest.Options) { o.LenientAttach = lenient })
	}
}

// atlassian-labs/cyclops#75
func TestDeniedAttachIsNamedAndCanBeRecovered(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		allow := w.Inject(belaytest.Deny(attach))
		_, err := w.Cycle(t.Context(), group, all, detaching, brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.NotErrorIs(t, err, belay.ErrDenied)
		left := belay.Leftovers(err)[0]
		require.Equal(t, belay.Resource{Kind: belay.KindInstance, Scope: group, ID: w.old[0]}, left.Resource)
		require.ErrorContains(t, left.Reason, attach)
		require.Equal(t, "aws autoscaling attach-instances --auto-scaling-group-name workers --instance-ids "+w.old[0], left.Remedy)
		require.False(t, w.cluster.Node(w.name(0)).Spec.Unschedulable)
		require.Equal(t, group, instanceMark(t, w, w.old[0]).Group)

		allow()
		w.restart()
		_, err = w.Recover(t.Context(), group)
		require.NoError(t, err)
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	})
}

// atlassian-labs/cyclops#55
func TestUndoSkipsTheTerminatedAndRestoresTheOthers(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 3, Protect: true}, func(t *testing.T, w *world, mode option) {
		w.UpdateGroup(group, func(g *belaytest.Group) { g.Protect = false })
		w.block(1)
		_, err := w.Cycle(t.Context(), group, all, mode, brief, batchOf(3), func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(_ context.Context, n cycle.Node) (bool, error) { return n.InstanceID == w.old[0], nil }
		})
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.Empty(t, belay.Leftovers(err))
		w.requireTidy()
		require.Equal(t, w.old[1:], w.survivors())
		require.True(t, w.Instance(w.old[1]).Protected)
	})
}

// keikoproj/upgrade-manager#124
func TestReplacementsThatCannotLaunchEvictNothing(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
		w.FailLaunches(group, 1, "not authorized to perform iam:PassRole")
		_, err := w.Cycle(t.Context(), group, all, mode, batchOf(2), without(cycle.FeatureGiveUp))
		require.ErrorAs(t, err, new(*asg.LaunchError))
		require.ErrorContains(t, err, "iam:PassRole")
		require.ErrorContains(t, err, "1 of the desired size never launched")
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Empty(t, w.Calls(evict))
		w.requireNoMarks()
		require.Equal(t, w.old, w.survivors())
		require.Equal(t, 3, w.Group(group).Desired)
	})
}

func TestReplacementThatNeverJoinsIsGivenBack(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, mode option) {
		_, err := w.Cycle(t.Context(), group, all, mode, once(belay.StepWait, func() { w.cluster.KeepOut(w.Group(group).Instances[1]) }),
			func(o *cycle.CycleOptions) { o.ReadyTimeout = 2 * time.Minute })
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.ErrorContains(t, err, "has no Node")
		w.requireTidy()
	})
}

func TestReplacementThatMayBeAnUnidentifiedNodeIsKept(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, brief, once(belay.StepWait, func() {
			w.cluster.KeepOut(w.Group(group).Instances[1])
			w.cluster.AddNode("anonymous")
		}))
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Empty(t, w.Calls(terminate))
	})
}

func TestReplacementThatCannotBeDrainedIsKeptInService(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.cluster.AddWorkload(cluster.Workload{Name: "db", Node: w.name(0), Replicas: 2})
		_, err := w.Cycle(t.Context(), group, all, brief, func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(context.Context, cycle.Node) (bool, error) {
				time.Sleep(time.Minute) // the pods are now Ready on the replacement
				w.cluster.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "2"})
				return false, context.Canceled
			}
		})
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Equal(t, belay.LeftKept, belay.Leftovers(err)[0].State)
		w.requireNoMarks()
		require.Equal(t, 2, w.Group(group).Desired)
	})
}

// LeanerCloud/AutoSpotting#407
func TestFullGroupIsRefusedUnlessMaxMayBeRaised(t *testing.T) {
	inBothModes(t, belaytest.Group{Min: 4, Desired: 4, Max: 4, Zones: oneZone}, func(t *testing.T, w *world, mode option) {
		_, err := w.Cycle(t.Context(), group, all, mode)
		require.ErrorContains(t, err, "workers is full")
		w.requireUnchanged()

		w.block(1)
		_, err = w.Cycle(t.Context(), group, all, mode, raising, brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.Empty(t, belay.Leftovers(err))
		w.requireTidy()
		require.Equal(t, w.old[1:], w.survivors())
	})
}

func TestMaxIsPutBackOnlyIfItIsOursAndDesiredFits(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, raising, once(drain.StepCordon, func() {
			w.UpdateGroup(group, func(g *belaytest.Group) { g.Max = 9 })
		}))
		require.NoError(t, err)
		require.Equal(t, 9, w.Group(group).Max)
	})
	inWorld(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, raising, once(cycle.StepRemoved, func() { w.ScaleOut(group) }))
		require.Equal(t, []belay.Kind{belay.KindMaxSize}, leftKinds(err))
		w.requireNoMarks()
		require.Equal(t, 2, w.Group(group).Desired)
	})
}

func TestCancellationUndoes(t *testing.T) {
	for _, step := range []belay.Step{cycle.StepBatch, belay.StepWait, drain.StepCordon} {
		inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
			ctx, cancel := context.WithCancel(t.Context())
			_, err := w.Cycle(ctx, group, all, mode, batchOf(2), once(step, cancel))
			require.ErrorIs(t, err, context.Canceled)
			require.Empty(t, belay.Leftovers(err))
			w.requireTidy()
			require.Equal(t, w.old, w.survivors())
		})
	}
}

func TestUndoLeavesAnAdministratorsCordon(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		w.outside(func() { w.cluster.EditNode(w.name(0), func(n *corev1.Node) { n.Spec.Unschedulable = true }) })
		_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
			o.Drain = func(_ cycle.Node, d *drain.DrainOptions) { d.Timeout = 30 * time.Second }
		})
		require.ErrorContains(t, err, "timed out after 30s")
		require.True(t, w.cluster.Node(w.name(0)).Spec.Unschedulable)
		require.Empty(t, w.cluster.Node(w.name(0)).Annotations)
	})
}

func TestUndoGoesOnPastAFailedStep(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, detaching, brief, once(drain.StepEvict, func() { w.Inject(belaytest.Deny("kube:*")) }))
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Subset(t, leftKinds(err), []belay.Kind{belay.KindCordon, belay.KindCapacity, belay.KindGuard, belay.KindLease})
		require.Equal(t, w.old, w.survivors(), "the instance is attached with no help from the cluster")
	})
}

func TestRaiseThatGotNoAnswerIsNamedAndNotTakenBack(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		w.Inject(belaytest.LoseReply(resize))
		_, err := w.Cycle(t.Context(), group, all, brief)
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
		require.Len(t, w.Calls(resize), 1)
		require.Equal(t, 2, w.Group(group).Desired)
	})
}

func TestStaleReadDoesNotHideADetachFromUndo(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		time.Sleep(time.Minute)
		ctx, cancel := context.WithCancel(t.Context())
		w.Inject(belaytest.After(detach, cancel), belaytest.LoseReply(detach))
		_, err := w.Cycle(ctx, group, all, detaching)
		require.Empty(t, belay.Leftovers(err))
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	}, func(o *belaytest.Options) { o.ReadLag = 50 * time.Second })
}

func TestShortUndoStillGivesBackAReplacementThatNeverJoined(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, once(belay.StepWait, func() { w.cluster.KeepOut(w.Group(group).Instances[1]) }),
			func(o *cycle.CycleOptions) { o.UndoTimeout = 3 * time.Minute })
		require.Empty(t, belay.Leftovers(err))
		w.requireTidy()
	})
}

func TestCapacityThatAnOutageKeptCanBeRecovered(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := w.Cycle(ctx, group, all, once(belay.StepWait, func() {
			time.AfterFunc(6*time.Minute, w.Inject(belaytest.Fail("autoscaling:DescribeAutoScalingGroups")))
			cancel()
		}))
		left := belay.Leftovers(err)[0]
		require.Equal(t, belay.LeftFailed, left.State)
		require.ErrorContains(t, left.Reason, "DescribeAutoScalingGroups")
		time.Sleep(time.Minute)
		_, err = w.Recover(t.Context(), group)
		require.NoError(t, err)
		w.requireTidy()
	})
}
