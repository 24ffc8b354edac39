package inventory_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

func TestTwoJanitorsRepairNothingTwice(t *testing.T) {
	// The last starts just as the first has ended, and reads a world from before its repairs.
	for _, apart := range []time.Duration{0, time.Second, 70 * time.Second, 125 * time.Second} {
		inCase(t, apart.String(), func(t *testing.T, w *world) {
			w.leaky("workers", owned("prod"))
			w.Configure(func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
			began := time.Now()

			var janitors sync.WaitGroup
			var reports [2]*inventory.Report
			var errs [2]error
			for i := range reports {
				m := w.manager()
				janitors.Go(func() { reports[i], errs[i] = m.Repair(t.Context(), everything) })
				time.Sleep(apart)
			}
			janitors.Wait()

			require.Equal(t, []string{"kube:patch nodes", terminate, "kube:delete nodes"}, w.writes(began))
			require.Equal(t, 3, outcomes(reports[0])[inventory.OutcomeRepaired]+outcomes(reports[1])[inventory.OutcomeRepaired])
			if apart > 0 {
				require.NoError(t, errs[0], "the holder is not interrupted")
			}
			for _, err := range errs {
				if err != nil {
					require.ErrorIs(t, err, belay.ErrConflict)
					require.True(t, belay.Retryable(err))
				}
			}
		})
	}
}

func TestTwoJanitorsShareOneCap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(10)[:5]...)
		var janitors sync.WaitGroup
		for range 2 {
			m := w.manager()
			janitors.Go(func() {
				_, _ = m.Repair(t.Context(), everything, func(o *inventory.RepairOptions) { o.MaxRepairs, o.Spacing = 1, 10*time.Minute })
			})
			time.Sleep(5 * time.Minute) // longer than a Lease that is not renewed
		}
		janitors.Wait()
		require.Len(t, w.Calls(terminate), 1)
	})
}

func TestJanitorThatCannotRenewItsLeaseStops(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		w.Inject(belaytest.Fail("kube:update leases"))
		_, err := w.manager().Repair(t.Context(), everything)
		require.ErrorContains(t, err, "renewing the lease")
		require.Empty(t, w.writes(time.Time{}))
	})
}

func TestNoLeaseMeansNoRepair(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		w.Inject(belaytest.Deny("kube:create leases"))
		_, err := w.manager().Repair(t.Context(), everything)
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Empty(t, w.writes(time.Time{}))
	})
}

func TestDeadJanitorsLeaseLapses(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		w.deleteNodes(id)
		w.Inject(belaytest.CrashAfter("kube:create leases").Once())
		_, err := w.manager().Repair(t.Context(), everything)
		require.Error(t, err)

		time.Sleep(2 * time.Minute)
		w.repair()
		require.False(t, w.running(id))
	})
}
