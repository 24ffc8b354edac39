package cycle_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

func dryDrainIf(test func(cycle.Node) bool) option {
	return func(o *cycle.CycleOptions) {
		o.Drain = func(n cycle.Node, d *drain.DrainOptions) { d.DryRun = test(n) }
	}
}

func TestDryRunOfADrainAloneIsRefusedBeforeAnyChange(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		last := dryDrainIf(func(n cycle.Node) bool { return n == cycle.Node{InstanceID: w.old[1], Name: w.name(1)} })
		_, err := w.Cycle(t.Context(), group, all, last)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "DryRun for "+w.name(1))
		_, err = w.Cycle(t.Context(), group, all, last, func(o *cycle.CycleOptions) { o.DryRun = true })
		require.NoError(t, err)
		_, err = w.Remove(t.Context(), w.name(0), func(o *cycle.RemoveOptions) { o.Drain = func(d *drain.DrainOptions) { d.DryRun = true } })
		require.ErrorIs(t, err, belay.ErrInvalid)
		w.requireUnchanged()

		_, err = w.StartCycle(t.Context(), group, all, keyed)
		require.NoError(t, err)
		_, err = w.Resume(t.Context(), group, keyed, last)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.NotErrorAs(t, err, new(*belay.Error))
	})
}

func TestDryRunOfADrainThatIsAskedForLateEvictsNothing(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		late := dryDrainIf(func(n cycle.Node) bool { return n.InstanceID == w.old[0] && w.Group(group).Desired > 1 })
		_, err := w.Cycle(t.Context(), group, all, late)
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.Len(t, w.cluster.PodsOn(w.name(0)), 1)
		w.requireTidy()
	})
}

func TestDefaultExpiryFitsALongPollInterval(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		slow := newManager(w.process, w.cluster, func(o *cycle.Options) { o.PollInterval = 2 * time.Minute })
		_, err := slow.Cycle(t.Context(), group, all)
		require.NoError(t, err)
		w.requireTidy()
	})
}
