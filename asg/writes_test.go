package asg_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func TestReadFromBeforeAnAutoscalersChangeDoesNotUndoOurs(t *testing.T) {
	for want, change := range map[int]func(*testing.T, scaling) error{
		9: func(t *testing.T, w scaling) error {
			_, err := w.scaler.Increase(t.Context(), "web", 1, func(o *asg.IncreaseOptions) { o.Timeout = 30 * time.Second })
			require.ErrorIs(t, err, belay.ErrTimeout) // nothing launches
			return nil
		},
		7: func(t *testing.T, w scaling) error {
			_, err := w.scaler.GiveUp(t.Context(), "web", 1)
			return err
		},
	} {
		withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
			w.FailLaunches("web", 0, "none left")
			w.SetDesired("web", 3)
			time.Sleep(20 * time.Second)
			w.SetDesired("web", 5)
			_, err := w.scaler.StartIncrease(t.Context(), "web", 3)
			require.NoError(t, err)
			w.Inject(belaytest.Stale(describeCall, 10*time.Second).Once())
			require.NoError(t, change(t, w))
			require.Equal(t, want, w.desired())
		})
	}
}

func TestOwnDecrementDoesNotHoldUpTheNextIncrease(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
		_, err := w.scaler.StartIncrease(t.Context(), "web", 3)
		require.NoError(t, err)
		_, err = w.scaler.Terminate(t.Context(), "web", w.ids[:1], decrement)
		require.NoError(t, err)
		_, err = w.scaler.StartIncrease(t.Context(), "web", 2)
		require.NoError(t, err)
		require.Equal(t, 9, w.desired())
	})
}

func TestLostIncreaseIsNotRepeatedOverOurOwnDecrement(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
		var terminating sync.WaitGroup
		w.Inject(belaytest.LoseReply(resizeCall).Once(), belaytest.After(resizeCall, func() {
			terminating.Go(func() {
				_, err := w.scaler.Terminate(t.Context(), "web", w.ids[:1], decrement)
				assert.NoError(t, err)
			})
		}).Once())
		_, err := w.scaler.Increase(t.Context(), "web", 1)
		terminating.Wait()
		require.Len(t, w.survivors(), 5)
		require.ErrorIs(t, err, belay.ErrConflict)
		require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
	})
}

func TestIncreaseDoesNotCountInstancesThatAStaleReadRevives(t *testing.T) {
	for name, tc := range map[string]struct {
		ours  bool
		pause time.Duration
	}{"ours, leaving": {true, 0}, "ours, gone": {true, 35 * time.Second}, "another's, leaving": {false, 0}} {
		t.Run(name, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 5}, func(t *testing.T, w scaling) {
				terminator := w.another()
				if tc.ours {
					terminator = w.scaler
				}
				_, err := terminator.Terminate(t.Context(), "web", w.ids[:2], decrement)
				require.NoError(t, err)
				time.Sleep(tc.pause)
				w.Inject(belaytest.Stale(describeCall, 50*time.Second).Skip(1).Once())

				inc, err := w.scaler.Increase(t.Context(), "web", 2)

				require.NoError(t, err)
				require.Equal(t, w.Group("web").Instances[3:], inc.Launched)
				require.EqualValues(t, "InService", w.Instance(inc.Launched[0]).Lifecycle)
			})
		})
	}
}

func TestHungCallDoesNotBlockTheGroup(t *testing.T) {
	for _, action := range []string{describeCall, listMembers, resizeCall, terminateCall, protectCall} {
		t.Run(action, func(t *testing.T) {
			withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
				w.Inject(belaytest.Delay(action, 24*time.Hour).Once())
				began := time.Now()
				_, err := w.scaler.Increase(t.Context(), "web", 1)
				require.NoError(t, err)
				_, err = w.scaler.Protect(t.Context(), "web", w.ids[1:2])
				require.NoError(t, err)
				_, err = w.scaler.Terminate(t.Context(), "web", []string{w.ids[0], w.AddInstance(nil)},
					func(o *asg.TerminateOptions) { o.IgnoreNotFound = true })
				require.NoError(t, err)
				require.Less(t, time.Since(began), 5*time.Minute)
				require.Equal(t, 4, w.desired())
				require.Equal(t, w.ids[1:2], w.protected())
				require.NotContains(t, w.survivors(), w.ids[0])
			})
		})
	}
}

func TestWriteThatTimesOutIsInDoubt(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Delay(terminateCall, time.Hour))
		report, err := w.scaler.StartTerminate(t.Context(), "web", w.ids[:1], decrement)
		require.ErrorIs(t, err, belay.ErrTimeout)
		require.Equal(t, asg.OutcomeUnknown, report.Results[0].Outcome)
		w.requireTrue(t, report, err)
	})
}
