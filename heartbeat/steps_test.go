package heartbeat_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/heartbeat"
)

// aws/aws-node-termination-handler#1173
func TestStoppingTwiceIsHarmless(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		h, err := w.Start(t.Context(), w.action)
		require.NoError(t, err)
		time.Sleep(10 * time.Minute)
		h.Stop()
		h.Stop()
		require.ErrorIs(t, h.Context().Err(), context.Canceled)
		w.requireEnded(belaytest.ActionWaiting, "")
		w.requireSilence()
	})
}

func TestHandleCompletesAndStops(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		h, err := w.Start(t.Context(), w.action)
		require.NoError(t, err)
		require.ErrorIs(t, h.Complete(t.Context(), heartbeat.Leave), belay.ErrInvalid)
		time.Sleep(10 * time.Minute)
		require.NoError(t, h.Complete(t.Context(), heartbeat.Abandon))
		w.requireEnded(belaytest.ActionCompleted, belaytest.Abandon)
		w.requireSilence()
	})
}

func TestStepsHoldAnActionFromAnyProcess(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.action = heartbeat.Action{Group: " web", Hook: "drain\n", InstanceID: strings.ToUpper(w.action.InstanceID)}
		for range 10 {
			progress, err := newWorld(t, w.Cloud, w.state()).Beat(t.Context(), w.action)
			require.NoError(t, err)
			require.Equal(t, belay.Progress{RetryAfter: 20 * time.Second}, progress)
			time.Sleep(progress.RetryAfter)
		}
		require.NoError(t, w.Complete(t.Context(), w.action, heartbeat.Continue))
		w.requireEnded(belaytest.ActionCompleted, belaytest.Continue)

		require.ErrorIs(t, w.Complete(t.Context(), w.action, heartbeat.Continue), heartbeat.ErrLost)
		progress, err := w.Beat(t.Context(), w.action)
		require.ErrorIs(t, err, heartbeat.ErrLost)
		require.True(t, progress.Done)
	})
}

func TestOldTokenDoesNotTouchALaterAction(t *testing.T) {
	terminating(t, time.Minute, func(t *testing.T, w world) {
		w.action.Token = "11111111-1111-4111-8111-111111111111"
		require.ErrorIs(t, w.Complete(t.Context(), w.action, heartbeat.Continue), heartbeat.ErrLost)
		w.requireEnded(belaytest.ActionWaiting, "")
	})
}

// aws/aws-node-termination-handler#1116
func TestBadInputIsNamedBeforeAnyBeat(t *testing.T) {
	type action = heartbeat.Action
	type options = heartbeat.HoldOptions
	for says, spoil := range map[string]func(*action, *options){
		"Action.Group":                       func(a *action, _ *options) { a.Group = " " },
		"Action.Hook":                        func(a *action, _ *options) { a.Hook = strings.Repeat("h", 256) },
		"InstanceID or a Token":              func(a *action, _ *options) { a.InstanceID, a.Token = "", "" },
		"Interval: 1m0s is not below":        func(_ *action, o *options) { o.Interval = time.Minute },
		"Interval: -1s is negative":          func(_ *action, o *options) { o.Interval = -time.Second },
		"HookTimeout: -1ns":                  func(_ *action, o *options) { o.HookTimeout = -1 },
		"CompleteTimeout: -1ns":              func(_ *action, o *options) { o.CompleteTimeout = -1 },
		`FailureResult: "retry" is not Cont`: func(_ *action, o *options) { o.FailureResult = "retry" },
	} {
		terminating(t, time.Minute, func(t *testing.T, w world) {
			var spoilt options
			spoil(&w.action, &spoilt)
			opt := func(o *options) { *o = spoilt }
			_, startErr := w.Start(t.Context(), w.action, opt)
			_, beatErr := w.Beat(t.Context(), w.action, opt)
			for _, err := range []error{w.hold(w.never, opt), startErr, beatErr} {
				require.ErrorIs(t, err, belay.ErrInvalid)
				require.ErrorContains(t, err, says)
			}
			require.Empty(t, w.Calls(beat))
		})
	}
	terminating(t, time.Minute, func(t *testing.T, w world) { require.ErrorContains(t, w.hold(nil), "invalid work") })
}
