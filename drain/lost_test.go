package drain_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestLostReplyToTheCordonIsRecognised(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.cloud.Inject(belaytest.LoseReply(patches)) // and to the undo
		_, err := w.drain(brief)
		require.ErrorIs(t, err, belay.ErrTimeout)
		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, err).Undone)
		assert.Equal(t, 2, w.calls(patches))
		w.assertPristine("a")
	})
}

func TestCordonThatArrivesAfterTheUndoDoesNotApply(t *testing.T) {
	each(t, map[string]bool{"on a free node": false, "on our held cordon": true}, func(t *testing.T, w *world, held bool) {
		if held {
			_, err := w.process().Cordon(t.Context(), "a")
			require.NoError(t, err)
		}
		before := w.Node("a")
		ctx, cancel := context.WithCancel(t.Context())
		w.cloud.Inject(belaytest.ApplyLate(patches, time.Minute).Once(), belaytest.Before(patches, func() { w.after(100*time.Millisecond, cancel) }).Once())

		_, err := w.drainUnder(ctx, brief)

		require.ErrorIs(t, err, context.Canceled)
		assertUnchanged(t, err)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, before.Spec, w.Node("a").Spec)
		assert.Equal(t, before.Annotations[markKey], w.Node("a").Annotations[markKey])
	})
}

func TestCordonThatArrivesDuringTheUndoIsLifted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		// The node carries the mark of a cordon that an admin has lifted.
		w.cordon(options{Key: "old"})
		w.EditNode("a", uncordonByHand)
		ctx, cancel := context.WithCancel(t.Context())
		w.cloud.Inject(
			belaytest.ApplyLate(patches, 3*time.Second).Once(),
			belaytest.Before(patches, func() { w.after(100*time.Millisecond, cancel) }).Once(),
			belaytest.Delay(patches, 5*time.Second).Skip(1).Once())

		_, err := w.drainUnder(ctx, brief)

		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, err).Undone)
		w.assertPristine("a")
	})
}

func TestCordonThatCannotBeSettledIsNamedAsUnknown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cloud.Inject(belaytest.Fail(patches))
		_, err := w.drain(brief)
		assert.ErrorContains(t, err, "last error: patch nodes")
		require.Len(t, belay.Leftovers(err), 1)
		assert.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
	})
}

func TestLostReplyToAnEvictionCountsOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web", Replicas: 3})
		w.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
		w.cloud.Inject(belaytest.LoseReply(evictions))
		report := w.mustDrain(options{})
		for _, p := range report.Pods {
			assert.Equal(t, drain.OutcomeEvicted, p.Outcome)
		}
		assert.Equal(t, 3, w.calls(evictions))
	})
}

func TestEvictionInFlightAtACancellationIsListedAsUnknown(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		ctx, cancel := context.WithCancel(t.Context())
		w.cloud.Inject(belaytest.Before(evictions, cancel))
		report, err := w.drainUnder(ctx, options{})
		assert.Equal(t, []belay.Resource{cordonOfA}, failure(t, err).Undone)
		assert.Equal(t, drain.OutcomeUnknown, podIn(t, report, "web-0").Outcome)
	})
}
