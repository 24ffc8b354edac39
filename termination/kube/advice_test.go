package kube_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func (w *world) countCordoned(ids ...string) (n int) {
	for _, id := range ids {
		if w.Node(w.NodeName(id)).Spec.Unschedulable {
			n++
		}
	}
	return n
}

func (w *world) recommend(ids ...string) {
	for _, id := range ids {
		w.RecommendRebalance(id)
	}
}

// aws/aws-node-termination-handler#321
func TestAdviceTakesAShareOfEachGroupAndExpires(t *testing.T) {
	for _, action := range []kube.Action{kube.ActionCordon, kube.ActionDrain} {
		inWorld(t, func(t *testing.T, w *world) {
			three := w.AddGroup(belaytest.Group{Name: "new", Desired: 3})
			first := w.start(choose(termination.KindRebalance, action))
			w.recommend(slices.Concat(w.ids, three)...)
			time.Sleep(29 * time.Minute)
			assert.Equal(t, 2, w.countCordoned(w.ids...), action)
			assert.Equal(t, 1, w.countCordoned(three...), action)
			assert.Empty(t, w.Messages(w.url))

			first.stop()
			w.start(choose(termination.KindRebalance, kube.ActionIgnore)) // any replica lifts it
			time.Sleep(4 * time.Minute)
			for _, node := range w.Nodes() {
				assert.False(t, node.Spec.Unschedulable)
				assert.Zero(t, drain.ReadMark(node))
				assert.NotContains(t, node.Labels, corev1.LabelNodeExcludeBalancers)
			}
			assert.Contains(t, w.reasons(), kube.ReasonUncordoned)
		})
	}
}

func TestAdviceNeverTakesAGroupsLastNode(t *testing.T) {
	for _, c := range []struct{ size, byHand, want int }{{1, 0, 0}, {2, 0, 1}, {4, 0, 3}, {3, 1, 1}} {
		inWorld(t, func(t *testing.T, w *world) {
			ids := w.AddGroup(belaytest.Group{Name: "new", Desired: c.size})
			for _, id := range ids[:c.byHand] {
				w.EditNode(w.NodeName(id), func(n *corev1.Node) { n.Spec.Unschedulable = true })
			}
			w.start(choose(termination.KindMaintenance, kube.ActionCordon), func(o *kube.Options) { o.MaxAdviceShare = 1 })
			w.recommend(ids[c.byHand:]...)
			w.ScheduleMaintenance(time.Now().Add(time.Hour), ids[c.byHand:]...)
			time.Sleep(time.Minute)
			assert.Equal(t, c.want, w.countCordoned(ids[c.byHand:]...), c)
		})
	}
}

func TestHandlersOnEachNodeKeepToTheShareBetweenThem(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, id := range w.ids {
			w.source = func(*belaytest.Process) termination.Source {
				return termination.NewPoller(func(ctx context.Context) ([]termination.Message, error) {
					poll.Sleep(ctx, time.Until(time.Now().Truncate(time.Minute).Add(time.Minute))) // so that all hear at once
					n := termination.Notice{Kind: termination.KindRebalance, InstanceID: id}
					return []termination.Message{{ID: "1", Notices: []termination.Notice{n}}}, nil
				})
			}
			w.start(func(o *kube.Options) { o.NodeName = w.NodeName(id) })
		}
		time.Sleep(5 * time.Minute)
		assert.Equal(t, 2, w.countCordoned(w.ids...))
	})
}

func TestGroupIsToldByItsLabelWithoutEC2(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, id := range w.ids[:2] {
			w.EditNode(w.NodeName(id), func(n *corev1.Node) { n.Labels["eks.amazonaws.com/nodegroup"] = "pair" })
		}
		h, err := kube.New(w.Client(), w.source(w.NewProcess()), termination.Scope{AllInstances: true})
		require.NoError(t, err)
		w.recommend(w.ids[:2]...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.NoError(t, h.Run(ctx))
		assert.Equal(t, 1, w.countCordoned(w.ids...))
	})
}

func TestOldAdviceCordonsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.recommend(w.id)
		time.Sleep(11 * time.Minute)
		w.start(func(o *kube.Options) { o.AdviceLasts = 10 * time.Minute })
		time.Sleep(10 * time.Second)
		assert.False(t, w.cordoned())
		assert.Empty(t, w.Messages(w.url))
	})
}

func TestUnlimitedAdviceIsAllFollowedAndHeld(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(o *kube.Options) { o.UnlimitedAdvice = true })
		w.recommend(w.ids...)
		time.Sleep(time.Hour)
		assert.Equal(t, len(w.ids), w.countCordoned(w.ids...))
	})
}

func TestBadAdviceOptionsAreNamed(t *testing.T) {
	for _, o := range []kube.Options{{MaxAdviceShare: 30}, {MaxAdviceShare: -1}, {MaxAdviceShare: math.NaN()}, {AdviceLasts: -1}} {
		inWorld(t, func(t *testing.T, w *world) {
			_, err := kube.New(w.Client(), w.source(w.NewProcess()), termination.Scope{AllInstances: true}, func(set *kube.Options) { *set = o })
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, "Advice")
		})
	}
}

func TestAdviceYieldsToARemoval(t *testing.T) {
	for _, action := range []kube.Action{kube.ActionCordon, kube.ActionDrain} {
		for _, removalFirst := range []bool{true, false} {
			inWorld(t, func(t *testing.T, w *world) {
				w.block()
				w.start(choose(termination.KindRebalance, action))
				if removalFirst {
					w.cordonAs("a cycle", 2*time.Hour)
				}
				w.recommend(w.id)
				time.Sleep(time.Minute)
				w.cordonAs("a cycle", 2*time.Hour)
				time.Sleep(time.Minute)
				assert.Empty(t, w.Messages(w.url))
				assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)

				_, err := drain.New(w.Admin()).Uncordon(t.Context(), w.node, func(o *drain.DrainOptions) { o.Key = "a cycle" })
				require.NoError(t, err)
				assert.Equal(t, !removalFirst, w.cordoned(), "advice is given back")
				time.Sleep(35 * time.Minute)
				assert.False(t, w.cordoned(), action)
			})
		}
	}
}

func TestMaintenanceWaitsForARemovalThatIsThenUndone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cordonAs("a cycle", time.Hour)
		w.start()
		w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(10 * time.Minute)
		assert.True(t, w.cordon().HasKey("a cycle"))
		_, err := drain.New(w.Admin()).Uncordon(t.Context(), w.node, func(o *drain.DrainOptions) { o.Key = "a cycle" })
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.Empty(t, w.PodsOn(w.node))
		assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)
	})
}

func TestCancelledMaintenanceGivesAdviceBackToExpire(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		w.recommend(w.id)
		time.Sleep(time.Minute)
		event := w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(time.Minute)
		assert.Empty(t, w.PodsOn(w.node))
		w.CancelMaintenance(event)
		time.Sleep(time.Minute)
		assert.Equal(t, drain.RankAdvice, w.cordon().Rank)
		assert.NotContains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
		time.Sleep(30 * time.Minute)
		assert.False(t, w.cordoned())
	})
}

func TestStopOutlastsTheAdviceBeforeIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		w.recommend(w.id)
		time.Sleep(time.Minute)
		w.announceState("stopping")
		time.Sleep(time.Minute)
		w.recommend(w.id)
		time.Sleep(time.Hour)
		assert.True(t, w.cordoned())
		assert.False(t, w.cordon().Doomed)
	})
}

func TestExpiredAdviceIsClearedFromANodeUncordonedByHand(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(choose(termination.KindRebalance, kube.ActionDrain))
		w.recommend(w.id)
		time.Sleep(time.Minute)
		require.Contains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
		w.EditNode(w.node, func(n *corev1.Node) { n.Spec.Unschedulable = false })
		time.Sleep(35 * time.Minute)
		assert.NotContains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
		assert.Zero(t, w.cordon())
	})
}

func TestRecommendationDoesNotShortenTheCordonForMaintenance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(choose(termination.KindMaintenance, kube.ActionCordon))
		w.recommend(w.id)
		time.Sleep(time.Minute)
		w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(time.Minute)
		w.recommend(w.id)
		time.Sleep(50 * time.Minute)
		assert.True(t, w.cordoned())
	})
}
