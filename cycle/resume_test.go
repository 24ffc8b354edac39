package cycle_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

// crash runs a cycle until its process dies of the fault, and then starts another process.
func (w *world) crash(fault belaytest.Fault, opts ...option) {
	remove := w.Inject(fault.From(w.process))
	ctx, cancel := context.WithCancel(context.Background())
	done, crashed := make(chan struct{}), w.process.Crashed()
	go func() {
		defer close(done)
		_, _ = w.Cycle(ctx, group, all, append(opts, func(o *cycle.CycleOptions) { o.UndoTimeout = time.Second })...)
	}()
	<-crashed
	cancel()
	<-done
	remove()
	w.restart()
}

// atlassian-labs/cyclops#139, kubernetes/kops#9835
func TestCrashAfterDetachIsFinishedOrUndoneByAnotherProcess(t *testing.T) {
	for _, finish := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 2, Max: 2}, func(t *testing.T, w *world) {
			w.crash(belaytest.CrashAfter(detach), detaching, raising)
			require.Equal(t, group, w.Instance(w.old[0]).Tags[cycle.GroupTag])
			_, err := w.Recover(t.Context(), group)
			require.ErrorIs(t, err, belay.ErrConflict)
			_, err = w.Resume(t.Context(), group)
			require.ErrorIs(t, err, belay.ErrConflict)

			time.Sleep(5 * time.Minute)
			status, err := w.Inspect(t.Context(), group)
			require.NoError(t, err)
			require.Equal(t, belay.MarkAbandoned, status.Mark.State)
			_, err = w.Cycle(t.Context(), group, all)
			require.ErrorContains(t, err, "resume it or undo it")

			call, survivors := w.Recover, w.old
			if finish {
				call, survivors = w.Resume, []string{}
			}
			_, err = call(t.Context(), group)
			require.NoError(t, err)
			w.requireTidy()
			require.Equal(t, survivors, w.survivors())
		})
	}
}

func TestKeyResumesAtOnceAfterACrashAtAnyChange(t *testing.T) {
	for _, action := range []string{resize, terminate, "kube:delete nodes", "autoscaling:UpdateAutoScalingGroup", "autoscaling:DeleteTags"} {
		for _, fault := range []belaytest.Fault{belaytest.Crash(action), belaytest.CrashAfter(action)} {
			inWorld(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world) {
				w.crash(fault, keyed, raising)
				report, err := w.Cycle(t.Context(), group, all, keyed, raising)
				require.NoError(t, err, action)
				require.Equal(t, w.old, idsOf(report.Replaced), action)
				w.requireTidy()
			})
		}
	}
}

func TestStopFinishesTheBatchAndHoldsTheRest(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2, Max: 2}, func(t *testing.T, w *world) {
		stop := make(chan struct{})
		report, err := w.Cycle(t.Context(), group, all, raising, once(cycle.StepBatch, func() { close(stop) }),
			func(o *cycle.CycleOptions) { o.Stop = stop })
		require.ErrorIs(t, err, cycle.ErrStopped)
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, w.old[:1], idsOf(report.Replaced))
		require.Equal(t, 2, w.Group(group).Max)

		time.Sleep(24 * time.Hour)
		require.Equal(t, belay.MarkHeld, groupMark(w).State)
		w.restart()
		_, err = w.Recover(t.Context(), group)
		require.ErrorContains(t, err, "held, not abandoned")
		report, err = w.Resume(t.Context(), group)
		require.NoError(t, err)
		require.Equal(t, w.old, idsOf(report.Replaced))
		w.requireTidy()
		_, err = w.Resume(t.Context(), group)
		require.ErrorIs(t, err, belay.ErrNotFound)
	})
}

func TestKeepOnFailureHoldsTheBatchUntilUndo(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		_, err := w.Cycle(t.Context(), group, all, detaching, brief, func(o *cycle.CycleOptions) { o.KeepOnFailure = true })
		require.Subset(t, leftKinds(err), []belay.Kind{belay.KindGroup, belay.KindInstance, belay.KindNode})

		time.Sleep(24 * time.Hour)
		node := w.cluster.Node(w.name(0))
		for _, m := range []belay.Mark{groupMark(w).Mark, instanceMark(t, w, w.old[0]).Mark, cycle.ReadNodeMark(node).Mark, drain.ReadMark(node).Mark} {
			require.Equal(t, belay.MarkHeld, m.State)
		}
		_, err = w.Undo(t.Context(), group)
		require.NoError(t, err)
		w.requireTidy()
	})
}

func TestCancelledCycleWithAKeyIsKeptAndDoneOnlyOnce(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := w.Cycle(ctx, group, all, keyed, once(drain.StepEvict, cancel))
		require.ErrorIs(t, err, context.Canceled)
		require.Contains(t, leftKinds(err), belay.KindCapacity)
		require.True(t, w.cluster.Node(w.name(0)).Spec.Unschedulable)

		_, err = w.Cycle(t.Context(), group, all, keyed, batchOf(2))
		require.ErrorContains(t, err, "invalid Key")
		for range 2 {
			w.restart()
			report, err := w.Cycle(t.Context(), group, all, keyed)
			require.NoError(t, err)
			require.Equal(t, w.old, idsOf(report.Replaced))
		}
		require.Len(t, w.Calls(resize), 2)
		w.requireTidy()
	})
}

func TestStalledOwnerChangesNothingOnceItsCycleIsRecovered(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, detaching, once(cycle.StepBatch, func() {
			time.Sleep(6 * time.Minute)
			_, err := newManager(w.NewProcess(), w.cluster).Recover(t.Context(), group)
			require.NoError(t, err)
		}))
		require.ErrorIs(t, err, belay.ErrConflict)
		require.Empty(t, w.Calls(detach))
		w.requireTidy()
	})
}

// drive repeats a step, each time in a new process, until it is done or fails for good.
func (w *world) drive(step func(*cycle.Manager, context.Context, string, ...option) (cycle.Report, error), opts ...option) (cycle.Report, error) {
	for {
		if !w.sameProcess {
			w.restart()
		}
		began := time.Now()
		report, err := step(w.Manager, context.Background(), group, append(opts, keyed)...)
		require.Less(w.t, time.Since(began), 5*time.Second, "a step must not wait")
		if report.Done || (err != nil && !belay.Retryable(err)) {
			return report, err
		}
		time.Sleep(max(report.RetryAfter, time.Second))
	}
}

func TestStepsRunACycleFromAnyProcess(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
		for range 2 {
			report, err := w.StartCycle(t.Context(), group, all, keyed, mode)
			require.NoError(t, err)
			require.False(t, report.Done)
		}
		_, err := w.CheckCycle(t.Context(), group, func(o *cycle.CycleOptions) { o.Key = "another" })
		require.ErrorIs(t, err, belay.ErrConflict)

		report, err := w.drive((*cycle.Manager).CheckCycle)
		require.NoError(t, err)
		require.Equal(t, w.old, idsOf(report.Replaced))
		report, err = w.StartCycle(t.Context(), group, all, keyed, mode)
		require.NoError(t, err)
		require.True(t, report.Done)
		w.requireTidy()
	})
}

func TestStepsUndoOnlyWhenAborted(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world, mode option) {
		w.block(0)
		_, err := w.StartCycle(t.Context(), group, all, keyed, mode, raising)
		require.NoError(t, err)
		_, err = w.drive((*cycle.Manager).CheckCycle, brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.True(t, w.cluster.Node(w.name(0)).Spec.Unschedulable)

		allow := w.Inject(belaytest.Deny("kube:patch nodes").On(w.name(0)))
		_, err = w.drive((*cycle.Manager).AbortCycle, brief)
		require.Contains(t, leftKinds(err), belay.KindCordon)
		allow()
		for range 2 {
			_, err = w.drive((*cycle.Manager).AbortCycle, brief)
			require.NoError(t, err)
		}
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	})
}

func TestResumeGivesADrainItsTimeAfresh(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.block(0)
		hasty := func(o *cycle.CycleOptions) {
			o.KeepOnFailure, o.Drain = true, func(_ cycle.Node, d *drain.DrainOptions) { d.Timeout = 2 * time.Minute }
		}
		_, err := w.Cycle(t.Context(), group, all, hasty)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.NoError(t, w.cluster.Admin().PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "db", metav1.DeleteOptions{}))
		_, err = w.Resume(t.Context(), group, hasty)
		require.NoError(t, err)
		w.requireTidy()
	})
}

func TestStepDoesNotWaitOutAnOutageOfPods(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.Inject(belaytest.Fail("kube:list pods"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := w.StartCycle(ctx, group, all, keyed)
		require.True(t, belay.Retryable(err), err)
		require.NoError(t, ctx.Err())
	})
}

// A scan finds a dead cycle by its marks, so nothing would ever clear a record that has none.
func TestRecordThatIsAllADeadCycleLeftHoldsUpNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		crash  belaytest.Fault
		undoes bool
	}{
		"before its mark": {crash: belaytest.Crash("autoscaling:CreateOrUpdateTags")},
		"at its end":      {crash: belaytest.CrashAfter("autoscaling:DeleteTags")},
		"after its undo":  {crash: belaytest.CrashAfter("autoscaling:DeleteTags"), undoes: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
				w.Inject(c.crash.From(w.process))
				_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
					o.Healthy = func(context.Context, *corev1.Node) (bool, error) {
						if c.undoes {
							return false, errors.New("unhealthy")
						}
						return true, nil
					}
				})
				require.Error(t, err)
				w.restart()
				time.Sleep(10 * time.Minute)
				report, err := w.Cycle(t.Context(), group, all)
				require.NoError(t, err)
				require.Len(t, report.Replaced, 2)
				w.requireTidy()
			})
		})
	}
}
