package cycle_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

func TestEmptyChoiceChangesNothing(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2, Max: 2}, func(t *testing.T, w *world) {
		for _, s := range []cycle.Selector{{}, {Nodes: []string{}, Labels: " "}, {Labels: "tier=none"}} {
			report, err := w.Cycle(t.Context(), group, s)
			require.NoError(t, err)
			require.True(t, report.Done)
			report, err = w.StartCycle(t.Context(), group, s, keyed)
			require.NoError(t, err)
			require.True(t, report.Done)
		}
		w.requireUnchanged()
	})
}

func TestDryRunGivesThePlan(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 6, Max: 7}, func(t *testing.T, w *world) {
		w.block(4)
		w.cluster.DeleteNode(w.name(5))
		plan, err := w.Cycle(t.Context(), group, all, raising, func(o *cycle.CycleOptions) { o.DryRun, o.BatchShare = true, 0.25 })
		require.NoError(t, err)
		require.Len(t, plan.Remaining, 3)
		require.Equal(t, w.old[:2], idsOf(plan.Remaining[0]))
		require.Equal(t, 8, plan.RaisedMax)
		require.Equal(t, w.old[5:], idsOf(plan.Skipped))
		require.Contains(t, plan.Skipped[0].Message, "no Node")
		require.Contains(t, plan.Drains[4].Blockers.String(), "default/db")
		require.Zero(t, plan.Mark)
		w.requireUnchanged()
	})
}

func TestBadInputIsRefusedBeforeAnyChange(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 3, Max: 4}, func(t *testing.T, w *world) {
		theirs := w.AddGroup(belaytest.Group{Name: "theirs", Desired: 1})[0]
		w.AddGroup(belaytest.Group{Name: "frozen", Desired: 1, Suspended: []string{"Launch"}})
		w.cluster.AddWorkload(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged, Node: w.name(1)})
		w.cluster.DeleteNode(w.name(2))
		named := func(names ...string) cycle.Selector { return cycle.Selector{Nodes: names} }
		for _, c := range []struct {
			group    string
			selector cycle.Selector
			option   option
			class    error
			text     string
		}{
			{" ", all, nil, belay.ErrInvalid, "group name"},
			{"missing", all, nil, belay.ErrNotFound, "missing"},
			{"frozen", all, nil, belay.ErrConflict, "Launch process is suspended"},
			{group, all, batchOf(-1), belay.ErrInvalid, "BatchSize: -1"},
			{group, all, func(o *cycle.CycleOptions) { o.BatchShare = math.NaN() }, belay.ErrInvalid, "BatchShare"},
			{group, all, func(o *cycle.CycleOptions) { o.BatchShare, o.BatchSize = 0.5, 1 }, belay.ErrInvalid, "BatchSize is set too"},
			{group, all, func(o *cycle.CycleOptions) {
				o.Drain = func(_ cycle.Node, d *drain.DrainOptions) { d.PodSelector = "((" }
			}, belay.ErrInvalid, "PodSelector"},
			{group, all, func(o *cycle.CycleOptions) { o.ExpireAfter = time.Second }, belay.ErrInvalid, "three times the PollInterval"},
			{group, all, batchOf(2), belay.ErrInvalid, "workers is full"},
			{group, cycle.Selector{Labels: "a b"}, nil, belay.ErrInvalid, "Labels"},
			{group, cycle.Selector{Outdated: true}, nil, belay.ErrInvalid, "no launch template"},
			{group, named(w.old[0], theirs), nil, belay.ErrInvalid, theirs + " is not in group workers"},
			{group, named("nope"), nil, belay.ErrNotFound, "nope"},
			{group, named(""), nil, belay.ErrNotFound, `""`},
			{group, named(w.old[1]), nil, drain.ErrRefused, "default/bare-0"},
			{group, named(w.old[2]), nil, belay.ErrConflict, "no Node"},
		} {
			_, err := w.Cycle(t.Context(), c.group, c.selector, c.option)
			require.ErrorIs(t, err, c.class, c.text)
			require.ErrorContains(t, err, c.text)
			require.NotErrorAs(t, err, new(*belay.Error))
		}
		_, err := w.StartCycle(t.Context(), group, all)
		require.ErrorContains(t, err, "invalid Key")
		_, err = cycle.New(nil, nil, nil).Cycle(t.Context(), group, all)
		require.ErrorIs(t, err, belay.ErrInvalid)
		w.requireUnchanged()
	})
}
