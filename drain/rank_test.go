package drain_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/mark"
)

var (
	advice  = options{Advice: true, Key: "rebalance"}
	removal = options{Key: "roll", ExpireAfter: 5 * time.Minute, Taint: true, ExcludeFromLoadBalancers: true}
)

// uncordon uncordons node a from a process of its own.
func (w *world) uncordon(o options) drain.Status {
	w.t.Helper()
	status, err := w.process().Uncordon(w.t.Context(), "a", with(o))
	require.NoError(w.t, err)
	return status
}

func (w *world) recover() {
	w.t.Helper()
	require.True(w.t, w.mark().Recoverable())
	status, err := w.process().Recover(w.t.Context(), "a")
	require.NoError(w.t, err)
	assert.True(w.t, status.Changed)
}

func (w *world) assertNodeIs(before *corev1.Node) {
	w.t.Helper()
	after := w.Node("a")
	assert.Equal(w.t, before.Spec.Unschedulable, after.Spec.Unschedulable)
	assert.ElementsMatch(w.t, before.Spec.Taints, after.Spec.Taints)
	assert.Equal(w.t, before.Labels, after.Labels)
	assert.Equal(w.t, before.Annotations, after.Annotations)
}

func TestOnlyAHigherRankTakesACordonOver(t *testing.T) {
	ranks := []drain.Rank{drain.RankAdvice, drain.RankRemoval, drain.RankDoomed}
	ask := func(rank drain.Rank, key string) options {
		return options{Key: key, Advice: rank == drain.RankAdvice, Doomed: rank == drain.RankDoomed}
	}
	for i, first := range ranks {
		for j, second := range ranks {
			t.Run(fmt.Sprint(second, " on ", first), func(t *testing.T) {
				simulate(t, func(t *testing.T, w *world) {
					w.cordon(ask(first, "first"))
					before := w.Node("a")

					_, err := w.manager.Cordon(t.Context(), "a", with(ask(second, "second")))

					assert.Equal(t, ranks[max(i, j)], w.mark().Rank)
					if j > i || second == drain.RankDoomed {
						require.NoError(t, err)
					} else {
						assert.ErrorIs(t, err, drain.ErrClaimed)
						assert.ErrorIs(t, err, belay.ErrConflict)
						w.assertNodeIs(before)
					}
					if j > i {
						_, err = w.manager.Evict(t.Context(), "a", with(ask(first, "first")))
						assert.ErrorIs(t, err, drain.ErrClaimed)
						assert.ErrorIs(t, err, drain.ErrNotCordoned)
					}
				})
			})
		}
	}
}

func TestEveryUndoOfARemovalGivesTheAdviceBack(t *testing.T) {
	undos := map[string]func(*world){
		"a failed drain": func(w *world) {
			w.addStuck()
			_, err := w.drain(brief)
			require.ErrorIs(w.t, err, belay.ErrTimeout)
			assert.Empty(w.t, belay.Leftovers(err))
		},
		"Uncordon, twice": func(w *world) {
			w.cordon(removal)
			time.Sleep(time.Minute)
			w.mustDrain(removal)
			assert.True(w.t, w.uncordon(removal).Changed)
			assert.False(w.t, w.uncordon(removal).Changed)
		},
		"Recover, with a lost reply": func(w *world) {
			w.cordon(removal)
			time.Sleep(10 * time.Minute)
			w.cloud.Inject(belaytest.LoseReply(patches).Once())
			w.recover()
		},
		"the removal that took over an abandoned one": func(w *world) {
			w.cordon(removal)
			time.Sleep(10 * time.Minute)
			w.cordon(options{Key: "next"})
			w.uncordon(options{Key: "next"})
		},
		"a failed drain under the advice's key": func(w *world) {
			w.addStuck()
			_, err := w.drain(options{Key: advice.Key, Timeout: time.Minute, Taint: true})
			require.ErrorIs(w.t, err, belay.ErrTimeout)
		},
	}
	each(t, undos, func(_ *testing.T, w *world, undo func(*world)) {
		w.cordon(advice)
		before := w.Node("a")
		undo(w)
		w.assertNodeIs(before)

		time.Sleep(33 * time.Minute)
		w.recover()
		w.assertPristine("a")
	})
}

func TestAdviceThatNoLongerStandsIsNotGivenBack(t *testing.T) {
	each(t, map[string]func(*world){
		"expired":            func(*world) { time.Sleep(31 * time.Minute) },
		"uncordoned by hand": func(w *world) { w.EditNode("a", uncordonByHand) },
		"withdrawn": func(w *world) {
			w.uncordon(advice)
			assert.True(w.t, w.Node("a").Spec.Unschedulable)
			assert.True(w.t, w.mark().HasKey("roll"))
		},
	}, func(_ *testing.T, w *world, lapse func(*world)) {
		w.cordon(options{Advice: true, Key: advice.Key, Taint: true})
		w.cordon(options{Key: "roll"})
		lapse(w)
		w.uncordon(options{Key: "roll"})
		w.assertPristine("a")
	})
}

func TestOneKeyRaisesItsAdviceAndNeverLowersItsCordon(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cordon(advice)
		w.cordon(options{Key: advice.Key})
		_, err := w.manager.Cordon(t.Context(), "a", with(advice))
		require.ErrorIs(t, err, drain.ErrClaimed)
		assert.Equal(t, drain.RankRemoval, w.mark().Rank)
		w.assertHeld()
		w.uncordon(options{Key: advice.Key})
		w.assertPristine("a")
	})
}

// aws/aws-node-termination-handler#321
func TestAdviceExpiresUnlessItIsRenewed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		for range 3 {
			w.cordon(advice)
			time.Sleep(29 * time.Minute)
			assert.False(t, w.mark().Recoverable())
			_, err := w.process().Recover(t.Context(), "a")
			require.ErrorIs(t, err, belay.ErrConflict)
		}
		time.Sleep(4 * time.Minute)
		w.recover()
		w.assertPristine("a")
	})
}

func TestCordonMadeByHandOutlastsEveryRank(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.EditNode("a", cordonByHand)
		before := w.Node("a")
		w.cordon(advice)
		w.cordon(removal)
		w.uncordon(removal)
		time.Sleep(time.Hour)
		w.recover()
		w.assertNodeIs(before)
	})
}

func TestMarksFromBeforeRanksKeepTheirMeaning(t *testing.T) {
	type stored struct {
		key, rest string
		rank      drain.Rank
	}
	each(t, map[string]stored{
		"a rebalance recommendation": {"belay/termination", "added=cordon", drain.RankAdvice},
		"a cordon for maintenance":   {"belay/termination/maintenance", "added=cordon", drain.RankAdvice},
		"a drain for the warm pool":  {"belay/termination", "added=cordon+label", drain.RankRemoval},
		"a drain for maintenance":    {"belay/termination/maintenance", "added=cordon+label", drain.RankRemoval},
		"a Spot warning":             {"belay/termination", "added=cordon:doomed=true", drain.RankDoomed},
		"a caller's own":             {"mine", "added=cordon", drain.RankRemoval},
	}, func(t *testing.T, w *world, s stored) {
		text := "v1:op=cordon:attempt=k3j5h2g7f4d6s2a7:until=held:" + s.rest + ":key=" + mark.Digest(s.key) + ":since=946684800"
		w.EditNode("a", func(n *corev1.Node) { n.Spec.Unschedulable, n.Annotations[markKey] = true, text })
		before := w.Node("a")
		time.Sleep(1000 * time.Hour)
		assert.Equal(t, s.rank, w.mark().Rank)
		assert.False(t, w.mark().Recoverable())

		_, err := w.manager.Cordon(t.Context(), "a", with(removal))
		assert.Equal(t, s.rank == drain.RankAdvice, err == nil, err)
		_, _ = w.manager.Uncordon(t.Context(), "a", with(removal))
		w.assertNodeIs(before)
	})
}

func TestRecoverClearsWhatAnUncordonByHandLeaves(t *testing.T) {
	each(t, map[string]bool{"drained": false, "doomed": true}, func(t *testing.T, w *world, doomed bool) {
		w.mustDrain(options{Key: "k", Taint: true, ExcludeFromLoadBalancers: true, Doomed: doomed})
		assert.False(t, w.mark().Recoverable())
		w.EditNode("a", uncordonByHand)
		w.recover()
		w.assertPristine("a")
	})
}

func TestRankedMarksMatchTheGoldenFile(t *testing.T) {
	golden, err := os.ReadFile("testdata/ranks.golden")
	require.NoError(t, err)
	lines := strings.Fields(string(golden))
	cases := []struct {
		rank  drain.Rank
		write func(*world)
	}{
		{drain.RankAdvice, func(w *world) { w.cordon(advice) }},
		{drain.RankRemoval, func(w *world) { w.cordon(options{Key: "belay/termination"}) }},
		{drain.RankRemoval, func(w *world) {
			w.EditNode("a", func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = "false" })
			w.cordon(advice)
			w.cordon(removal)
		}},
	}
	require.Len(t, lines, len(cases))
	for i, c := range cases {
		simulate(t, func(t *testing.T, w *world) {
			c.write(w)
			written := w.mark()
			attempt := regexp.MustCompile(`([=.])[a-z2-7]{16}:`)
			assert.Equal(t, lines[i], attempt.ReplaceAllString(w.Node("a").Annotations[markKey], "${1}k3j5h2g7f4d6s2a7:"))

			w.EditNode("a", func(n *corev1.Node) { n.Annotations[markKey] = lines[i] })
			assert.Equal(t, written, w.mark())
			assert.Equal(t, c.rank, w.mark().Rank)
		})
	}
}
