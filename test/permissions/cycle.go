package permissions

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
)

// cycleGrants are what every cycle takes.
func cycleGrants() []string {
	return []string{
		"cycle.ReadGroups", "cycle.ReadMembers", "cycle.ReadActivities", "cycle.ReadInstances", "cycle.ReadRefreshes",
		"cycle.MarkGroups", "cycle.Resize", "cycle.Terminate", "belay-cycle", "belay-cycle-lease", "belay-cycle-events",
	}
}

func detachGrants() []string {
	return []string{"cycle.Detach", "cycle.MarkInstances", "cycle.TerminateDetached"}
}

func cycleUses() []Use {
	type paths = []func(*World)
	detach := func(o *cycle.CycleOptions) { o.Detach = true }
	raise := func(o *cycle.CycleOptions) { o.RaiseMax = true }
	return []Use{
		{
			Name: "cycle/surge", Needs: cycleGrants(), Run: cycled(belaytest.Group{}, cycle.Selector{All: true}),
			Slow: paths{undone(nil), recovered(nil), cannotLaunch, cycleLosesTheRace},
		},
		{
			Name: "cycle/detach", Needs: detachGrants(), Beside: cycleGrants(), Run: cycled(belaytest.Group{}, cycle.Selector{All: true}, detach),
			Slow: paths{undone(detach), recovered(detach)},
		},
		{
			Name: "cycle/raise max", Needs: []string{"cycle.RaiseMax"}, Beside: cycleGrants(),
			Run: cycled(belaytest.Group{Max: 1}, cycle.Selector{All: true}, raise),
		},
		{
			Name: "cycle/raise max with a template", Needs: []string{"cycle.UseTemplate", "cycle.TagAtLaunch", "cycle.PassNodeRole"},
			Beside: append(cycleGrants(), "cycle.RaiseMax"),
			Slow:   paths{cycled(belaytest.Group{Max: 1, Template: belaytest.Template{Name: "node", Version: "$Latest"}}, cycle.Selector{All: true}, raise)},
		},
		{
			Name: "cycle/outdated", Needs: []string{"cycle.ReadTemplates"}, Beside: cycleGrants(),
			Run: cycled(belaytest.Group{Template: belaytest.Template{Name: "node", Version: "$Latest"}}, cycle.Selector{Outdated: true}),
		},
		{
			Name: "cycle/warm pool", Needs: []string{"cycle.ReadWarmPool"}, Beside: append(cycleGrants(), "cycle.ReadTemplates"),
			Slow: paths{cycled(belaytest.Group{WarmPool: 1, Zones: []string{"us-east-1a"}, Template: belaytest.Template{Name: "node", Version: "$Latest"}}, cycle.Selector{All: true})},
		},
		{Name: "cycle/remove", Needs: []string{"cycle.ReadGroups", "cycle.ReadMembers", "cycle.Terminate", "belay-cycle-remove"}, Run: removeNode},
	}
}

func (w *World) cycler() *cycle.Manager {
	return cycle.New(w.autoScaling(), w.ec2(), w.Client, func(o *cycle.Options) { o.PollInterval = 2 * Moment })
}

// patientCycler polls at the default pace, for paths that take minutes.
func (w *World) patientCycler() *cycle.Manager { return cycle.New(w.autoScaling(), w.ec2(), w.Client) }

// cycled replaces the one node of a group.
func cycled(spec belaytest.Group, nodes cycle.Selector, opts ...func(*cycle.CycleOptions)) func(*World) {
	spec.Desired = 1
	return func(w *World) {
		id := w.group(spec)[0]
		w.busy(id, "a")
		if nodes.Outdated {
			w.Cloud.AddTemplateVersion(spec.Template.Name, false)
		}
		report, err := w.cycler().Cycle(w.T.Context(), "web", nodes, opts...)
		require.NoError(w.T, err)
		require.Len(w.T, report.Replaced, 1)
	}
}

// undone fails a cycle at its drain, in a group whose node has protection to get back.
func undone(mode func(*cycle.CycleOptions)) func(*World) {
	return func(w *World) {
		id := w.group(belaytest.Group{Desired: 1, Protect: true})[0]
		w.Cloud.UpdateGroup("web", func(g *belaytest.Group) { g.Protect = false })
		w.stuck(id)
		_, err := w.patientCycler().Cycle(w.T.Context(), "web", cycle.Selector{All: true}, mode, func(o *cycle.CycleOptions) { o.BatchTimeout = 2 * time.Minute })
		require.ErrorIs(w.T, err, belay.ErrTimeout)
		require.Empty(w.T, belay.Leftovers(err))
		w.requirePutBack(id)
		require.True(w.T, w.Cloud.Instance(id).Protected)
	}
}

// abandonCycle takes a cycle in steps as far as its cordon, and lets its marks lapse.
func (w *World) abandonCycle(mode func(*cycle.CycleOptions)) (id string) {
	id = w.group(belaytest.Group{Desired: 1})[0]
	w.stuck(id)
	ctx, m, keyed := w.T.Context(), w.patientCycler(), func(o *cycle.CycleOptions) { o.Key = "rollout" }
	w.ok(m.StartCycle(ctx, "web", cycle.Selector{All: true}, mode, keyed))
	w.await("the cordon", func() bool {
		w.ok(m.CheckCycle(ctx, "web", keyed))
		return w.cordoned(id)
	})
	time.Sleep(time.Hour)
	return id
}

// recovered undoes a dead cycle, and then looks for marks that have no record.
func recovered(mode func(*cycle.CycleOptions)) func(*World) {
	return func(w *World) {
		id := w.abandonCycle(mode)
		w.ok(w.patientCycler().Recover(w.T.Context(), "web"))
		w.requirePutBack(id)
		require.NoError(w.T, w.deleteLeases())
		w.ok(w.patientCycler().Recover(w.T.Context(), "web"))
	}
}

func (w *World) deleteLeases() error {
	leases := w.Admin.CoordinationV1().Leases(metav1.NamespaceSystem)
	list, err := leases.List(w.T.Context(), metav1.ListOptions{})
	for _, lease := range list.Items {
		err = errors.Join(err, leases.Delete(w.T.Context(), lease.Name, metav1.DeleteOptions{}))
	}
	return err
}

func (w *World) requirePutBack(id string) {
	require.Equal(w.T, "web", w.Cloud.Instance(id).Group)
	require.Equal(w.T, 1, w.Cloud.Group("web").Desired)
	require.False(w.T, w.cordoned(id))
}

func cannotLaunch(w *World) {
	w.group(belaytest.Group{Desired: 1})
	w.Cloud.FailLaunches("web", 0, "none left")
	_, err := w.patientCycler().Cycle(w.T.Context(), "web", cycle.Selector{All: true})
	require.ErrorContains(w.T, err, "none left")
}

// cycleLosesTheRace has an old instance leave just before it would be terminated.
func cycleLosesTheRace(w *World) {
	id := w.group(belaytest.Group{Desired: 1})[0]
	w.ok(w.patientCycler().Cycle(w.T.Context(), "web", cycle.Selector{All: true}, func(o *cycle.CycleOptions) {
		o.BeforeTerminate = func(context.Context, cycle.Node) (bool, error) {
			w.scaleIn(id)
			return true, nil
		}
	}))
}

func removeNode(w *World) {
	ids := w.group(belaytest.Group{Desired: 2})
	w.ok(w.cycler().Remove(w.T.Context(), w.busy(ids[0], "a"), func(o *cycle.RemoveOptions) { o.Decrement = true }))
	require.Nil(w.T, w.nodeOf(ids[0]))

	_, err := w.cycler().Remove(w.T.Context(), w.stuck(ids[1]), func(o *cycle.RemoveOptions) { o.Timeout = 2 * time.Second })
	require.ErrorIs(w.T, err, belay.ErrTimeout)
	require.False(w.T, w.cordoned(ids[1]))
}
