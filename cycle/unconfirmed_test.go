package cycle_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
)

func keeping(o *cycle.CycleOptions) { o.KeepOnFailure = true }

func TestAttachWithLaunchesSuspendedIsDoneOrNamed(t *testing.T) {
	for _, lenient := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			suspend := func(processes ...string) { w.UpdateGroup(group, func(g *belaytest.Group) { g.Suspended = processes }) }
			w.block(0)
			w.Inject(belaytest.Before(attach, func() { suspend("Launch") }).Once())
			_, err := w.Cycle(t.Context(), group, all, detaching, brief)
			require.ErrorIs(t, err, belay.ErrTimeout)
			if !lenient {
				require.Contains(t, leftKinds(err), belay.KindInstance)
				require.Equal(t, group, w.Instance(w.old[0]).Tags[cycle.GroupTag])
			}

			suspend()
			_, err = w.Recover(t.Context(), group)
			require.NoError(t, err)
			require.Equal(t, w.old, w.survivors())
			w.requireNoMarks()
		}, func(o *belaytest.Options) { o.LenientAttach = lenient })
	}
}

func TestUndoWhileStillDetachingPutsTheNodeBack(t *testing.T) {
	for _, lenient := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			_, err := w.Cycle(t.Context(), group, all, detaching, func(o *cycle.CycleOptions) { o.BatchTimeout = time.Minute })
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.Empty(t, belay.Leftovers(err))
			w.requireTidy()
			require.Equal(t, w.old, w.survivors())
		}, func(o *belaytest.Options) { o.LenientAttach, o.DetachTime = lenient, 2*time.Minute })
	}
}

func TestForgottenInstanceKeepsNoOtherOutOfItsGroup(t *testing.T) {
	for _, strict := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
			_, err := w.Cycle(t.Context(), group, all, detaching, batchOf(2), keeping, func(o *cycle.CycleOptions) { o.BatchTimeout = time.Minute })
			require.ErrorIs(t, err, belay.ErrTimeout)
			w.outside(func() { w.Kill(w.old[0]) })
			time.Sleep(2 * time.Hour) // EC2 lists it no more

			_, err = w.Undo(t.Context(), group)
			require.NoError(t, err)
			require.Equal(t, w.old[1:], w.survivors())
		}, func(o *belaytest.Options) { o.StrictIDFilter = strict })
	}
}

func TestPartlyTerminatedBatchLowersTheSizeOnceForEach(t *testing.T) {
	for _, other := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
			w.Inject(belaytest.LoseReply(terminate).Once())
			_, err := w.Cycle(t.Context(), group, all, batchOf(3))
			require.NoError(t, err)
			w.requireTidy()
			require.Empty(t, w.survivors())
		}, func(o *belaytest.Options) {
			o.BatchLimit, o.FailMidBatch, o.DecrementOnce, o.ReadLag = 2, other, other, 10*time.Second
		})
	}
}
