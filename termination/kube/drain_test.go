package kube_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func TestScaleInCordonsAtOnceAndCompletesOnceDrained(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddWorkload(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged, Node: w.node})
		r := w.start()
		require.NoError(t, r.Health())
		w.ScaleIn(w.id)
		time.Sleep(time.Second)
		assert.True(t, w.cordoned())
		assert.Contains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
		time.Sleep(8 * time.Second)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)

		time.Sleep(4 * time.Second)
		assert.Empty(t, w.PodsOn(w.node))
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)

		time.Sleep(2 * time.Minute)
		assert.Empty(t, w.Messages(w.url))
		assert.Equal(t, []kube.Reason{kube.ReasonCordoned, kube.ReasonDrained}, w.reasons())
		require.Len(t, w.Events(), 2)
		assert.Equal(t, "Drained", w.Events()[1].Reason)
		assert.Equal(t, w.node, w.Events()[1].InvolvedObject.Name)
	})
}

func TestSpotWarningCutsGracePeriodsOfADrainUnderWay(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		hour := int64(3600)
		w.AddWorkload(cluster.Workload{Name: "slow", Node: w.node, StopTime: time.Hour, Edit: func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &hour }})
		w.AddBudget(cluster.Budget{Workload: "slow", MaxUnavailable: "0"})
		w.start()
		w.ScaleIn(w.id)
		time.Sleep(5 * time.Minute)
		require.Equal(t, 1, w.running())
		w.Interrupt(w.id)
		time.Sleep(10 * time.Second)
		require.NoError(t, w.Admin().PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "slow", metav1.DeleteOptions{}))
		time.Sleep(109 * time.Second)
		assert.Empty(t, w.PodsOn(w.node))
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)
	})
}

func TestActionIsChosenByKind(t *testing.T) {
	for action, want := range map[kube.Action]struct {
		cordoned bool
		pods     int
	}{kube.ActionIgnore: {false, 2}, kube.ActionCordon: {true, 2}, "Drain": {true, 0}} {
		inWorld(t, func(t *testing.T, w *world) {
			w.start(choose(termination.KindRebalance, action))
			w.RecommendRebalance(w.id)
			time.Sleep(time.Minute)
			assert.Equal(t, want.cordoned, w.cordoned())
			assert.Len(t, w.PodsOn(w.node), want.pods)
			_, left := w.Node(w.node).Labels[corev1.LabelNodeExcludeBalancers]
			assert.Equal(t, want.pods == 0, left)
			assert.Empty(t, w.Messages(w.url))
		})
	}
}

func TestSpotWarningTakesOverAnyCordon(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, err := drain.New(w.Admin()).Cordon(t.Context(), w.node, func(o *drain.DrainOptions) { o.Key = "somebody" })
		require.NoError(t, err)
		w.start()
		w.RecommendRebalance(w.id)
		w.Interrupt(w.id)
		time.Sleep(30 * time.Second)
		assert.Empty(t, w.PodsOn(w.node))
		assert.True(t, drain.ReadMark(w.Node(w.node)).Doomed)
		assert.Empty(t, w.Messages(w.url))
	})
}

func TestBudgetHoldsUnlessTheCallerForces(t *testing.T) {
	for _, force := range []drain.ForcePolicy{drain.ForceNever, drain.ForceAll} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddBudget(cluster.Budget{Workload: "app", MaxUnavailable: "0"})
			w.start(func(o *kube.Options) { o.Drain = func(_ termination.Notice, d *drain.DrainOptions) { d.Force = force } })
			w.Interrupt(w.id)
			time.Sleep(118 * time.Second)
			assert.Equal(t, force == drain.ForceAll, len(w.PodsOn(w.node)) == 0)
			time.Sleep(5 * time.Minute)
			assert.Equal(t, force == drain.ForceNever, w.reasons()[1] == kube.ReasonDrainFailed)
			assert.Empty(t, w.Messages(w.url))
		})
	}
}

func TestDeadKubeletDoesNotKeepItsInstance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		w.StopKubelet(w.node)
		w.ScaleIn(w.id)
		time.Sleep(2 * time.Minute)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

// aws/aws-node-termination-handler#1284
func TestRefusedCordonKeepsTheHookAndTheMessage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.Inject(belaytest.Deny("kube:patch nodes"))
		w.Inject(belaytest.Deny("kube:create events"))
		w.start()
		w.ScaleIn(w.id)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		assert.Len(t, w.Messages(w.url), 1)

		allow()
		time.Sleep(40 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State, "Events are not worth an instance")
	})
}

// aws/aws-node-termination-handler#1173
func TestFailedDrainStopsItsBeatsAndMakesOneEvent(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Inject(belaytest.Deny("kube:create pods/eviction"))
		w.start(func(o *kube.Options) { o.Timeout = 3 * time.Minute })
		w.ScaleIn(w.id)
		time.Sleep(181 * time.Second)
		beats := w.action().Beats
		assert.True(t, w.cordoned())
		require.Len(t, w.Events(), 2)
		assert.Contains(t, w.Events()[1].Message, "create pods/eviction denied")
		time.Sleep(3 * time.Minute)
		assert.Equal(t, beats, w.action().Beats)
		assert.Equal(t, belaytest.ActionTimedOut, w.action().State)
	})
}

func TestThreeReplicasLoseNothingWhenOneCrashesMidDrain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		leaving := w.ids[:5]
		for _, id := range leaving {
			w.AddWorkload(cluster.Workload{Name: "on-" + id, Replicas: 3, Node: w.NodeName(id)})
		}
		podsAtShutdown := map[string]int{}
		doomed := w.start()
		w.Inject(belaytest.Crash("kube:create pods/eviction").From(doomed.Process).Skip(1))
		w.ScaleIn(leaving[0])
		w.ScaleIn(leaving[1])
		time.Sleep(100 * time.Millisecond)
		w.start()
		w.start()
		for _, id := range leaving[2:] {
			w.ScaleIn(id)
		}
		<-doomed.Crashed()

		// Looked at each second, a node is empty when its action is first seen to have ended.
		for range 90 {
			time.Sleep(time.Second)
			for _, a := range w.LifecycleActions() {
				if _, seen := podsAtShutdown[a.InstanceID]; a.State != belaytest.ActionWaiting && !seen {
					podsAtShutdown[a.InstanceID] = len(w.PodsOn(w.NodeName(a.InstanceID)))
				}
			}
		}
		for _, a := range w.LifecycleActions() {
			assert.Equal(t, belaytest.ActionCompleted, a.State)
			assert.Zero(t, podsAtShutdown[a.InstanceID])
		}
		assert.Greater(t, w.action().Ended.Sub(w.action().Started), 30*time.Second, "it was the crashed replica's")
		time.Sleep(2 * time.Minute)
		assert.Empty(t, w.Messages(w.url))
	})
}

func TestDryRunOnlyNotifies(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(o *kube.Options) { o.DryRun = true })
		w.ScaleIn(w.id)
		time.Sleep(5 * time.Second)
		w.ScheduleMaintenance(time.Now().Add(time.Hour), w.ids[1])
		time.Sleep(10 * time.Second)
		assert.Equal(t, []kube.Reason{kube.ReasonCordoned, kube.ReasonDrained, kube.ReasonMaintenanceScheduled}, w.reasons())
		for _, call := range append(w.Calls("kube:*"), w.Calls("autoscaling:*")...) {
			assert.False(t, call.Writes, call.Action)
		}
		assert.Len(t, w.Messages(w.url), 2)
	})
}

func TestBadInputAndMissingVerbsAreRefusedAtTheStart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		source, all := w.source(w.NewProcess()), termination.Scope{AllInstances: true}
		_, err := kube.New(nil, source, all)
		require.ErrorIs(t, err, belay.ErrInvalid)
		for want, option := range map[string]func(*kube.Options){
			"evict": choose(termination.KindSpot, "evict"), "launch": choose(termination.KindLaunch, kube.ActionDrain),
			"NodeGrace": func(o *kube.Options) { o.NodeGrace = -1 }, "Concurrency": func(o *kube.Options) { o.Concurrency = -1 },
		} {
			_, err := kube.New(w.Client(), source, all, option)
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, want)
		}
		for _, verb := range []string{"list nodes", "watch nodes"} {
			allow := w.Inject(belaytest.Deny("kube:" + verb))
			err := w.replica().Run(t.Context())
			require.ErrorIs(t, err, belay.ErrDenied)
			require.ErrorContains(t, err, verb)
			allow()
		}
	})
}

func TestDryRunOfADrainAloneIsRefusedBeforeAnyChange(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var refused atomic.Bool
		w.start(func(o *kube.Options) {
			o.Drain = func(_ termination.Notice, d *drain.DrainOptions) { d.DryRun = true }
			o.OnEvent = func(e belay.Event) { refused.CompareAndSwap(false, errors.Is(e.Err, belay.ErrInvalid)) }
		})
		w.ScaleIn(w.id)
		time.Sleep(time.Minute)
		assert.True(t, refused.Load())
		assert.False(t, w.cordoned())
		assert.Equal(t, 2, w.running())
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
	})
}
