package inventory_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/inventory"
)

const attach = "autoscaling:AttachInstances"

// abandonCycle leaves the first instance of a new group "workers" detached by a dead cycle.
func (w *world) abandonCycle() []string {
	ids := w.workers(3)
	w.failCycle("workers", ids[0], belaytest.CrashAfter(detach))
	time.Sleep(10 * time.Minute)
	return ids
}

func TestCycleThatCannotBeUndoneStarvesNoOtherRepair(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		other := w.AddGroup(belaytest.Group{Name: "other", Desired: 2, Tags: owned("prod")})[0]
		w.abandonCycle()
		w.deleteNodes(other)
		w.Inject(belaytest.Deny(attach))

		// The first try does change something: it lifts the guard.
		for _, want := range []string{"deferred", "repaired"} {
			report, err := w.manager().Repair(t.Context(), everything, func(o *inventory.RepairOptions) { o.MaxRepairs = 1 })
			require.Error(t, err)
			require.Subset(t, summary(report), []string{"abandoned-cycle workers failed", "instance-without-node " + other + " " + want})
		}
		require.Len(t, w.Calls(terminate), 1)
	})
}

func TestHeldCycleIsAbandonedOnceItsUndoHasFailed(t *testing.T) {
	for name, fault := range map[string]belaytest.Fault{"refused": belaytest.Deny("autoscaling:*").Writes(), "died": belaytest.CrashAfter("kube:update leases")} {
		inCase(t, name, func(t *testing.T, w *world) {
			ids := w.workers(3)
			w.UpdateGroup("workers", func(g *belaytest.Group) { g.Max = g.Desired })
			p := w.NewProcess()
			cycles := cycle.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.kube.ClientFor(p))
			_, err := cycles.Cycle(t.Context(), "workers", cycle.Selector{Nodes: ids[:1]}, func(o *cycle.CycleOptions) {
				o.Detach, o.RaiseMax, o.KeepOnFailure = true, true, true
				o.Healthy = func(context.Context, *corev1.Node) (bool, error) { return false, errors.New("unwell") }
			})
			require.Error(t, err)
			time.Sleep(time.Hour)
			require.Contains(t, summary(w.repair()), "held workers")

			w.Inject(fault.From(p))
			_, err = cycles.Undo(t.Context(), "workers")
			require.Error(t, err)
			time.Sleep(10 * time.Minute)
			require.Contains(t, summary(w.repair()), "abandoned-cycle workers repaired")
			w.requireRestored(ids)
		})
	}
}

func TestAnotherClustersClientUndoesNoCycle(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.abandonCycle()
		right := w.kube
		w.AddGroup(belaytest.Group{Name: "theirs", Desired: 1, Tags: tags{"eks:cluster-name": "dev", "joins": "no"}})
		w.kube = cluster.New(w.Cloud, cluster.Strict, func(o *cluster.Options) {
			o.Join = func(i belaytest.Instance, _ *corev1.Node) bool { return i.Group == "theirs" }
		})
		began := time.Now()
		report, err := w.manager().Repair(t.Context(), everything)
		require.Empty(t, w.writes(began))
		require.NoError(t, err)
		require.Subset(t, summary(report), []string{"doubt workers", "doubt " + ids[0]})

		w.kube = right
		w.repair()
		w.requireRestored(ids)
	})
}

func TestCycleIsUndoneUnderALongPollInterval(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.abandonCycle()
		_, err := w.manager(func(o *inventory.Options) { o.PollInterval = 10 * time.Minute }).Repair(t.Context(), everything)
		require.NoError(t, err)
		w.requireRestored(ids)
	})
}

func TestCancelledPassKeepsItsLeaseUntilItsCycleIsUndone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.abandonCycle()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		w.Inject(belaytest.Before(attach, cancel), belaytest.Throttle(attach).Times(20))
		ended := make(chan error)
		go func() {
			_, err := w.manager().Repair(ctx, everything)
			ended <- err
		}()
		<-ctx.Done()
		time.Sleep(130 * time.Second)
		group := w.Instance(ids[0]).Group
		held, err := lease.Read(t.Context(), w.kube.Admin().CoordinationV1().Leases(metav1.NamespaceSystem), "belay-inventory")
		live := err == nil && held.Live()

		require.Empty(t, belay.Leftovers(<-ended))
		require.Empty(t, group, "the undo was still running")
		require.True(t, live)
		w.requireRestored(ids)
	})
}
