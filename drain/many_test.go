package drain_test

import (
	"context"
	"encoding/json"
	"fmt"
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

// addFleet adds nodes, each with a workload of its own.
func (w *world) addFleet(nodes int, spec cluster.Workload) (names []string) {
	for i := range nodes {
		spec.Name = fmt.Sprintf("n%d", i)
		spec.Node = spec.Name
		w.AddNode(spec.Node)
		w.AddWorkload(spec)
		names = append(names, spec.Node)
	}
	return names
}

func TestDrainAllCordonsFirstAndKeepsToItsLimit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		nodes := w.addFleet(9, cluster.Workload{Replicas: 3, StopTime: 10 * time.Second})
		stopping, most := map[string]int{}, 0
		w.OnPod(func(old, pod *corev1.Pod) {
			switch {
			case pod == nil:
				if stopping[old.Spec.NodeName]--; stopping[old.Spec.NodeName] == 0 {
					delete(stopping, old.Spec.NodeName)
				}
			case pod.DeletionTimestamp != nil && old.DeletionTimestamp == nil:
				stopping[pod.Spec.NodeName]++
				most = max(most, len(stopping))
			}
		})
		var events int

		// A turn fits in the timeout, and the whole call does not.
		results, err := w.manager.DrainAll(t.Context(), append(nodes, " N0"), with(options{
			Parallel: 2, Timeout: 15 * time.Second, UndoTimeout: time.Second, OnEvent: func(belay.Event) { events++ },
		}))

		require.NoError(t, err)
		assert.Equal(t, 2, most)
		assert.Equal(t, 27, w.calls(evictions), "no pod moved twice")
		assert.Equal(t, 1, w.calls(budgetLists))
		assert.Greater(t, events, 2*27)
		require.Len(t, results, 9)
		for i, r := range results {
			assert.Equal(t, nodes[i], r.Node)
			assert.Len(t, r.Removed(), 3)
			assert.Empty(t, w.PodsOn(r.Node))
			assert.Equal(t, belay.MarkHeld, drain.ReadMark(w.Node(r.Node)).State)
		}
	})
}

func TestDrainAllGivesEachNodeItsOwnResult(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.addStuck()
		good := w.addFleet(1, cluster.Workload{})[0]

		results, err := w.manager.DrainAll(t.Context(), []string{"a", "typo", good}, with(options{Parallel: 1, Timeout: time.Minute}))

		assert.ErrorIs(t, results[0].Err, belay.ErrTimeout)
		assert.ErrorIs(t, results[1].Err, belay.ErrNotFound)
		assert.NoError(t, results[2].Err)
		assert.ErrorContains(t, err, "drain node a: timed out")
		assert.ErrorContains(t, err, "drain node typo: ")
		data, err := json.Marshal(results[1])
		require.NoError(t, err)
		assert.JSONEq(t, `{"node": "typo", "error": {"message": "drain node typo: get nodes: nodes \"typo\" not found", "classes": ["NotFound"]}}`, string(data))
		data, err = json.Marshal(results)
		require.NoError(t, err)
		var back []drain.Result
		require.NoError(t, json.Unmarshal(data, &back))
		assert.Equal(t, results[0].Report, back[0].Report)
		assert.EqualError(t, back[0].Err, results[0].Err.Error())
		assert.ErrorIs(t, back[0].Err, belay.ErrTimeout)
		assert.Equal(t, results[2], back[2])
		w.assertPristine("a")
		assert.Empty(t, w.PodsOn(good))
	})
}

func TestCancelledDrainAllLiftsTheCordonsOfWaitingNodes(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		nodes := w.addFleet(6, cluster.Workload{StopTime: 20 * time.Second})
		ctx, cancel := context.WithCancel(t.Context())
		w.after(30*time.Second, cancel)

		results, err := w.manager.DrainAll(ctx, nodes, with(options{Parallel: 1}))

		require.ErrorIs(t, err, context.Canceled)
		assert.NoError(t, results[0].Err)
		assert.True(t, w.Node(nodes[0]).Spec.Unschedulable)
		for _, node := range nodes[1:] {
			w.assertPristine(node)
		}
	})
}

func TestCancelledDrainAllDoesNotSitOutAnOutageForEachNode(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		nodes := w.addFleet(10, cluster.Workload{StopTime: 20 * time.Second})
		ctx, cancel := context.WithCancel(t.Context())
		w.after(10*time.Second, func() { w.cloud.Inject(belaytest.Fail("*")); cancel() })
		_, err := w.manager.DrainAll(ctx, nodes, with(options{Parallel: 1}))
		assert.Len(t, belay.Leftovers(err), 10)
		assert.Less(t, w.elapsed(), 4*time.Minute)
	})
}

func TestDrainAllOfNoNodesDoesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		results, err := w.manager.DrainAll(t.Context(), nil)
		require.NoError(t, err)
		assert.Empty(t, results)
		_, err = w.manager.DrainAll(t.Context(), []string{"a", "b"}, with(options{UID: "1"}))
		assert.ErrorIs(t, err, belay.ErrInvalid)
		assert.Zero(t, w.calls("*"))
	})
}

func TestSeparateDrainsTakeTurnsAtASharedBudget(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		nodes := w.addFleet(10, cluster.Workload{Replicas: 3})
		w.AddBudget(cluster.Budget{Name: "all", MinAvailable: "28"})
		// The drain that starts the watch on budgets leaves long before the others.
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		w.add(cluster.Workload{Name: "slow", Namespace: "other", StopTime: time.Minute})
		var group sync.WaitGroup
		group.Go(func() { _, _ = w.manager.Drain(ctx, "a", with(options{KeepOnFailure: true})) })
		time.Sleep(time.Second)
		for _, node := range nodes {
			group.Go(func() {
				_, err := w.manager.Drain(t.Context(), node)
				assert.NoError(t, err)
			})
		}
		group.Wait()
		assert.Equal(t, 31, w.calls(evictions))
		assert.Less(t, w.elapsed(), 85*time.Second)
	})
}
