package asg_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

// withShortage has six instances running of seven desired, until launch is called.
func withShortage(t *testing.T, test func(t *testing.T, w scaling, launch func())) {
	t.Helper()
	withScaler(t, belaytest.Group{Desired: 6}, func(t *testing.T, w scaling) {
		launch := w.FailLaunches("web", 0, "none left")
		w.SetDesired("web", 7)
		time.Sleep(150 * time.Second)
		require.NoError(t, w.cache.Refresh(t.Context()))
		test(t, w, launch)
	})
}

func TestGiveUpDropsOnlyWhatNeverLaunched(t *testing.T) {
	for name, fault := range map[string]belaytest.Fault{
		"lost reply": belaytest.LoseReply(resizeCall).Once(), "throttled": belaytest.Throttle("*").Share(0.5),
	} {
		t.Run(name, func(t *testing.T) {
			withShortage(t, func(t *testing.T, w scaling, _ func()) {
				w.Inject(fault)
				given, err := w.scaler.GiveUp(t.Context(), "web", 3)
				require.NoError(t, err)
				require.Equal(t, []int{7, 6, 6, 6}, []int{given.From, given.To, w.desired(), w.cached().Desired})
				require.Equal(t, w.ids, w.survivors())
			})
		})
	}
}

// kubernetes/autoscaler#5829, kubernetes/autoscaler#10147
func TestLaunchJustAsItIsGivenUpKillsNoBusyNode(t *testing.T) {
	for name, stage := range map[string]func(*testing.T, scaling, func()){
		"after the cache's refresh": func(_ *testing.T, _ scaling, launch func()) { launch() },
		"hidden from a stale read": func(_ *testing.T, w scaling, launch func()) {
			launch()
			w.Inject(belaytest.Stale(describeCall, 30*time.Second).Once())
		},
		"known only from its activity": func(_ *testing.T, w scaling, launch func()) {
			w.Configure(func(o *belaytest.Options) { o.LaunchTime = 5 * time.Minute })
			launch()
			w.Inject(belaytest.Stale(describeCall, 100*time.Second))
		},
		"between the read and the write": func(_ *testing.T, w scaling, launch func()) {
			w.Configure(func(o *belaytest.Options) { o.ScalingDelay = 5 * time.Second })
			w.Inject(belaytest.Before(resizeCall, launch).Once())
		},
	} {
		t.Run(name, func(t *testing.T) {
			withShortage(t, func(t *testing.T, w scaling, launch func()) {
				stage(t, w, launch)
				given, err := w.scaler.GiveUp(t.Context(), "web", 1)
				require.NoError(t, err)
				require.Equal(t, []int{7, 7, 7}, []int{given.To, w.desired(), w.cached().Desired})
				require.Subset(t, w.survivors(), w.ids)
			})
		})
	}
}

func TestGiveUpNamesAnInstanceThatAWSWasQuickToTake(t *testing.T) {
	withShortage(t, func(t *testing.T, w scaling, launch func()) {
		w.Configure(func(o *belaytest.Options) { o.BalanceZones = false }) // so that the oldest goes
		w.Inject(belaytest.Before(resizeCall, launch).Once())
		_, err := w.scaler.GiveUp(t.Context(), "web", 1)
		require.ErrorIs(t, err, belay.ErrConflict)
		require.NotContains(t, w.survivors(), belay.Leftovers(err)[0].Resource.ID)
		require.Equal(t, w.ids[0], belay.Leftovers(err)[0].Resource.ID)
	})
}

func TestProtectionClosesTheWindowOfGivingUp(t *testing.T) {
	withShortage(t, func(t *testing.T, w scaling, launch func()) {
		w.Inject(belaytest.Before(resizeCall, launch).Once())
		changed, err := w.scaler.Protect(t.Context(), "web", w.ids)
		require.NoError(t, err)
		_, err = w.scaler.GiveUp(t.Context(), "web", 1)
		require.NoError(t, err)
		_, err = w.scaler.Unprotect(t.Context(), "web", changed)
		require.NoError(t, err)
		require.Equal(t, w.ids, w.survivors())
	})
}

func TestUnclearGiveUpIsNamedAndNotRepeated(t *testing.T) {
	withShortage(t, func(t *testing.T, w scaling, _ func()) {
		w.Inject(belaytest.Fail(resizeCall).Once())
		_, err := w.scaler.GiveUp(t.Context(), "web", 1)
		require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
		require.Equal(t, 7, w.desired())
	})
}

func TestGiveUpKeepsToTheMinimum(t *testing.T) {
	withShortage(t, func(t *testing.T, w scaling, _ func()) {
		w.UpdateGroup("web", func(g *belaytest.Group) { g.Min = 7 })
		_, err := w.scaler.GiveUp(t.Context(), "web", 1, func(o *asg.GiveUpOptions) { o.Timeout = time.Second })
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "below the minimum, 7")
		w.requireNoWrites(t)
	})
}

func TestCapacityThatAWSHasNotComeToYetIsNotGivenUp(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 6}, func(t *testing.T, w scaling) {
		w.Configure(func(o *belaytest.Options) { o.ScalingDelay = 20 * time.Second })
		w.SetDesired("web", 7)
		_, err := w.scaler.GiveUp(t.Context(), "web", 1)
		require.NoError(t, err)
		require.Equal(t, 7, w.desired())
	})
}

func TestCancelledGiveUpStillMakesRoomForALaunch(t *testing.T) {
	withShortage(t, func(t *testing.T, w scaling, launch func()) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.Configure(func(o *belaytest.Options) { o.ScalingDelay = 5 * time.Second })
		w.Inject(belaytest.Before(resizeCall, launch).Once(), belaytest.After(resizeCall, cancel).Once())
		given, err := w.scaler.GiveUp(ctx, "web", 1)
		require.Subset(t, w.survivors(), w.ids)
		require.NoError(t, err)
		require.Equal(t, []int{7, 7}, []int{given.To, w.desired()})
	})
}

func TestGiveUpNamesTheVictimWhateverBefallsRaisingTheSizeBack(t *testing.T) {
	for name, tc := range map[string]struct {
		fault   belaytest.Fault
		desired int
	}{
		"denied":       {belaytest.Deny(resizeCall), 6},
		"lost reply":   {belaytest.LoseReply(resizeCall), 7},
		"server error": {belaytest.Fail(resizeCall), 7}, // the victim has gone by the time of the repeat
	} {
		t.Run(name, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 6, Protect: true}, func(t *testing.T, w scaling) {
				_, err := w.another().Unprotect(t.Context(), "web", w.ids[:1])
				require.NoError(t, err)
				launch := w.FailLaunches("web", 0, "none left")
				w.SetDesired("web", 8)
				w.Inject(belaytest.Before(resizeCall, launch).Once(), tc.fault.Skip(1).Once())

				_, err = w.scaler.GiveUp(t.Context(), "web", 2)

				require.Error(t, err)
				require.Equal(t, w.ids[0], belay.Leftovers(err)[0].Resource.ID)
				require.Len(t, belay.Leftovers(err), 2, "the victim, and the size")
				require.Equal(t, []int{tc.desired, tc.desired}, []int{w.desired(), w.cached().Desired})
				require.NotContains(t, w.survivors(), w.ids[0])
			})
		})
	}
}
