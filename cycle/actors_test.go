package cycle_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

// cordon is another operation's.
func (w *world) cordon(node string, rank func(*drain.DrainOptions)) {
	w.outside(func() {
		_, err := drain.New(w.cluster.Admin()).Cordon(context.Background(), node, func(o *drain.DrainOptions) { o.Key = "another" }, rank)
		require.NoError(w.t, err)
	})
}

func advice(o *drain.DrainOptions) { o.Advice = true }
func doom(o *drain.DrainOptions)   { o.Doomed = true }

func TestThreeFailedCyclesLeaveTheSizeAsItWas(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, roll roller) {
		w.FailLaunches(group, 0, "no capacity")
		for range 3 {
			_, err := roll(all)
			require.ErrorAs(t, err, new(*asg.LaunchError))
			require.Empty(t, belay.Leftovers(err))
		}
		w.requireTidy()
		require.Equal(t, w.old, w.survivors())
	})
}

func TestGivingUpSurvivesALostReplyAndACrash(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.LoseReply(resize), belaytest.CrashAfter(resize), belaytest.Crash(resize), belaytest.Fail(resize)} {
		inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
			w.FailLaunches(group, 0, "no capacity")
			w.Inject(fault.Skip(1).Once())
			_, _ = w.Cycle(t.Context(), group, all)
			w.restart()
			time.Sleep(10 * time.Minute)
			_, err := w.Recover(t.Context(), group)
			require.NoError(t, err)
			w.requireTidy()
		})
	}
}

func TestReplacementCordonedOnAdviceEndsTheCycleAndALaterOneRuns(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
		w.floor = 0
		_, err := roll(all, spoilReplacement(func(name string) { w.cordon(name, advice) }))
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.Empty(t, belay.Leftovers(err))
		w.requireTidy()
		_, err = roll(all)
		require.NoError(t, err)
	})
}

func TestOldNodeThatAnotherHasCordonedIsTakenOverOrSkipped(t *testing.T) {
	for name, c := range map[string]struct {
		rank    func(*drain.DrainOptions)
		skipped int
	}{"advice": {advice, 0}, "doomed": {doom, 0}, "removal": {nil, 1}} {
		for _, when := range []string{"before", "just before the cordon"} {
			t.Run(name+" "+when, func(t *testing.T) {
				inEveryForm(t, belaytest.Group{Desired: 2, Zones: oneZone}, func(t *testing.T, w *world, roll roller) {
					w.floor = 0
					cordon := func() { w.cordon(w.name(0), c.rank) }
					if when == "before" {
						cordon()
					} else { // the Node's first patch is its guard
						w.Inject(belaytest.Before("kube:patch nodes", cordon).On(w.name(0)).Skip(1).Once())
					}
					report, err := roll(cycle.Selector{Nodes: w.old})
					require.NoError(t, err)
					require.Len(t, report.Skipped, c.skipped)
					require.Equal(t, w.old[:c.skipped], w.survivors())
					require.Equal(t, 2, w.Group(group).Desired)
				})
			})
		}
	}
}

func TestAnotherActorsChangeOfSizeOutlastsTheBatch(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   int
	}{
		"scale-in of another node": {func(w *world) { w.ScaleIn(w.old[3]) }, 3},
		"scale-in of the old node": {func(w *world) { w.ScaleIn(w.old[0]) }, 3},
		"scale-out":                {func(w *world) { w.ScaleOut(group) }, 5},
	} {
		for _, fails := range []bool{false, true} {
			inWorld(t, belaytest.Group{Desired: 4, Zones: oneZone}, func(t *testing.T, w *world) {
				w.floor = 0
				_, err := w.Cycle(t.Context(), group, cycle.Selector{Nodes: w.old[:1]}, once(asg.StepResize, func() { w.outside(func() { c.change(w) }) }),
					func(o *cycle.CycleOptions) {
						if fails {
							o.Healthy = func(context.Context, *corev1.Node) (bool, error) { return false, errors.New("no") }
						}
					})
				require.Empty(t, belay.Leftovers(err), name)
				w.requireNoMarks()
				require.Equal(t, c.want, w.Group(group).Desired, name)
			})
		}
	}
}

func TestScaleOutJustBeforeOurRaiseStaysOrIsNamed(t *testing.T) {
	const describe = "autoscaling:DescribeAutoScalingGroups"
	for reads := range 6 { // before each read up to the raise
		inWorld(t, belaytest.Group{Desired: 4, Zones: oneZone}, func(t *testing.T, w *world) {
			w.Inject(belaytest.Before(describe, func() { w.ScaleOut(group) }).Skip(reads).Once())
			_, err := w.Cycle(t.Context(), group, cycle.Selector{Nodes: w.old[:1]})
			require.NoError(t, err)
			require.Equal(t, 5, w.Group(group).Desired, reads)
		})
	}
	inWorld(t, belaytest.Group{Desired: 4, Zones: oneZone}, func(t *testing.T, w *world) {
		w.Inject(belaytest.Before(resize, func() { w.ScaleOut(group) }).Once(), belaytest.Fail(resize).Once())
		report, err := w.Cycle(t.Context(), group, cycle.Selector{Nodes: w.old[:1]})
		require.NoError(t, err)
		require.Contains(t, reasons(report), cycle.WarnUnproven)
	})
}

func TestCycleRunsStraightAfterAnotherThoughReadsLag(t *testing.T) {
	inBothModes(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, mode option) {
		time.Sleep(time.Minute)
		for range 2 {
			report, err := w.Cycle(t.Context(), group, all, mode)
			require.NoError(t, err)
			require.Len(t, report.Replaced, 1)
		}
		w.requireTidy()
	}, func(o *belaytest.Options) { o.ReadLag = 2 * time.Second })
}

func TestRecoveryGivesThePodsOfADeletedSpareTheirTime(t *testing.T) {
	for name, die := range map[string]func(*world){
		"after the spare has joined": func(w *world) { w.crash(belaytest.CrashAfter(evict)) },
		"before": func(w *world) {
			_, err := w.StartCycle(context.Background(), group, all, keyed)
			for i := 0; i < 4 && err == nil; i++ {
				_, err = w.CheckCycle(context.Background(), group, keyed)
			}
			require.NoError(w.t, err)
		},
	} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			die(w)
			time.Sleep(10 * time.Minute)
			spare := w.cluster.NodeName(w.Group(group).Instances[1])
			w.cluster.AddWorkload(cluster.Workload{Name: "late", Node: spare})
			w.outside(func() { w.cluster.DeleteNode(spare) })
			w.floor = 0
			_, err := w.Recover(t.Context(), group) // the world objects if it is terminated with a pod
			require.NoError(t, err, name)
			w.requireTidy()
		})
	}
}

func TestAcceptedCycleOutlivesALargeScaleOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 2600
		cloud := belaytest.New()
		cloud.AddGroup(belaytest.Group{Name: group, Desired: size, Max: 2 * size, Zones: oneZone})
		c := cluster.New(cloud)
		w := &world{Cloud: cloud, cluster: c, t: t}
		w.restart()
		opts := []option{keyed, without(cycle.FeatureTaint)}
		_, err := w.StartCycle(t.Context(), group, all, opts...)
		require.NoError(t, err)
		cloud.SetDesired(group, size+600)
		for range 2 {
			_, err = w.CheckCycle(t.Context(), group, opts...)
			require.NoError(t, err)
		}
		cloud.SetDesired(group, cloud.Group(group).Desired+600)
		_, err = w.CheckCycle(t.Context(), group, opts...)
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(w.lease(t).Annotations["belay/note"], "gzip:"))

		_, err = w.Undo(t.Context(), group, opts...)
		require.NoError(t, err)
		require.Equal(t, size+1200, cloud.Group(group).Desired)
	})
}

func TestGuardThatIsOffIsTurnedOnAndPutBack(t *testing.T) {
	for _, off := range []string{"false", "", "True", "no, thanks"} {
		inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
			w.block(0)
			w.cluster.EditNode(w.name(0), func(n *corev1.Node) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, guardKey, off) })
			var during []string
			w.Inject(belaytest.Before("kube:patch nodes", func() { during = append(during, w.cluster.Node(w.name(0)).Annotations[guardKey]) }))
			_, err := w.Cycle(t.Context(), group, all, brief)
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.True(t, slices.Contains(during, "true"))
			require.Equal(t, map[string]string{guardKey: off}, w.cluster.Node(w.name(0)).Annotations)
		})
	}
}

func TestOldNodeStandsInForAScaleInThatAWSHasYetToMake(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2, Zones: oneZone}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, cycle.Selector{Nodes: w.old[:1]}, once(drain.StepCordon, func() { w.SetDesired(group, 2) }))
		require.NoError(t, err)
		time.Sleep(10 * time.Minute)
		require.Equal(t, w.old[1:], w.survivors(), "with a decrement, AWS would have taken it undrained")
		w.requireTidy()
	}, func(o *belaytest.Options) { o.ScalingDelay = 3 * time.Minute })
}
