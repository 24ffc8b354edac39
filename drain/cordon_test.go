package drain_test

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// cordon cordons node a from a process of its own.
func (w *world) cordon(o options) drain.Status {
	w.t.Helper()
	status, err := w.process().Cordon(w.t.Context(), "a", with(o))
	require.NoError(w.t, err)
	return status
}

func TestKeyedCordonIsLiftedOnlyWithItsKey(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		o := options{Key: "maintenance", Taint: true, ExcludeFromLoadBalancers: true}
		status := w.cordon(o)
		assert.True(t, status.Done && status.Changed)
		assert.Equal(t, 2, w.calls("*"))
		assert.False(t, w.cordon(o).Changed)
		assert.Equal(t, 3, w.calls("*"))
		time.Sleep(1000 * time.Hour)

		for _, other := range []options{{}, {Key: "other"}} {
			_, err := w.process().Uncordon(t.Context(), "a", with(other))
			assert.ErrorIs(t, err, belay.ErrConflict)
			_, err = w.drain(other)
			assert.ErrorIs(t, err, belay.ErrConflict)
			assertUnchanged(t, err)
		}
		w.assertHeld()
		assert.True(t, hasTaint(w.Node("a"), drain.TaintKey))

		for _, changes := range []bool{true, false} {
			status, err := w.process().Uncordon(t.Context(), "a", with(options{Key: "maintenance"}))
			require.NoError(t, err)
			assert.True(t, status.Done)
			assert.Equal(t, changes, status.Changed)
		}
		w.assertPristine("a")
	})
}

func TestUncordonLeavesACordonMadeByHand(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.EditNode("a", cordonByHand)
		w.mustDrain(options{})
		for range 2 {
			_, err := w.manager.Uncordon(t.Context(), "a")
			require.NoError(t, err)
			assert.True(t, w.Node("a").Spec.Unschedulable)
		}
		assert.Zero(t, w.mark())
	})
}

func TestOnlyOneOfTwoDrainsGetsTheNode(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		errs := make([]error, 2)
		var group sync.WaitGroup
		for i := range errs {
			group.Go(func() { _, errs[i] = w.process().Drain(t.Context(), "a") })
		}
		w.after(time.Second, func() {
			_, err := w.process().Uncordon(t.Context(), "a")
			assert.ErrorIs(t, err, belay.ErrConflict)
		})
		group.Wait()
		assert.NotEqual(t, errs[0] == nil, errs[1] == nil, errs)
		w.assertHeld()
	})
}

func TestRetryWithTheSameKeyTakesOverFromACrash(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.add(cluster.Workload{Name: "web"})
		w.cloud.Inject(belaytest.Crash(evictions).Once())
		o := options{Key: "task-7", Timeout: time.Minute, UndoTimeout: time.Second}
		_, err := w.drain(o)
		require.Error(t, err)

		_, err = w.process().Drain(t.Context(), "a", with(o))
		require.NoError(t, err)
		assert.Empty(t, w.left())
		_, err = w.process().Uncordon(t.Context(), "a", with(o))
		require.NoError(t, err)
		w.assertPristine("a")
	})
}

func TestFailedDrainLeavesACordonThatALaterAttemptTookOver(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(5*time.Second, func() { w.cordon(options{Key: "k"}) })
		_, err := w.drain(options{Key: "k", Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		w.assertHeld()
	})
}

func TestDoomedNodeIsTakenOverAndNeverUncordoned(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		w.after(5*time.Second, func() { w.cordon(options{Doomed: true, Key: "spot"}) })
		_, err := w.drain(brief)
		require.ErrorIs(t, err, drain.ErrDoomed)
		w.took(5 * time.Second)

		_, err = w.drain(options{Doomed: true, Key: "another replica", Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		_, err = w.drain(options{Key: "spot", Timeout: time.Minute})
		require.ErrorIs(t, err, belay.ErrTimeout)
		_, err = w.manager.Cordon(t.Context(), "a")
		require.ErrorIs(t, err, drain.ErrDoomed)
		_, err = w.manager.Uncordon(t.Context(), "a", with(options{Key: "spot", Doomed: true}))
		require.ErrorIs(t, err, drain.ErrDoomed)
		time.Sleep(1000 * time.Hour)
		_, err = w.manager.Recover(t.Context(), "a")
		require.ErrorIs(t, err, belay.ErrConflict)
		w.assertHeld()
		assert.True(t, w.mark().Doomed)

		// It has survived after all, and an admin says so.
		w.EditNode("a", uncordonByHand)
		_, err = w.manager.Uncordon(t.Context(), "a")
		require.NoError(t, err)
		w.assertPristine("a")
	})
}

func TestFailedDrainOfADoomedNodeNamesItsCordon(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		_, err := w.drain(options{Doomed: true, Timeout: time.Minute})
		assert.Equal(t, belay.LeftKept, failure(t, err).Left[0].State)
		w.assertHeld()
	})
}

func TestPinnedIdentityIsCheckedBeforeAnyChange(t *testing.T) {
	each(t, map[string]options{
		"UID":         {UID: "other", Doomed: true},
		"provider ID": {ProviderID: "aws:///us-east-1a/i-0bbbbbbbbbbbbbbbb", Doomed: true},
	}, func(t *testing.T, w *world, o options) {
		w.add(cluster.Workload{Name: "web"})
		_, err := w.drain(o)
		assert.ErrorIs(t, err, drain.ErrReplaced)
		_, err = w.manager.Cordon(t.Context(), "a", with(o))
		assert.ErrorIs(t, err, drain.ErrReplaced)
		w.assertNoWrites()
	})
}

func TestRecoverLiftsOnlyAnAbandonedCordon(t *testing.T) {
	each(t, map[string]func(*world){
		"a drain crashed": func(w *world) {
			w.add(cluster.Workload{Name: "web"})
			w.cloud.Inject(belaytest.CrashAfter(patches).Once())
			_, err := w.drain(options{Timeout: 9 * time.Minute, UndoTimeout: time.Minute, Taint: true})
			require.Error(w.t, err)
		},
		"a drained node expired": func(w *world) { w.mustDrain(options{Key: "k", ExpireAfter: 10 * time.Minute}) },
		"a cordon expired": func(w *world) {
			w.cordon(options{Key: "k", ExpireAfter: 10 * time.Minute, ExcludeFromLoadBalancers: true})
		},
	}, func(t *testing.T, w *world, arrange func(*world)) {
		arrange(w)
		time.Sleep(11*time.Minute - w.elapsed())
		assert.Equal(t, belay.MarkLive, w.mark().State, "clocks may be skewed")
		_, err := w.process().Recover(t.Context(), "a")
		require.ErrorIs(t, err, belay.ErrConflict)

		time.Sleep(2 * time.Minute)
		assert.Equal(t, belay.MarkAbandoned, w.mark().State)
		status, err := w.process().Recover(t.Context(), "a", with(options{DryRun: true}))
		require.NoError(t, err)
		assert.False(t, status.Changed)
		w.cloud.Inject(belaytest.LoseReply(patches).Once())
		status, err = w.process().Recover(t.Context(), "a")
		require.NoError(t, err)
		assert.True(t, status.Changed)
		w.assertPristine("a")
	})
}

func TestRecoverYieldsToAnOwnerThatComesBack(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		o := options{Key: "k", ExpireAfter: time.Minute}
		w.cordon(o)
		time.Sleep(time.Hour)
		w.cloud.Inject(belaytest.Before(patches, func() { w.cordon(o) }).Once())
		_, err := w.manager.Recover(t.Context(), "a")
		require.ErrorIs(t, err, belay.ErrConflict)
		assert.True(t, w.Node("a").Spec.Unschedulable)
	})
}

func TestAbandonedOrVoidCordonIsTakenOverWithItsParts(t *testing.T) {
	each(t, map[string]func(*world){
		"abandoned": func(*world) { time.Sleep(time.Hour) },
		"void":      func(w *world) { w.EditNode("a", uncordonByHand) },
	}, func(t *testing.T, w *world, lapse func(*world)) {
		w.cordon(options{Key: "old", ExpireAfter: time.Minute, Taint: true})
		lapse(w)
		w.mustDrain(options{})
		_, err := w.manager.Uncordon(t.Context(), "a")
		require.NoError(t, err)
		w.assertPristine("a")
	})
}

func TestUnreadableMarkIsReportedAndLeftAlone(t *testing.T) {
	const head = "v1:op=cordon:attempt=x:until=19990101T000000Z"
	each(t, map[string]string{
		"garbage": "?", "empty": "", "newer": "v2:op=cordon", "no time": head, "unknown part": head + ":added=cordon+spell:since=1",
	}, func(t *testing.T, w *world, text string) {
		w.EditNode("a", func(n *corev1.Node) { n.Spec.Unschedulable, n.Annotations[markKey] = true, text })
		assert.Equal(t, belay.MarkUnreadable, w.mark().State)
		assert.NotEmpty(t, w.mark().Problem)
		_, drained := w.drain(options{})
		_, lifted := w.manager.Uncordon(t.Context(), "a")
		_, recovered := w.manager.Recover(t.Context(), "a")
		for _, err := range []error{drained, lifted, recovered} {
			assert.ErrorIs(t, err, belay.ErrConflict)
		}
		w.assertNoWrites()

		w.cordon(options{Doomed: true})
		w.assertHeld()
	})
}

func TestMarksMatchTheGoldenFile(t *testing.T) {
	golden, err := os.ReadFile("testdata/marks.golden")
	require.NoError(t, err)
	lines := strings.Fields(string(golden))
	cases := []options{{}, {Key: "cycle", ExpireAfter: time.Hour, Taint: true, ExcludeFromLoadBalancers: true}, {Doomed: true}}
	require.Len(t, lines, len(cases))
	for i, o := range cases {
		simulate(t, func(t *testing.T, w *world) {
			w.cordon(o)
			written := w.mark()
			attempt := regexp.MustCompile(`attempt=\w{16}:`)
			assert.Equal(t, lines[i], attempt.ReplaceAllString(w.Node("a").Annotations[markKey], "attempt=k3j5h2g7f4d6s2a7:"))

			w.EditNode("a", func(n *corev1.Node) { n.Annotations[markKey] = lines[i] })
			assert.Equal(t, written, w.mark())
			assert.Equal(t, o.Key != "", w.mark().HasKey("cycle"))
			assert.True(t, w.start.Equal(w.mark().Since))
		})
	}
	assert.Zero(t, drain.ReadMark(nil))
}
