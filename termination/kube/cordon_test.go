package kube_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func (w *world) announceState(state string) {
	w.Send(w.url, fmt.Sprintf(`{"detail-type":"EC2 Instance State-change Notification","detail":{"instance-id":%q,"state":%q}}`, w.id, state))
}

func (w *world) cordonAs(key string, expireAfter time.Duration) {
	_, err := drain.New(w.Admin()).Cordon(w.t.Context(), w.node, func(o *drain.DrainOptions) { o.Key, o.ExpireAfter = key, expireAfter })
	require.NoError(w.t, err)
}

// uncordon does as kubectl does, which leaves the mark.
func (w *world) uncordon() { w.EditNode(w.node, func(n *corev1.Node) { n.Spec.Unschedulable = false }) }

func (w *world) cordon() drain.Mark { return drain.ReadMark(w.Node(w.node)) }

// block keeps the node's pods from being evicted, until allow is called.
func (w *world) block() (allow func()) {
	w.AddBudget(cluster.Budget{Workload: "app", MaxUnavailable: "0"})
	return func() {
		require.NoError(w.t, w.Admin().PolicyV1().PodDisruptionBudgets("default").Delete(w.t.Context(), "app", metav1.DeleteOptions{}))
	}
}

func TestStopLeavesAMaintenanceCordonForItsEventToLift(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		event := w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(30 * time.Minute)
		w.announceState("stopping")
		time.Sleep(time.Minute)
		assert.True(t, w.cordoned())
		assert.Empty(t, w.Messages(w.url))

		w.CancelMaintenance(event)
		time.Sleep(time.Minute)
		assert.False(t, w.cordoned())
	})
}

func TestStopDoomsOnlyACordonThatStandsInItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*world)
		doomed bool
	}{
		"held":       {func(w *world) { w.cordonAs("somebody", 0) }, true},
		"live":       {func(w *world) { w.cordonAs("somebody", time.Hour) }, true},
		"abandoned":  {func(w *world) { w.cordonAs("somebody", time.Second) }, false},
		"lifted":     {func(w *world) { w.cordonAs("somebody", 0); w.uncordon() }, false},
		"unreadable": {func(w *world) { w.EditNode(w.node, func(n *corev1.Node) { n.Annotations["belay/cordon"] = "junk" }) }, true},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			c.before(w)
			time.Sleep(5 * time.Minute)
			w.start()
			w.announceState("stopping")
			time.Sleep(30 * time.Second)
			assert.Empty(t, w.PodsOn(w.node), name)
			assert.Equal(t, c.doomed, w.cordon().Doomed, name)
		})
	}
}

func TestLoadBalancerDelayDoesNotFailACordon(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(o *kube.Options) {
			o.Drain = func(_ termination.Notice, d *drain.DrainOptions) { d.LoadBalancerDelay = time.Minute }
		})
		w.RecommendRebalance(w.id)
		time.Sleep(5 * time.Second)
		assert.True(t, w.cordoned())
		assert.Empty(t, w.Messages(w.url))

		w.ScaleIn(w.id)
		time.Sleep(50 * time.Second)
		assert.Equal(t, 2, w.running(), "a drain still waits")
	})
}

func TestRebalanceIsDoneUnderAMaintenanceCordon(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(time.Minute)
		w.RecommendRebalance(w.id)
		time.Sleep(5 * time.Second)
		assert.Empty(t, w.Messages(w.url))
		assert.True(t, w.cordoned())
		assert.False(t, w.cordon().Doomed)
	})
}

func TestRebalanceDrainOutlivesTheMaintenanceCordonThatItShared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.block()
		w.start(choose(termination.KindRebalance, kube.ActionDrain))
		event := w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(time.Minute)
		w.RecommendRebalance(w.id)
		time.Sleep(time.Minute)
		w.CancelMaintenance(event)
		time.Sleep(time.Minute)
		allow()
		time.Sleep(time.Minute)
		assert.True(t, w.cordoned())
		assert.Empty(t, w.PodsOn(w.node))
		assert.Empty(t, w.Messages(w.url))
		assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)
	})
}

func TestAnotherOwnersCordonServesANoticeThatOnlyCordons(t *testing.T) {
	for kind, announce := range map[termination.Kind]func(*world){
		termination.KindRebalance:   func(w *world) { w.RecommendRebalance(w.id) },
		termination.KindStateChange: func(w *world) { w.announceState("stopping") },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.cordonAs("somebody", 0)
			w.start(choose(kind, kube.ActionCordon))
			announce(w)
			time.Sleep(5 * time.Second)
			assert.Empty(t, w.Messages(w.url), kind)
			assert.True(t, w.cordon().HasKey("somebody"), kind)
		})
	}
}

func TestStopIsCordonedThoughTheNodesMarkIsUnreadable(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.EditNode(w.node, func(n *corev1.Node) { n.Annotations["belay/cordon"] = "junk" })
		w.start(choose(termination.KindStateChange, kube.ActionCordon))
		w.announceState("stopping")
		time.Sleep(10 * time.Second)
		assert.True(t, w.cordoned())
	})
}

func TestDrainForAStopDoesNotLiftTheCordonOfOverdueMaintenance(t *testing.T) {
	record := golden(t)
	inWorld(t, func(t *testing.T, w *world) {
		w.annotate(w.node, record)
		time.Sleep(fortnight - time.Minute)
		w.start(choose(termination.KindMaintenance, kube.ActionCordon))
		time.Sleep(3 * time.Hour)
		w.announceState("stopping")
		time.Sleep(5 * time.Minute)
		assert.Empty(t, w.PodsOn(w.node))
		assert.NotContains(t, w.reasons(), kube.ReasonUncordoned)
	})
}
