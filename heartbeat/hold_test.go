package heartbeat_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

var errDrain = errors.New("drain failed")

func failing(context.Context) error { return errDrain }

// aws/aws-node-termination-handler#493
func TestWorkLongerThanTheHookIsHeldAndCompletedOnce(t *testing.T) {
	terminating(t, 2*time.Hour, func(t *testing.T, w world) {
		require.NoError(t, w.hold(workFor(3*time.Hour)))
		w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
		require.Len(t, w.Calls(complete), 1)
		require.InDelta(t, 5.5, w.state().Beats, 0.5, "one at the start, then every 40 minutes")
		w.requireSilence()
	})
}

// aws/aws-node-termination-handler#1173
func TestNoBeatOutlivesAHundredFailedAttempts(t *testing.T) {
	terminating(t, 5*time.Minute, func(t *testing.T, w world) {
		for range 100 {
			require.ErrorIs(t, w.hold(failing, every(30*time.Second)), errDrain)
			time.Sleep(20 * time.Second)
		}
		require.Equal(t, 100, w.state().Beats)
		w.requireSilence()
	})
}

// aws/aws-node-termination-handler#1173
func TestCancellationAndPanicStopTheBeats(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Minute, cancel)
		require.ErrorIs(t, w.Hold(ctx, w.action, workFor(time.Hour)), context.Canceled)
		require.PanicsWithValue(t, "bug", func() {
			_ = w.hold(func(context.Context) error { panic("bug") }, onFailure(heartbeat.Abandon))
		})
		w.requireEnded(belaytest.ActionWaiting, "")
		w.requireSilence()
	})
}

func TestFailedWorkLeavesTheActionWaitingAndNamesIt(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		err := w.hold(failing)
		require.ErrorIs(t, err, errDrain)
		w.requireEnded(belaytest.ActionWaiting, "")
		left := belay.Leftovers(err)
		require.Len(t, left, 1)
		require.Equal(t, belay.Resource{Kind: belay.KindLifecycleAction, Scope: "web/drain", ID: w.action.InstanceID}, left[0].Resource)
		require.Contains(t, left[0].Remedy, "complete-lifecycle-action --auto-scaling-group-name web --lifecycle-hook-name drain")
	})
}

func TestLaunchHookEndsAsTheWorkAndOnFailureSay(t *testing.T) {
	for name, c := range map[string]struct {
		work      func(context.Context) error
		onFailure heartbeat.Result
		want      types.LifecycleState
	}{
		"success":  {workFor(time.Hour), heartbeat.Abandon, types.LifecycleStateInService},
		"leave":    {failing, heartbeat.Leave, types.LifecycleStatePendingWait},
		"continue": {failing, heartbeat.Continue, types.LifecycleStateInService},
		"abandon":  {failing, " abandon\n", types.LifecycleStateTerminating},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := belaytest.New()
				cloud.AddGroup(belaytest.Group{Name: "web", Hooks: []belaytest.Hook{{Name: "warm", Transition: belaytest.Launching, Timeout: time.Minute}}})
				id := cloud.ScaleOut("web")
				time.Sleep(time.Minute)
				w := newWorld(t, cloud, cloud.LifecycleActions()[0])

				err := w.hold(c.work, onFailure(c.onFailure))

				require.Equal(t, name != "success", errors.Is(err, errDrain), err)
				require.Equal(t, c.want, cloud.Instance(id).Lifecycle)
				cloud.DeleteGroup("web")
			})
		})
	}
}

func TestFailedAbandonDoesNotMaskTheWorksError(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny(complete))
		err := w.hold(failing, onFailure(heartbeat.Abandon))
		require.ErrorIs(t, err, errDrain)
		require.ErrorIs(t, belay.Leftovers(err)[0].Reason, belay.ErrDenied)
	})
}

// keikoproj/lifecycle-manager#69
func TestWorkIsToldOfTheGlobalTimeout(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		time.Sleep(10 * time.Second) // the message was slow
		err := w.hold(func(ctx context.Context) error {
			deadline, ok := ctx.Deadline()
			require.True(t, ok)
			require.Equal(t, w.action.Started.Add(50*time.Minute), deadline)
			<-ctx.Done()
			require.ErrorIs(t, context.Cause(ctx), heartbeat.ErrExpired)
			return ctx.Err()
		})
		require.ErrorIs(t, err, heartbeat.ErrExpired)
		require.False(t, belay.Retryable(err))
		require.Equal(t, 50*time.Minute, w.state().Ended.Sub(w.action.Started))
		require.ErrorIs(t, w.hold(w.never), heartbeat.ErrExpired)
		w.requireSilence()
	})
}

func TestWorkThatIgnoresTheDeadlineIsNotASuccess(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		err := w.hold(func(context.Context) error { time.Sleep(time.Hour); return nil })
		require.ErrorIs(t, err, heartbeat.ErrExpired)
		require.ErrorIs(t, err, heartbeat.ErrNotCompleted)
	})
}

func TestReplayedMessageStartsNothing(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		require.NoError(t, w.hold(workFor(0)))
		err := w.hold(w.never)
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.False(t, belay.Retryable(err))
	})
}

func TestLosingTheActionCancelsTheWork(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		time.AfterFunc(5*time.Minute, func() { w.Kill(w.action.InstanceID) })
		err := w.hold(workFor(time.Hour), onFailure(heartbeat.Abandon))
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.Empty(t, belay.Leftovers(err))
		require.Less(t, time.Since(w.state().Ended), 21*time.Second)
		require.Empty(t, w.Calls(complete))
	})
}

// spacelift-io/terraform-aws-spacelift-workerpool-on-ec2#197
func TestNoActiveActionAtCompletionIsFinal(t *testing.T) {
	terminating(t, time.Hour, func(t *testing.T, w world) {
		err := w.hold(func(context.Context) error { w.Kill(w.action.InstanceID); return nil })
		require.ErrorIs(t, err, heartbeat.ErrNotCompleted)
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.False(t, belay.Retryable(err))
		require.Len(t, w.Calls(complete), 1)
		w.requireSilence()
	})
}

func TestCompletionSurvivesFaults(t *testing.T) {
	for name, fault := range map[string]belaytest.Fault{
		"lost reply":                       belaytest.LoseReply(complete).Once(),
		"hung call":                        belaytest.Delay(complete, time.Hour).Once(),
		"throttled for longer than a hook": belaytest.Throttle(complete).Times(11),
	} {
		t.Run(name, func(t *testing.T) {
			terminating(t, 30*time.Second, func(t *testing.T, w world) {
				w.Inject(fault)
				require.NoError(t, w.hold(workFor(time.Minute)))
				w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
			})
		})
	}
}

func TestWorkDoneButCompletionFailedIsItsOwnError(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.Deny(complete), belaytest.Fail(complete)} {
		terminating(t, time.Minute, func(t *testing.T, w world) {
			w.Inject(fault)
			err := w.hold(workFor(0))
			require.ErrorIs(t, err, heartbeat.ErrNotCompleted)
			require.ErrorContains(t, err, complete)
			require.Len(t, belay.Leftovers(err), 1)
			w.requireSilence()
		})
	}
}

func TestWorkDoneAsTheContextEndsIsStillCompleted(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, w.Hold(ctx, w.action, func(context.Context) error { cancel(); return nil }))
		w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)
	})
}

func TestHookThatLapsesDuringAnUnansweredCompletionIsNotASuccess(t *testing.T) {
	terminating(t, 30*time.Second, func(t *testing.T, w world) {
		err := w.hold(func(context.Context) error {
			time.AfterFunc(time.Minute, w.Inject(belaytest.Fail("*")))
			return nil
		})
		w.requireEnded(belaytest.ActionTimedOut, belaytest.Abandon)
		require.ErrorIs(t, err, heartbeat.ErrNotCompleted)
		require.ErrorIs(t, err, heartbeat.ErrLost)
	})
}

func TestInnerHoldDoesNotTakeTheOutersLossForItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Minute}}})
		w, inner := newWorld(t, cloud, cloud.ScaleIn(ids[0])[0]), actionOf(cloud.ScaleIn(ids[1])[0])
		time.AfterFunc(time.Minute, func() { cloud.Kill(ids[0]) })

		err := w.hold(func(ctx context.Context) error {
			return w.Hold(ctx, inner, workFor(time.Hour), onFailure(heartbeat.Abandon))
		})

		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.Equal(t, belaytest.ActionCompleted, cloud.LifecycleActions()[1].State)
	})
}
