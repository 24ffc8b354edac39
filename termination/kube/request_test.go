package kube_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
)

func TestNoticeOutlastsOneBadAnswerToAnyCall(t *testing.T) {
	// Maintenance is recorded first, and the hook comes after its drain.
	run := func(t *testing.T, w *world, faults ...belaytest.Fault) {
		w.Inject(faults...)
		w.start()
		w.ScheduleMaintenance(time.Now().Add(30*time.Minute), w.id)
		time.Sleep(5 * time.Minute)
		require.True(t, w.cordoned())
		require.Empty(t, w.PodsOn(w.node))
		w.ScaleIn(w.id)
		time.Sleep(5 * time.Minute)
		require.Equal(t, belaytest.ActionCompleted, w.action().State)
		require.Empty(t, w.Messages(w.url))
	}
	calls := map[string]int{}
	inWorld(t, func(t *testing.T, w *world) {
		run(t, w)
		for _, call := range w.Calls("*") {
			calls[call.Action]++
		}
	})
	require.Greater(t, len(calls), 10)
	for action, count := range calls {
		for skip := range min(count, 2) {
			t.Run(fmt.Sprint(action, " ", skip), func(t *testing.T) {
				inWorld(t, func(t *testing.T, w *world) { run(t, w, belaytest.Hang(action).Skip(skip).Once()) })
				inWorld(t, func(t *testing.T, w *world) { run(t, w, belaytest.Expire(action).Skip(skip).Once()) })
			})
		}
	}
}

func TestHookIsHeldWhileTheClustersCredentialsStayExpired(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		refresh := w.Inject(belaytest.Expire("kube:get nodes"))
		w.ScaleIn(w.id)
		time.Sleep(20 * time.Minute)
		require.Equal(t, belaytest.ActionWaiting, w.action().State)
		refresh()
		time.Sleep(time.Minute)
		require.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}
