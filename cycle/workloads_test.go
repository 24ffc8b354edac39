package cycle_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

func TestBadImageIsFoundOnTheFirstBatchAndUndone(t *testing.T) {
	for name, c := range map[string]struct {
		crash  cluster.Crash
		budget bool
		batch  int
	}{
		"pods never turn Ready":     {batch: 1},
		"pods are Ready for a bit":  {crash: cluster.Crash{After: 8 * time.Second}, batch: 1},
		"a budget stalls the drain": {budget: true, batch: 1},
		"one workload, all nodes":   {crash: cluster.Crash{Workload: "app1"}, batch: 3},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryForm(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, roll roller) {
				w.cluster.AddWorkload(cluster.Workload{Name: "web", Replicas: 6})
				if c.budget {
					w.cluster.AddBudget(cluster.Budget{Workload: "web", MaxUnavailable: "1"})
				}
				w.cluster.CrashPods(c.crash)
				before, began := w.cluster.Baseline(), time.Now()

				_, err := roll(all, batchOf(c.batch))
				require.ErrorIs(t, err, cycle.ErrNotRecovered)
				require.Regexp(t, `default/Deployment/(web|app1) has \d of \d ready \(\S+: CrashLoopBackOff on ip-`, err.Error())
				require.Empty(t, belay.Leftovers(err))
				require.NoError(t, before.Check())
				require.Less(t, time.Since(began), 12*time.Minute)
				w.requireTidy()
				require.Equal(t, w.old, w.survivors())
			})
		})
	}
}

func TestImageThatBreaksPodsLaterCostsOneBatch(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, roll roller) {
		w.cluster.CrashPods(cluster.Crash{After: 90 * time.Second})
		_, err := roll(all)
		require.ErrorIs(t, err, cycle.ErrNotRecovered)
		require.Len(t, w.survivors(), 2)
		require.Len(t, w.Calls(evict), 1)
	})
}

func TestWithoutTheWorkloadCheckABadImageIsRolledOut(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		w.cluster.CrashPods(cluster.Crash{})
		_, err := w.Manager.Cycle(t.Context(), group, all, without(" Workloads "))
		require.NoError(t, err)
		require.Empty(t, w.survivors())
	})
}

func TestPodsLeaveABadReplacementThatUndoHasToKeep(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.cluster.CrashPods(cluster.Crash{})
		w.Inject(belaytest.LoseReply(resize))
		before := w.cluster.Baseline()
		_, err := w.Cycle(t.Context(), group, all)
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.NoError(t, before.Check())
		w.requireNoMarks()
	})
}

func TestWorkloadThatDoesNotComeBackIsNamed(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "slow", Node: w.name(0), ReadyTime: 24 * time.Hour})
		_, err := roll(all)
		require.ErrorIs(t, err, cycle.ErrNotRecovered)
		left := belay.Leftovers(err)
		require.Len(t, left, 1)
		require.Equal(t, belay.Resource{Kind: belay.KindWorkload, Scope: "default", ID: "Deployment/slow"}, left[0].Resource)
		w.requireTidy()
	})
}

func TestPodThatFitsNowhereBringsItsNodeBack(t *testing.T) {
	arrange := func(w *world) *cluster.Baseline {
		w.cluster.EditNode(w.name(0), func(n *corev1.Node) { n.Labels["disk"] = "fast" })
		w.cluster.AddWorkload(cluster.Workload{Name: "picky", Edit: func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"disk": "fast"} }})
		return w.cluster.Baseline()
	}
	requireUndone := func(w *world, before *cluster.Baseline, err error) {
		require.ErrorIs(w.t, err, cycle.ErrNotRecovered)
		require.ErrorContains(w.t, err, "didn't match Pod's node affinity/selector")
		require.Empty(w.t, belay.Leftovers(err))
		require.NoError(w.t, before.Check())
		w.requireTidy()
		require.Equal(w.t, w.old, w.survivors())
	}
	inEveryForm(t, belaytest.Group{Desired: 1}, func(_ *testing.T, w *world, roll roller) {
		before := arrange(w)
		_, err := roll(all)
		requireUndone(w, before, err)
	})
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		before := arrange(w)
		w.floor = 1
		_, err := w.Remove(t.Context(), w.name(0))
		requireUndone(w, before, err)
	})
}

func spreadByHost(p *corev1.Pod) {
	p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "spread"}},
	}}
}

// kubernetes/kubernetes#106127
func TestPodsThatNeedTheOldNodeGoneDoNotDeadlock(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "spread", Replicas: 6, Edit: spreadByHost})
		_, err := roll(all)
		require.NoError(t, err)
		require.Len(t, w.podsOf("spread"), 6)
	})
	inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
		w.floor = 2
		w.cluster.AddWorkload(cluster.Workload{Name: "spread", Replicas: 6, Edit: spreadByHost})
		_, err := w.Remove(t.Context(), w.name(0), decrementing)
		require.NoError(t, err)
		require.Len(t, w.podsOf("spread"), 6)
	})
}

func TestWorkloadsThatWereBrokenOrAreScaledDownHoldNothingUp(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "broken", State: cluster.CrashLooping})
		w.cluster.CrashPods(cluster.Crash{Workload: "broken"})
		w.cluster.AddWorkload(cluster.Workload{Name: "shrunk", Replicas: 3})
		w.cluster.AddWorkload(cluster.Workload{Name: "deleted", Replicas: 2})
		began := time.Now()
		_, err := roll(all, once(drain.StepEvict, func() {
			w.cluster.ScaleWorkload("default/shrunk", 1)
			w.cluster.DeleteWorkload("default/deleted")
		}))
		require.NoError(t, err)
		require.Less(t, time.Since(began), 5*time.Minute)
	})
}

func TestOldNodeOutlastsTheStartOfItsPods(t *testing.T) {
	arrange := func(w *world) {
		w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Node: w.name(0), StopTime: 25 * time.Second, ReadyTime: 4 * time.Minute})
		w.beforeTerminating(func() { w.requireRunning("db") })
	}
	inEveryForm(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world, roll roller) {
		arrange(w)
		_, err := roll(all)
		require.NoError(t, err)
	})
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		arrange(w)
		w.floor = 1
		_, err := w.Remove(t.Context(), w.name(0))
		require.NoError(t, err)
	})
}

func (w *world) requireRunning(workload string) {
	if len(w.podsOf(workload)) == 0 {
		w.breach("an instance was terminated while %s had no Ready pod", workload)
	}
}

func TestRecoveryIsConfirmedByALiveRead(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, func(o *cycle.CycleOptions) {
			o.BeforeTerminate = func(context.Context, cycle.Node) (bool, error) {
				lists := w.Calls("kube:list pods")
				require.WithinDuration(t, time.Now(), lists[len(lists)-1].At, time.Second)
				require.Empty(t, lists[len(lists)-1].Resource, "it is of a namespace, not of a node")
				return true, nil
			}
		})
		require.NoError(t, err)
	})
}

// kubernetes/kops#7958
func TestEachPodMovesOnce(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 6}, func(t *testing.T, w *world, roll roller) {
		// The scheduler would spread them over the nodes that are still to go.
		w.cluster.AddWorkload(cluster.Workload{Name: "web", Replicas: 12, Node: w.name(0)})
		w.cluster.AddWorkload(cluster.Workload{Name: "api", Replicas: 12, Node: w.name(1)})
		_, err := roll(all)
		require.NoError(t, err)
		require.Len(t, w.Calls(evict), 30)
		w.requireTidy()
	})
}

func TestTaintsGoWithAStopAnUndoAndARecovery(t *testing.T) {
	tainted := func(w *world) (n int) {
		for _, node := range w.cluster.Nodes() {
			for _, taint := range node.Spec.Taints {
				if taint.Key == cycle.TaintKey && taint.Effect == corev1.TaintEffectPreferNoSchedule && cycle.ReadNodeMark(node).OfGroup(group) {
					n++
				}
			}
		}
		return n
	}
	for _, loseRecord := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
			theirs := corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectPreferNoSchedule}
			for i := range w.old {
				w.cluster.EditNode(w.name(i), func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{theirs} })
			}
			w.crash(belaytest.Crash(evict), detaching)
			require.Equal(t, 2, tainted(w))
			if loseRecord {
				w.setNote(t, "")
			}
			time.Sleep(10 * time.Minute)
			_, _ = w.Recover(t.Context(), group)
			w.requireNoMarks()
			require.Equal(t, []corev1.Taint{theirs}, w.cluster.Node(w.name(2)).Spec.Taints)
		})
	}
	inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
		stop := make(chan struct{})
		_, err := w.Cycle(t.Context(), group, all, once(cycle.StepBatch, func() { close(stop) }), func(o *cycle.CycleOptions) { o.Stop = stop })
		require.ErrorIs(t, err, cycle.ErrStopped)
		require.Zero(t, tainted(w))
		_, err = w.Resume(t.Context(), group, once(drain.StepCordon, func() { require.Equal(t, 1, tainted(w)) }))
		require.NoError(t, err)
	})
}

func TestDeadNodeInTheBatchDoesNotHideABadImage(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "web", Replicas: 4, Volume: true, Kind: cluster.StatefulSet})
		w.cluster.DeleteWorkload("default/app1")
		w.outside(func() { w.cluster.StopKubelet(w.name(0)) })
		w.cluster.CrashPods(cluster.Crash{})
		w.floor = 0
		_, err := roll(all, batchOf(2))
		require.ErrorIs(t, err, cycle.ErrNotRecovered)
		require.Equal(t, w.old, w.survivors())
	})
}

func TestSpreadOverZonesFollowsASmallGroupToAnotherZone(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "spread", Replicas: 4, Edit: func(p *corev1.Pod) {
			spreadByHost(p)
			p.Spec.TopologySpreadConstraints[0].TopologyKey = corev1.LabelTopologyZone
		}})
		_, err := roll(all)
		require.NoError(t, err)
		require.Len(t, w.podsOf("spread"), 4)
	})
}

func TestUndoLeavesAPodThatIsOnlyStartingOnAReplacementThatStays(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 1}, func(t *testing.T, w *world) {
		w.cluster.AddWorkload(cluster.Workload{Name: "slow", ReadyTime: 2 * time.Minute})
		w.Inject(belaytest.LoseReply(resize))
		ctx, cancel := context.WithCancel(t.Context())
		_, err := w.Cycle(ctx, group, all, once(drain.StepEvict, func() { time.AfterFunc(10*time.Second, cancel) }))
		require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
		require.Len(t, w.Calls(evict), 2)
	})
}
