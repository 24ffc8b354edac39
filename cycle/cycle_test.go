package cycle_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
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

func TestCycleReplacesEveryNodeInBatches(t *testing.T) {
	inBothModes(t, belaytest.Group{Min: 5, Desired: 5, Max: 7}, func(t *testing.T, w *world, mode option) {
		var begun [][2]int
		report, err := w.Cycle(t.Context(), " workers ", all, mode, batchOf(2), func(o *cycle.CycleOptions) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == cycle.StepBatch {
					begun = append(begun, [2]int{e.Done, e.Total})
				}
			}
		})
		require.NoError(t, err)
		require.True(t, report.Done)
		require.ElementsMatch(t, w.old, idsOf(report.Replaced))
		require.Equal(t, [][2]int{{0, 5}, {2, 5}, {4, 5}}, begun)
		require.Nil(t, w.cluster.Node(w.name(4)))
		require.Equal(t, mode != nil, len(w.Calls(detach)) > 0)
		w.requireTidy()
		require.Empty(t, w.survivors())
	})
}

func TestCycleBearsStaleReadsAndSlowScaling(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 2, Max: 2}, func(t *testing.T, w *world, mode option) {
		time.Sleep(time.Minute)
		_, err := w.Cycle(t.Context(), group, all, mode, raising)
		require.NoError(t, err)
		w.requireTidy()
		require.Empty(t, w.survivors())
	}, func(o *belaytest.Options) { o.ReadLag, o.ScalingDelay = 40*time.Second, 15*time.Second })
}

func TestCycleCountsInWeights(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 8, Max: 12, Weight: 4, Template: belaytest.Template{Name: "t"}}, func(t *testing.T, w *world, mode option) {
		_, err := w.Cycle(t.Context(), group, all, mode)
		require.NoError(t, err)
		w.requireTidy()
		require.Empty(t, w.survivors())
	})
}

func TestManagedGroupKeepsItsOwnHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		managed := cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "web", Min: 1, Desired: 2, Max: 3})
		before := cloud.Group(managed.Group)
		report, err := newManager(cloud.NewProcess(), cluster.New(cloud)).Cycle(t.Context(), managed.Group, all)
		require.NoError(t, err)
		require.ElementsMatch(t, before.Instances, idsOf(report.Replaced))
		require.NotEmpty(t, cloud.LifecycleActions())
		require.Empty(t, cloud.Calls("autoscaling:CompleteLifecycleAction"))
		require.Equal(t, before.Hooks, cloud.Group(managed.Group).Hooks)
		require.Equal(t, 2, cloud.Group(managed.Group).Desired)
	})
}

func TestGatesHoldTheDrainAndTheTermination(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		healthy, cleared := time.Now().Add(4*time.Minute), time.Now().Add(12*time.Minute)
		_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
			o.Healthy = func(_ context.Context, node *corev1.Node) (bool, error) {
				require.NotEqual(t, w.name(0), node.Name)
				return time.Now().After(healthy), nil
			}
			o.BeforeTerminate = func(_ context.Context, node cycle.Node) (bool, error) {
				require.Empty(t, w.cluster.PodsOn(node.Name))
				// The wait outlasts every mark, unless they are renewed.
				require.Equal(t, belay.MarkLive, groupMark(w).State)
				require.Equal(t, belay.MarkLive, cycle.ReadNodeMark(w.cluster.Node(node.Name)).State)
				return time.Now().After(cleared), nil
			}
		})
		require.NoError(t, err)
		require.True(t, w.Calls(evict)[0].At.After(healthy))
		require.True(t, w.Calls(terminate)[0].At.After(cleared))
	})
}

func TestPodThatArrivesDuringTheGateIsDrainedToo(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		asked := 0
		_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(_ context.Context, node cycle.Node) (bool, error) {
				if asked++; asked == 1 {
					w.cluster.AddWorkload(cluster.Workload{Name: "late", Node: node.Name})
				}
				return true, nil
			}
		})
		require.NoError(t, err)
		require.Equal(t, 2, asked)
	})
}

func TestFailedHealthGateEvictsNothing(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
		broken := errors.New("no route to the database")
		_, err := w.Cycle(t.Context(), group, all, mode, func(o *cycle.CycleOptions) {
			o.Healthy = func(context.Context, *corev1.Node) (bool, error) { return false, broken }
		})
		require.ErrorIs(t, err, broken)
		require.Empty(t, belay.Leftovers(err))
		require.Empty(t, w.Calls(evict))
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	})
}

// atlassian-labs/cyclops#65
func TestNodeDeletedMidCycleIsStillDrainedAndTerminated(t *testing.T) {
	for _, step := range []belay.Step{cycle.StepBatch, drain.StepCordon} {
		inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
			report, err := w.Cycle(t.Context(), group, all, mode, once(step, func() {
				w.outside(func() { w.cluster.DeleteNode(w.name(0)); w.cluster.DeleteNode(w.name(1)) })
			}))
			require.NoError(t, err)
			require.Equal(t, w.old, idsOf(report.Replaced))
			w.requireTidy()
		})
	}
}

// atlassian-labs/cyclops#134, atlassian-labs/cyclops#142
func TestGuardsCoverTheBatchAndOnlyOursAreRemoved(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		var theirs string
		_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(_ context.Context, old cycle.Node) (bool, error) {
				instances := w.Group(group).Instances
				replacement := w.cluster.NodeName(instances[len(instances)-1])
				for _, node := range w.cluster.Nodes() {
					require.Equal(t, node.Name == old.Name || node.Name == replacement || node.Name == theirs, node.Annotations[guardKey] == "true", node.Name)
				}
				return true, nil
			}
		}, once(asg.StepResize, func() {
			theirs = w.cluster.NodeName(w.Group(group).Instances[2])
			time.Sleep(2 * time.Minute)
			w.cluster.EditNode(theirs, func(n *corev1.Node) { n.Annotations[guardKey] = "true" })
		}))
		require.NoError(t, err)
		require.Equal(t, map[string]string{guardKey: "true"}, w.cluster.Node(theirs).Annotations)
		w.cluster.EditNode(theirs, func(n *corev1.Node) { clear(n.Annotations) })
		w.requireTidy()
	})
}

// atlassian-labs/cyclops#134
func TestReplacementThatAnAutoscalerRemovesIsAddedAgain(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, mode option) {
		_, err := w.Cycle(t.Context(), group, all, mode, once(belay.StepWait, func() {
			instances := w.Group(group).Instances
			w.ScaleIn(instances[len(instances)-1])
			w.newlyGoing()
		}))
		require.NoError(t, err)
		w.requireTidy()
		require.Empty(t, w.survivors())
	})
}

func TestOldNodeLostToSpotLeavesNoSurplus(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, mode option) {
		report, err := w.Cycle(t.Context(), group, all, mode, batchOf(2), once(belay.StepWait, func() {
			w.outside(func() { w.Kill(w.old[0]); w.Kill(w.old[2]) })
		}))
		require.NoError(t, err)
		require.Equal(t, w.old[1:2], idsOf(report.Replaced))
		require.Len(t, report.Skipped, 2)
		w.requireTidy()
	})
}

func TestOldNodeLostJustBeforeItsTerminationIsSkipped(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		report, err := w.Cycle(t.Context(), group, all, brief, func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(context.Context, cycle.Node) (bool, error) {
				w.outside(func() { w.Kill(w.old[0]) })
				return true, nil
			}
		})
		require.NoError(t, err)
		require.Equal(t, w.old, idsOf(report.Skipped))
		w.requireTidy()
	})
}

func TestNodeDoomedByATerminationHandlerIsStillReplaced(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, once(drain.StepEvict, func() {
			_, err := drain.New(w.cluster.Admin()).Cordon(t.Context(), w.name(0), func(o *drain.DrainOptions) { o.Doomed = true })
			require.NoError(t, err)
		}))
		require.NoError(t, err)
		w.requireTidy()
	})
}

func TestBatchShrinksWhenAnAutoscalerTakesTheRoom(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 4, Max: 6}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, batchOf(2), once(cycle.StepRemoved, func() { w.ScaleOut(group) }))
		require.NoError(t, err)
		w.requireNoMarks()
		require.Equal(t, 5, w.Group(group).Desired)
		require.Empty(t, w.survivors())
	})
}

func TestOneCyclePerGroup(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		errs := make(chan error, 2)
		for range 2 {
			go func() {
				_, err := newManager(w.NewProcess(), w.cluster).Cycle(t.Context(), group, all)
				errs <- err
			}()
		}
		loser := <-errs
		require.ErrorIs(t, loser, belay.ErrConflict)
		require.NotErrorAs(t, loser, new(*belay.Error))
		time.Sleep(time.Minute)
		_, err := w.Cycle(t.Context(), group, all)
		require.ErrorContains(t, err, "another cycle holds the group")
		_, err = w.Recover(t.Context(), group)
		require.ErrorIs(t, err, belay.ErrConflict)
		_, err = w.Undo(t.Context(), group)
		require.ErrorIs(t, err, belay.ErrConflict)
		_, err = newManager(w.NewProcess(), w.cluster, func(o *cycle.Options) { o.Namespace = "Default" }).Cycle(t.Context(), group, all)
		require.ErrorContains(t, err, "no record in namespace default")

		require.NoError(t, <-errs)
		require.Len(t, w.Calls(resize), 2)
		w.requireTidy()
	})
}

func TestSelectors(t *testing.T) {
	spec := belaytest.Group{Desired: 3, Template: belaytest.Template{Name: "t", Version: "$Default"}}
	inWorld(t, spec, func(t *testing.T, w *world) {
		chosen := func(s cycle.Selector) []string {
			plan, err := w.Cycle(t.Context(), group, s, func(o *cycle.CycleOptions) { o.DryRun, o.BatchShare = true, 1 })
			require.NoError(t, err)
			return idsOf(append(plan.Remaining, nil)[0])
		}
		w.cluster.EditNode(w.name(1), func(n *corev1.Node) { n.Labels["tier"] = "old" })
		named := []string{" " + strings.ToUpper(w.name(0)) + "\r\n", w.Instance(w.old[1]).ProviderID(), w.old[1]}
		require.ElementsMatch(t, w.old[:2], chosen(cycle.Selector{Nodes: named}))
		require.Equal(t, w.old[1:2], chosen(cycle.Selector{Labels: " tier in (old) "}))
		require.Equal(t, w.old[1:2], chosen(cycle.Selector{Nodes: named, Labels: "tier"}))

		w.AddTemplateVersion("t", false)
		require.Empty(t, chosen(cycle.Selector{Outdated: true}))
		w.UpdateGroup(group, func(g *belaytest.Group) { g.Template.Version, g.Desired = "$Latest", 4 })
		time.Sleep(2 * time.Minute)
		require.ElementsMatch(t, w.old, chosen(cycle.Selector{Outdated: true}))
		w.requireUnchanged()
	})
}
