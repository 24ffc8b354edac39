package asg_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
)

func (w scaling) protected() []string {
	return slices.DeleteFunc(w.Group("web").Instances, func(id string) bool { return !w.Instance(id).Protected })
}

func TestProtectReportsOnlyItsOwnChanges(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 60}, func(t *testing.T, w scaling) {
		_, err := w.another().Protect(t.Context(), "web", w.ids[:1])
		require.NoError(t, err)
		w.Inject(belaytest.LoseReply(protectCall).Once())
		changed, err := w.scaler.Protect(t.Context(), "web", w.ids)
		require.NoError(t, err)
		require.Equal(t, w.ids[1:], changed)
		require.Equal(t, w.ids, w.protected())
		require.True(t, w.cached().Instances[59].Protected)

		w.lag(time.Minute)
		w.Kill(w.ids[1])
		time.AfterFunc(10*time.Second, func() { w.lag(0) })
		_, err = w.scaler.Unprotect(t.Context(), "web", changed)
		require.NoError(t, err)
		w.survivors()
		require.Equal(t, w.ids[:1], w.protected())
	})
}

func TestFailedProtectIsUndoneOrNamed(t *testing.T) {
	for denials, left := range map[int]int{1: 0, 2: 49} {
		withScaler(t, belaytest.Group{Desired: 60}, func(t *testing.T, w scaling) {
			_, err := w.another().Protect(t.Context(), "web", w.ids[:1])
			require.NoError(t, err)
			w.Inject(belaytest.Deny(protectCall).Skip(1).Times(denials))
			_, err = w.scaler.Protect(t.Context(), "web", w.ids)
			require.ErrorIs(t, err, belay.ErrDenied)
			require.Equal(t, w.ids[:1+left], w.protected())
			if left > 0 {
				require.Contains(t, belay.Leftovers(err)[0].Remedy, "--no-protected-from-scale-in --instance-ids "+w.ids[1])
			}
		})
	}
}

func TestProtectRefusesWhatItCannotProtect(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 1}, func(t *testing.T, w scaling) {
		for id, class := range map[string]error{
			w.ScaleOut("web"): belay.ErrConflict, w.AddInstance(nil): belay.ErrNotFound,
			w.AddGroup(belaytest.Group{Name: "db", Desired: 1})[0]: belay.ErrInvalid,
		} {
			_, err := w.scaler.Protect(t.Context(), "web", []string{w.ids[0], id})
			require.ErrorIs(t, err, class)
			require.ErrorContains(t, err, id)
		}
		w.requireNoWrites(t)
	})
}

func TestUnprotectIsNotFooledByAReadFromBeforeTheLaunch(t *testing.T) {
	withScaler(t, belaytest.Group{}, func(t *testing.T, w scaling) {
		inc, err := w.scaler.Increase(t.Context(), "web", 1)
		require.NoError(t, err)
		changed, err := w.scaler.Protect(t.Context(), "web", inc.Launched)
		require.NoError(t, err)
		w.Inject(belaytest.Stale(describeCall, 30*time.Second).Once())
		_, err = w.scaler.Unprotect(t.Context(), "web", changed)
		require.NoError(t, err)
		require.Empty(t, w.protected())
	})
}

func TestProtectKnowsItsOwnChangesThoughReadsLag(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.lag(20 * time.Second)
		for range 2 {
			changed, err := w.scaler.Protect(t.Context(), "web", w.ids)
			require.NoError(t, err)
			time.Sleep(30 * time.Second)
			_, err = w.scaler.Unprotect(t.Context(), "web", changed)
			require.NoError(t, err)
			require.Empty(t, w.protected())
		}
	})
}

func TestProtectDoesNotClaimAnotherCallersProtectionThoughReadsLag(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.lag(20 * time.Second)
		_, err := w.scaler.Protect(t.Context(), "web", w.ids[:1])
		require.NoError(t, err)
		w.Inject(belaytest.LoseReply(protectCall).Once())
		changed, err := w.scaler.Protect(t.Context(), "web", w.ids)
		require.NoError(t, err)
		_, err = w.scaler.Unprotect(t.Context(), "web", changed)
		require.NoError(t, err)
		require.Equal(t, w.ids[:1], w.protected())
	})
}
