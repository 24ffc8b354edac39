package cycle_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

func TestOnePassingFaultAtAnyActionCostsOnlyARetry(t *testing.T) {
	faults := map[string]func(string) belaytest.Fault{"no answer": belaytest.Hang, "expired": belaytest.Expire, "busy": belaytest.Busy}
	spec := belaytest.Group{Desired: 1, Max: 1}
	for name, mode := range map[string]option{"surge": nil, "detach": detaching} {
		actions := map[string]bool{}
		inWorld(t, spec, func(t *testing.T, w *world) {
			_, err := w.Cycle(t.Context(), group, all, mode, raising)
			require.NoError(t, err)
			for _, call := range w.Calls("*") {
				actions[call.Action] = true
			}
		})
		for action := range actions {
			for effect, fault := range faults {
				inWorld(t, spec, func(t *testing.T, w *world) {
					w.Inject(fault(action).Once())
					began := time.Now()
					_, err := w.Cycle(t.Context(), group, all, mode, raising)
					require.NoError(t, err, "%s, %s: %s", name, action, effect)
					require.Less(t, time.Since(began), 10*time.Minute, "%s, %s: %s", name, action, effect)
					w.requireTidy()
				})
			}
		}
	}
}

func TestUndoOfACycleWhoseGroupIsDeletedSucceeds(t *testing.T) {
	for name, limit := range map[string]time.Duration{"between batches": 0, "in a batch": 10 * time.Second} {
		inWorld(t, belaytest.Group{Desired: 2, Max: 2}, func(t *testing.T, w *world) {
			stop := make(chan struct{})
			_, err := w.Cycle(t.Context(), group, all, keeping, raising, once(cycle.StepBatch, func() { close(stop) }),
				func(o *cycle.CycleOptions) { o.Stop, o.BatchTimeout = stop, limit })
			require.Contains(t, leftKinds(err), belay.KindGroup, name)
			w.outside(func() { w.DeleteGroup(group) })
			time.Sleep(10 * time.Minute)
			w.floor = 0

			report, err := w.Undo(t.Context(), group)
			require.NoError(t, err, name)
			require.Zero(t, report.Mark, name)
		})
	}
}

func TestLeaseRenewedByASlowClockIsNotTaken(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.crash(belaytest.Crash(evict))
		lease := w.lease(t)
		lease.Spec.RenewTime = &metav1.MicroTime{Time: time.Now().Add(-130 * time.Second)}
		_, err := w.cluster.Admin().CoordinationV1().Leases(lease.Namespace).Update(t.Context(), lease, metav1.UpdateOptions{})
		require.NoError(t, err)
		_, err = w.Recover(t.Context(), group)
		require.ErrorContains(t, err, "live, not abandoned")
	})
}

func TestAbortReportsWhatTheBlockingUndoDoes(t *testing.T) {
	for name, mode := range map[string]option{"surge": nil, "detach": detaching} {
		var undone [2][]belay.Resource
		for i, stepwise := range []bool{false, true} {
			inWorld(t, belaytest.Group{Desired: 1, Max: 1}, func(t *testing.T, w *world) {
				ctx, cancel := context.WithCancel(t.Context())
				_, _ = w.Cycle(ctx, group, all, mode, keyed, raising, once(drain.StepCordon, cancel))
				var report cycle.Report
				var err error
				if stepwise {
					report, err = w.drive((*cycle.Manager).AbortCycle)
				} else {
					report, err = w.Undo(t.Context(), group, keyed)
				}
				require.NoError(t, err)
				require.Contains(t, report.Undone, belay.Resource{Kind: belay.KindCordon, ID: w.name(0)})
				undone[i] = report.Undone
			})
		}
		require.Equal(t, undone[0], undone[1], name)
	}
}

func TestStepLogsLeftoversOnlyForAnErrorThatIsFinal(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		var log bytes.Buffer
		m := newManager(w.process, w.cluster, func(o *cycle.Options) { o.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
		_, err := m.StartCycle(t.Context(), group, all, keyed)
		require.NoError(t, err)

		mend := w.Inject(belaytest.Fail("autoscaling:*"))
		_, err = m.CheckCycle(t.Context(), group, keyed)
		require.True(t, belay.Retryable(err))
		require.NotContains(t, log.String(), "left behind")

		mend()
		w.Inject(belaytest.Deny("autoscaling:*"))
		_, err = m.CheckCycle(t.Context(), group, keyed)
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Contains(t, log.String(), "left behind")
	})
}
