package termination_test

import (
	"bytes"
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/termination"
)

func TestHookAndMessageAreHeldUntilTheWorkEnds(t *testing.T) {
	for _, delivery := range []belaytest.Delivery{belaytest.ViaEventBridge, belaytest.ViaHook, belaytest.ViaSNS} {
		inWorldWith(t, belaytest.Queue{Delivery: delivery}, func(t *testing.T, w *world) {
			w.start(takes(3 * time.Minute))
			w.ScaleIn(w.ids[0])

			time.Sleep(179 * time.Second)
			assert.Equal(t, belaytest.ActionWaiting, w.action().State)
			require.Len(t, w.queued(), 1)
			assert.Equal(t, 1, w.queued()[0].Receives)
			assert.Equal(t, w.action().Started.Add(100*time.Minute).UTC(), w.worked()[0].Deadline.UTC())

			time.Sleep(5 * time.Second)
			assert.Equal(t, belaytest.ActionCompleted, w.action().State)
			assert.Equal(t, belaytest.Continue, w.action().Result)
			assert.Empty(t, w.queued())
			assert.Empty(t, w.warned())
		})
	}
}

func TestMessageOutlivesAFailedCompletion(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		allow := w.Inject(belaytest.Deny("autoscaling:CompleteLifecycleAction"))
		w.start(nil)
		w.ScaleIn(w.ids[0])
		time.Sleep(10 * time.Second)
		assert.Len(t, w.queued(), 1)
		require.ErrorIs(t, w.warned()[0].Err, belay.ErrDenied)

		allow()
		time.Sleep(30 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.Empty(t, w.queued())
	})
}

// keikoproj/lifecycle-manager#189
func TestFailedWorkIsRetriedUnderTheSameHold(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(failsFor(5 * time.Minute))
		w.ScaleIn(w.ids[0])
		time.Sleep(299 * time.Second)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		assert.Len(t, w.arrived(), 1)

		time.Sleep(30 * time.Second)
		assert.Equal(t, belaytest.Continue, w.action().Result)
		assert.Empty(t, w.queued())
	})
}

// bubbled counts the simulation's goroutines. The runtime's own count includes
// others that come and go, such as finalizers.
func bubbled() int {
	synctest.Wait()
	stacks := make([]byte, 1<<20)
	return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("synctest bubble"))
}

// aws/aws-node-termination-handler#1173
func TestHundredFailuresLeaveNoGoroutineAndNoBeat(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(fails, func(o *termination.Options) { o.Timeout = 30 * time.Minute })
		time.Sleep(time.Second)
		idle := bubbled()
		w.ScaleIn(w.ids[0])

		time.Sleep(30*time.Minute + time.Second)
		assert.Greater(t, len(w.worked()), 100)
		beats := len(w.Calls(beat))
		assert.InDelta(t, 90, beats, 3, "one stream of beats, 20 s apart")
		assert.LessOrEqual(t, bubbled(), idle)
		require.ErrorIs(t, w.warned()[0].Err, errBroken)
		assert.Len(t, belay.Leftovers(w.warned()[0].Err), 1)

		time.Sleep(10 * time.Minute)
		assert.Len(t, w.Calls(beat), beats)
		assert.Equal(t, belaytest.ActionTimedOut, w.action().State)
		assert.Contains(t, w.queued()[0].Body, w.action().Token)
	})
}

// aws/aws-node-termination-handler#1173
func TestRedeliveriesAndDuplicatesShareOneHold(t *testing.T) {
	inWorldWith(t, belaytest.Queue{Duplicates: 1}, func(t *testing.T, w *world) {
		w.start(takes(5 * time.Minute))
		time.Sleep(time.Second)
		w.Inject(belaytest.Deny("sqs:ChangeMessageVisibility"))
		w.ScaleIn(w.ids[0])
		time.Sleep(290 * time.Second)
		assert.Greater(t, w.queued()[0].Receives, 5)

		time.Sleep(15 * time.Second)
		assert.InDelta(t, 16, w.action().Beats, 1)
		assert.Len(t, w.worked(), 1)
		assert.Empty(t, w.queued(), "deleted by their latest receipts")
	})
}

func TestTimeoutResultEndsTheAction(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(fails, func(o *termination.Options) { o.Timeout, o.TimeoutResult = time.Minute, " abandon" })
		w.ScaleIn(w.ids[0])
		time.Sleep(65 * time.Second)
		assert.WithinDuration(t, w.action().Ended, w.worked()[0].Deadline, time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
		assert.Equal(t, belaytest.Abandon, w.action().Result)
		require.ErrorIs(t, w.warned()[0].Err, errBroken)
		for _, m := range w.queued() {
			assert.NotContains(t, m.Body, w.action().Token)
		}
	})
}

func TestEachKindOfHookHasItsOwnTimeoutResult(t *testing.T) {
	for _, launches := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddGroup(belaytest.Group{Name: "new", Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching}}})
			w.scope = termination.Scope{Groups: []string{"web", "new"}, Hooks: []string{"drain", "ready"}}
			w.start(fails, func(o *termination.Options) {
				o.Timeout, o.LaunchTimeout = time.Minute, time.Minute
				if launches {
					o.LaunchTimeoutResult = "continue"
				} else {
					o.TimeoutResult = "continue"
				}
			})
			w.ScaleIn(w.ids[0])
			w.ScaleOut("new")
			time.Sleep(3 * time.Minute)
			require.Len(t, w.LifecycleActions(), 2)
			for _, a := range w.LifecycleActions() {
				assert.Equal(t, launches == (a.Hook == "ready"), a.Result == belaytest.Continue, a.Hook)
			}
		})
	}
}

// spacelift-io/terraform-aws-spacelift-workerpool-on-ec2#197
func TestReplayedMessageStartsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.ScaleIn(w.ids[0])
		replay := w.queued()[0].Body
		w.start(nil)
		time.Sleep(5 * time.Second)
		w.Send(w.url, replay)
		time.Sleep(5 * time.Second)
		assert.Len(t, w.arrived(), 1)
		assert.Empty(t, w.queued())
	})
}

func TestLostActionStopsTheWorkAndIsReported(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.Kind == termination.KindStateChange {
				return termination.SkipWork
			}
			return takes(time.Hour)(ctx, n)
		})
		w.ScaleIn(w.ids[0])
		time.Sleep(time.Minute)
		w.Kill(w.ids[0])
		time.Sleep(time.Minute)
		require.ErrorIs(t, w.warned()[0].Err, heartbeat.ErrLost)
		assert.Empty(t, w.queued())
	})
}

func TestShutdownHandsOverAtOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first := w.start(takes(time.Hour), func(o *termination.Options) { o.TimeoutResult = heartbeat.Abandon })
		w.ScaleIn(w.ids[0])
		time.Sleep(15 * time.Second)
		first.stop()
		beats := w.action().Beats
		assert.False(t, w.queued()[0].Hidden)
		time.Sleep(25 * time.Second)
		assert.Equal(t, beats, w.action().Beats)
		assert.Empty(t, w.warned())

		w.start(nil)
		time.Sleep(time.Second)
		assert.Equal(t, belaytest.Continue, w.action().Result)
	})
}

func TestMessageStaysHiddenWhileWorkIsSlowToStop(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		r := w.start(func(context.Context, termination.Notice) error {
			time.Sleep(time.Minute)
			return nil
		})
		w.RecommendRebalance(w.ids[0])
		time.Sleep(time.Second)
		r.stop()
		assert.Empty(t, w.queued(), "work that finished is acknowledged")
	})
}

func TestLaunchesNeitherMergeWithTerminationsNorDelayThem(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "new", Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching}}})
		w.scope = termination.Scope{Groups: []string{"new"}, Hooks: []string{"ready"}}
		w.start(func(ctx context.Context, n termination.Notice) error {
			if n.Kind == termination.KindLaunch {
				return takes(5*time.Minute)(ctx, n)
			}
			return nil
		}, func(o *termination.Options) { o.Concurrency = 1 })
		id := w.ScaleOut("new")
		time.Sleep(70 * time.Second)
		w.RecommendRebalance(id)
		time.Sleep(5 * time.Second)
		assert.Equal(t, []termination.Kind{termination.KindLaunch, termination.KindRebalance}, kinds(w.worked()))
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)

		time.Sleep(5 * time.Minute)
		assert.EqualValues(t, "InService", w.Instance(id).Lifecycle)
	})
}

func TestDryRunChangesNothingInAWS(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(nil, func(o *termination.Options) { o.DryRun, o.DeleteUnreadable = true, true })
		w.ScaleIn(w.ids[0])
		w.Send(w.url, testNotification)
		w.Send(w.url, "junk")
		time.Sleep(50 * time.Second)
		assert.Len(t, w.worked(), 1)
		assert.Empty(t, w.Calls("autoscaling:*"))
		assert.Len(t, w.queued(), 3)
	})
}
