package kube_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

const (
	annotation = "belay/maintenance"
	fortnight  = 14 * 24 * time.Hour
)

func (w *world) maintenance() []kube.Maintenance {
	events, err := kube.ReadMaintenance(w.Node(w.node))
	require.NoError(w.t, err)
	return events
}

func (w *world) annotate(node, text string) {
	w.EditNode(node, func(n *corev1.Node) { n.Annotations[annotation] = text })
}

func golden(t *testing.T) string {
	text, err := os.ReadFile("testdata/maintenance.golden")
	require.NoError(t, err)
	return strings.TrimSpace(string(text))
}

func TestRecordMatchesItsGoldenFile(t *testing.T) {
	want := golden(t)
	inWorld(t, func(t *testing.T, w *world) {
		start := time.Now().UTC()
		w.Send(w.url, `{"detail-type":"AWS Health Event","time":"2000-01-01T00:00:00Z","detail":{"eventArn":"arn-1","service":"EC2",
			"eventTypeCode":"AWS_EC2_INSTANCE_STOP_SCHEDULED","eventTypeCategory":"scheduledChange",
			"startTime":"Sat, 15 Jan 2000 00:00:00 GMT","affectedEntities":[{"entityValue":"`+w.id+`"}]}}`)
		w.start()
		assert.Equal(t, want, w.Node(w.node).Annotations[annotation])

		w.annotate(w.node, want)
		m := w.maintenance()[0]
		assert.Equal(t, kube.MaintenanceScheduled, m.State)
		assert.Equal(t, start, m.Issued)
		assert.Equal(t, start.Add(fortnight), m.Start)
		assert.Equal(t, "AWS_EC2_INSTANCE_STOP_SCHEDULED", m.Code)
	})
}

// aws/aws-node-termination-handler#510, aws/aws-node-termination-handler#903
func TestMaintenanceIsActedOnAtItsLeadTimeAfterARestart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first, due := w.start(), time.Now().Add(fortnight)
		w.ScheduleMaintenance(due, w.ids[:3]...)
		time.Sleep(5 * time.Second)
		first.stop()
		assert.Empty(t, w.Messages(w.url))

		time.Sleep(time.Until(due) - 62*time.Minute)
		w.start()
		w.start()
		time.Sleep(time.Minute)
		assert.False(t, w.cordoned())
		time.Sleep(2 * time.Minute)
		for _, id := range w.ids[:3] {
			assert.True(t, w.Node(w.NodeName(id)).Spec.Unschedulable)
			assert.Empty(t, w.PodsOn(w.NodeName(id)))
		}
		assert.Equal(t, kube.MaintenanceHandled, w.maintenance()[0].State)
	})
}

func TestCancellingLiftsOurCordonMidDrain(t *testing.T) {
	for _, metadata := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			if metadata {
				w.source = func(p *belaytest.Process) termination.Source { return termination.NewMetadata(p.Metadata(w.id)) }
			}
			w.AddBudget(cluster.Budget{Workload: "app", MaxUnavailable: "0"})
			w.start()
			event := w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.id)
			time.Sleep(time.Minute)
			require.True(t, w.cordoned())

			w.CancelMaintenance(event)
			time.Sleep(time.Minute)
			assert.False(t, w.cordoned())
			assert.NotContains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
			assert.Equal(t, 2, w.running())
			assert.Equal(t, []kube.Reason{kube.ReasonMaintenanceScheduled, kube.ReasonCordoned, kube.ReasonMaintenanceCancelled, kube.ReasonUncordoned}, w.reasons())
		})
	}
}

func TestCancellingLiftsNoOtherCordon(t *testing.T) {
	for name, cordon := range map[string]func(*world){
		"an admin's":            func(w *world) { w.EditNode(w.node, func(n *corev1.Node) { n.Spec.Unschedulable = true }) },
		"a rebalance's":         func(w *world) { w.RecommendRebalance(w.id) },
		"another maintenance's": func(w *world) { w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id) },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.start()
			cordon(w)
			time.Sleep(10 * time.Second)
			event := w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.id)
			time.Sleep(30 * time.Second)
			assert.Empty(t, w.PodsOn(w.node), name)
			w.CancelMaintenance(event)
			time.Sleep(30 * time.Second)
			assert.True(t, w.cordoned(), name)
		})
	}
}

func TestLateMessageDoesNotReviveCancelledMaintenance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		event := w.ScheduleMaintenance(time.Now().Add(2*time.Hour), w.id)
		late := w.Messages(w.url)[0].Body
		w.start()
		w.CancelMaintenance(event)
		time.Sleep(5 * time.Second)
		w.Send(w.url, late)
		time.Sleep(5 * time.Second)
		assert.Equal(t, kube.MaintenanceCancelled, w.maintenance()[0].State)
		assert.Empty(t, w.Messages(w.url))
	})
}

func TestRestartDoesNotRedoHandledOrLongPastMaintenance(t *testing.T) {
	scheduled := golden(t)
	for record, after := range map[string]time.Duration{
		strings.Replace(scheduled, "scheduled", "handled", 1): fortnight - time.Minute,
		scheduled: fortnight + 3*time.Hour,
	} {
		inWorld(t, func(t *testing.T, w *world) {
			w.annotate(w.node, record)
			time.Sleep(after)
			w.start()
			time.Sleep(time.Minute)
			assert.False(t, w.cordoned())
		})
	}
}

func TestRecordOutsideTheScopeIsNoOrder(t *testing.T) {
	record := golden(t)
	inWorld(t, func(t *testing.T, w *world) {
		theirs := w.NodeName(w.AddGroup(belaytest.Group{Name: "web-2", Desired: 1})[0])
		time.Sleep(fortnight - time.Minute)
		w.annotate(theirs, record)
		w.annotate(w.node, record)
		w.start()
		time.Sleep(20 * time.Second)
		assert.True(t, w.cordoned())
		assert.False(t, w.Node(theirs).Spec.Unschedulable)
	})
}

func TestUnreadableRecordIsReportedAndLeftAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var warned error
		r := w.start(func(o *kube.Options) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == belay.StepWarn {
					warned = e.Err
				}
			}
		})
		w.annotate(w.node, "v9:op=maintenance")
		event := w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		time.Sleep(30 * time.Second)
		w.CancelMaintenance(event)
		time.Sleep(30 * time.Second)
		r.stop()
		require.ErrorContains(t, warned, "newer version")
		assert.Contains(t, w.Node(w.node).Annotations[annotation], "v9:op=maintenance")
		assert.True(t, drain.ReadMark(w.Node(w.node)).Cordoned, "the newer record may need the cordon")
	})
}

func TestCancellingStopsADrainUnderARebalancesCordon(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.block()
		w.start()
		w.RecommendRebalance(w.id)
		time.Sleep(10 * time.Second)
		event := w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.id)
		time.Sleep(time.Minute)
		w.CancelMaintenance(event)
		time.Sleep(time.Second)
		allow()
		time.Sleep(time.Minute)
		assert.Equal(t, 2, w.running())
		assert.True(t, w.cordoned())
		assert.NotContains(t, w.reasons(), kube.ReasonDrainFailed)
	})
}

func TestWhatIsPastKeepsNoCancelledEventsCordon(t *testing.T) {
	handled := strings.Replace(golden(t), "scheduled", "handled", 1)
	for name, past := range map[string]func(*world){
		"an event that was never closed": func(w *world) { w.annotate(w.node, handled); time.Sleep(fortnight + 3*time.Hour) },
		"the mark of a lifted cordon":    func(w *world) { w.cordonAs("belay/termination", 0); w.uncordon() },
	} {
		inWorld(t, func(t *testing.T, w *world) {
			past(w)
			w.start()
			event := w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.id)
			time.Sleep(time.Minute)
			require.True(t, w.cordoned(), name)
			w.CancelMaintenance(event)
			time.Sleep(time.Minute)
			assert.False(t, w.cordoned(), name)
		})
	}
}

func TestEventKeepsItsOwnCordonPastItsWindow(t *testing.T) {
	record := golden(t)
	inWorld(t, func(t *testing.T, w *world) {
		w.annotate(w.node, record)
		time.Sleep(fortnight - time.Minute)
		w.start()
		time.Sleep(3 * time.Hour)
		assert.True(t, w.cordoned())
	})
}

func TestEventThatWaitedPastItsWindowCordonsNothing(t *testing.T) {
	record := strings.Replace(golden(t), ":start=947894400", "", 1)
	inWorld(t, func(t *testing.T, w *world) {
		w.annotate(w.node, record)
		w.cordonAs("somebody", 0)
		w.start()
		time.Sleep(3 * time.Hour)
		w.uncordon()
		time.Sleep(time.Minute)
		assert.Empty(t, w.reasons())
		assert.Equal(t, 2, w.running())
	})
}

func TestRestartDoesNotRedoMaintenanceThatAnotherDrainSettled(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.block()
		first := w.start(choose(termination.KindRebalance, kube.ActionDrain), func(o *kube.Options) { o.Timeout = 10 * time.Minute })
		w.RecommendRebalance(w.id)
		time.Sleep(10 * time.Second)
		w.ScheduleMaintenance(time.Now().Add(time.Hour), w.id)
		w.ScheduleMaintenance(time.Now().Add(fortnight), w.id)
		time.Sleep(time.Minute)
		allow()
		time.Sleep(time.Minute)
		require.Empty(t, w.PodsOn(w.node))
		for _, m := range w.maintenance() {
			assert.Equal(t, time.Until(m.Start) < time.Hour, m.State == kube.MaintenanceHandled)
		}

		first.stop()
		w.uncordon()
		w.start()
		time.Sleep(time.Minute)
		assert.False(t, w.cordoned())
	})
}
