package termination_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
)

func oneAtATime(o *termination.Options) { o.Concurrency = 1 }

// aws/aws-node-termination-handler#307, aws/aws-node-termination-handler#367
func TestStateChangeAfterAHookIsNotASecondDrain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(10 * time.Second))
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Minute)
		assert.EqualValues(t, "terminated", w.Instance(w.ids[0]).State)
		assert.Len(t, w.worked(), 1)
		assert.Empty(t, w.queued())

		w.Kill(w.ids[1])
		time.Sleep(time.Minute)
		assert.Equal(t, []termination.Kind{termination.KindTerminate, termination.KindStateChange}, kinds(w.worked()))
	})
}

func TestNoticesForOneInstanceShareOnePieceOfWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(30 * time.Second))
		w.Interrupt(w.ids[0])
		time.Sleep(time.Second)
		w.RecommendRebalance(w.ids[0])
		w.ScaleIn(w.ids[0])
		time.Sleep(25 * time.Second)
		assert.Len(t, w.arrived(), 3)
		assert.Len(t, w.queued(), 3)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)

		time.Sleep(8 * time.Second)
		assert.Equal(t, []termination.Kind{termination.KindSpot}, kinds(w.worked()))
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.Empty(t, w.queued())
	})
}

func TestEarlierDeadlineShortensTheWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var running atomic.Int32
		w.start(func(ctx context.Context, n termination.Notice) error {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			deadline, _ := ctx.Deadline()
			assert.WithinDuration(t, n.Deadline, deadline, 0)
			defer time.Sleep(time.Second)
			return takes(time.Until(deadline)-time.Minute)(ctx, n)
		})
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Minute)
		w.Interrupt(w.ids[0])
		time.Sleep(65 * time.Second)
		assert.Equal(t, []termination.Kind{termination.KindTerminate, termination.KindSpot}, kinds(w.worked()))
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

func TestSkippedNoticeDoesNotCompleteAnothersHook(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.Kind == termination.KindSpot {
				return termination.SkipWork
			}
			return takes(time.Minute)(ctx, n)
		})
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Second)
		w.Interrupt(w.ids[0])
		time.Sleep(10 * time.Second)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		assert.Len(t, w.queued(), 1)
		time.Sleep(time.Minute)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

func TestMostUrgentWorkGoesFirstAndArrivalNeverWaits(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(20*time.Second), oneAtATime)
		for _, send := range []func(){
			func() { w.Interrupt(w.ids[0]) },
			func() { w.RecommendRebalance(w.ids[1]) },
			func() { w.ScaleIn(w.ids[2]) },
			func() { w.Interrupt(w.ids[3]) },
		} {
			send()
			time.Sleep(time.Second)
		}
		assert.Len(t, w.arrived(), 4)
		assert.Len(t, w.worked(), 1)
		time.Sleep(70 * time.Second)
		assert.Equal(t, []string{w.ids[0], w.ids[3], w.ids[2], w.ids[1]}, instances(w.worked()))
	})
}

func TestSpotWarningDisplacesWorkThatHasHours(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.Kind == termination.KindSpot {
				return nil
			}
			return takes(10*time.Minute)(ctx, n)
		}, oneAtATime)
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Minute)
		w.Interrupt(w.ids[1])
		time.Sleep(time.Second)
		assert.Equal(t, []string{w.ids[0], w.ids[1], w.ids[0]}, instances(w.worked()))
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
	})
}

func TestFailingWorkKeepsNoSlotBetweenAttempts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.Kind == termination.KindSpot {
				return fails(ctx, n)
			}
			return nil
		}, oneAtATime)
		w.Interrupt(w.ids[0])
		time.Sleep(time.Second)
		w.ScaleIn(w.ids[1])
		time.Sleep(time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

// aws/aws-node-termination-handler#510, aws/aws-node-termination-handler#903
func TestMaintenanceDueLaterIsHandedOverAndDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(nil)
		due := time.Now().Add(14 * 24 * time.Hour)
		w.ScheduleMaintenance(due, w.ids[:3]...)
		time.Sleep(5 * time.Second)
		require.ElementsMatch(t, w.ids[:3], instances(w.arrived()))
		for _, n := range w.arrived() {
			assert.True(t, n.Deadline.Equal(due))
		}
		assert.Empty(t, w.worked())
		assert.Empty(t, w.queued())
	})
}

func TestCancellingMaintenanceStopsItsWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(time.Hour))
		event := w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.ids[0])
		time.Sleep(5 * time.Second)
		w.CancelMaintenance(event)
		time.Sleep(5 * time.Second)
		assert.Len(t, w.worked(), 1)
		assert.True(t, w.arrived()[1].Cancelled)
		assert.Empty(t, w.queued())
		assert.Empty(t, w.warned())
	})
}

func TestLateNoticeGetsALastChanceUnlessTheInstanceMayBeBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i, action := range []string{"stop", "terminate"} {
			w.Send(w.url, eventAt(time.Now().Add(-time.Hour), spotEvent, `"instance-id":"`+w.ids[i]+`","instance-action":"`+action+`"`))
		}
		w.start(takes(30 * time.Second))
		time.Sleep(35 * time.Second)
		assert.Equal(t, []string{w.ids[1]}, instances(w.arrived()))
		assert.Empty(t, w.queued())
	})
}

func TestWorkThatBecomesUrgentWhileItWaitsDisplacesOther(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(takes(time.Hour), oneAtATime)
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Second)
		w.ScheduleMaintenance(time.Now().Add(20*time.Minute), w.ids[1])
		time.Sleep(15*time.Minute - 2*time.Second)
		assert.Len(t, w.worked(), 1)
		time.Sleep(4 * time.Second)
		assert.Equal(t, w.ids[:2], instances(w.worked()))
	})
}

func TestMaintenanceCancelledInTheSameBatchGetsNoWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.CancelMaintenance(w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.ids...))
		w.start(takes(time.Hour))
		time.Sleep(5 * time.Second)
		assert.Len(t, w.arrived(), 2*len(w.ids))
		assert.Empty(t, w.worked())
		assert.Empty(t, w.queued())
	})
}

func TestMaintenanceCancelledWhileArriveIsRetriedGetsNoWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.arrive = failsFor(20 * time.Minute)
		w.start(takes(time.Hour))
		event := w.ScheduleMaintenance(time.Now().Add(50*time.Minute), w.ids[0])
		time.Sleep(5 * time.Second)
		w.CancelMaintenance(event)
		time.Sleep(22 * time.Minute)
		assert.Empty(t, w.worked())
		assert.Empty(t, w.queued())
	})
}

func TestOnlyTheNewestWordOfMaintenanceGetsWork(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		began := time.Now()
		say := func(issued, start time.Duration, status string) int {
			w.Send(w.url, eventAt(began.Add(issued), "AWS Health Event", fmt.Sprintf(
				`"eventArn":"arn-1","service":"EC2","eventTypeCategory":"scheduledChange","statusCode":%q,"startTime":%q,"affectedEntities":[{"entityValue":%q}]`,
				status, began.Add(start).Format(time.RFC3339), w.ids[0])))
			time.Sleep(10 * time.Second)
			return len(w.worked())
		}
		w.start(nil)
		assert.Zero(t, say(time.Second, 72*time.Hour, "upcoming"))
		assert.Zero(t, say(0, 30*time.Minute, "upcoming"), "it has been put back since")
		assert.Zero(t, say(2*time.Second, 72*time.Hour, "closed"))
		assert.Equal(t, 1, say(3*time.Second, 30*time.Minute, "upcoming"), "it is on again")
	})
}
