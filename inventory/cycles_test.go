package inventory_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/inventory"
)

const (
	detach      = "autoscaling:DetachInstances"
	guard       = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	forgedCycle = "v1:op=cycle:attempt=forged:until=19990101T000000Z"
)

// failCycle replaces one instance of a full group by detaching it, under faults that make that fail.
func (w *world) failCycle(group, id string, faults ...belaytest.Fault) {
	w.UpdateGroup(group, func(g *belaytest.Group) { g.Max = g.Desired })
	p := w.NewProcess()
	for _, fault := range faults {
		w.Inject(fault.From(p))
	}
	cycles := cycle.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.kube.ClientFor(p))
	_, err := cycles.Cycle(w.t.Context(), group, cycle.Selector{Nodes: []string{id}}, func(o *cycle.CycleOptions) {
		o.Detach, o.RaiseMax, o.BatchTimeout, o.UndoTimeout = true, true, 2*time.Minute, time.Minute
	})
	require.Error(w.t, err)
	require.Empty(w.t, w.Instance(id).Group)
}

// requireRestored expects the group "workers" to be as it was with these instances.
func (w *world) requireRestored(ids []string) {
	w.t.Helper()
	time.Sleep(5 * time.Minute)
	g := w.Group("workers")
	require.ElementsMatch(w.t, ids, g.Instances)
	require.Equal(w.t, []int{len(ids), len(ids)}, []int{g.Desired, g.Max})
	for _, id := range ids {
		node := w.kube.Node(w.kube.NodeName(id))
		require.False(w.t, node.Spec.Unschedulable)
		require.NotContains(w.t, node.Annotations, guard)
	}
	require.Empty(w.t, w.scan().Findings)
}

// atlassian-labs/cyclops#139, kubernetes/kops#9835
func TestCycleThatDiedAfterItsDetachIsFoundAndUndone(t *testing.T) {
	for name, scope := range map[string]inventory.Scope{
		"by cluster": {Cluster: "prod"}, "by group": {Groups: asg.Selector{Names: []string{"workers"}}},
	} {
		inCase(t, name, func(t *testing.T, w *world) {
			w.scope = scope
			ids := w.workers(3)
			w.failCycle("workers", ids[0], belaytest.CrashAfter(detach))
			time.Sleep(10 * time.Minute)

			report := w.scan()
			require.Equal(t, []string{"abandoned-cycle workers", "abandoned-cycle " + ids[0], "abandoned-cycle " + w.kube.NodeName(ids[0])}, summary(report))
			require.Contains(t, report.Findings[0].Evidence, "raised its maximum from 3 to 4")
			require.Equal(t, "workers", report.Findings[1].Resource.Scope)
			require.Contains(t, report.Findings[1].Remedy, "attach-instances --auto-scaling-group-name workers")
			require.Equal(t, belay.KindGuard, report.Findings[2].Resource.Kind)
			require.Len(t, w.scan(func(o *inventory.Options) { o.Kubernetes = nil }).Findings, 2, "AWS alone shows the group and the instance")

			report = w.repair(func(o *inventory.RepairOptions) {
				o.Kinds, o.MaxRepairs = []inventory.Kind{inventory.KindAbandonedCycle}, 1
			})
			require.Equal(t, map[inventory.Outcome]int{inventory.OutcomeRepaired: 3}, outcomes(report), "one cycle is one repair")
			w.requireRestored(ids)
		})
	}
}

// atlassian-labs/cyclops#75
func TestInstanceThatACycleCouldNotReattachIsPutBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.kube.AddWorkload(cluster.Workload{Name: "web", Replicas: 3})
		w.failCycle("workers", ids[0], belaytest.Deny("kube:create pods/eviction"), belaytest.Deny("autoscaling:AttachInstances"))
		require.Contains(t, summary(w.repair()), "abandoned-cycle "+ids[0]+" repaired")
		w.requireRestored(ids)
	})
}

func TestCycleWhoseLeaseIsLiveIsNotAbandonedWhateverItsMarksSay(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		ids := w.workers(3)
		w.failCycle("workers", ids[0], belaytest.CrashAfter(detach))
		w.UpdateGroup("workers", func(g *belaytest.Group) { g.Tags["belay:cycle"] = forgedCycle })
		w.requireLeftAlone()
	})
}

func TestCycleWithAnUnreadableRecordIsADoubt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.failCycle("workers", ids[0], belaytest.CrashAfter(detach))
		leases := w.kube.Admin().CoordinationV1().Leases(metav1.NamespaceSystem)
		all, err := leases.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		all.Items[0].Annotations["belay/note"] = "rubbish"
		_, err = leases.Update(t.Context(), &all.Items[0], metav1.UpdateOptions{})
		require.NoError(t, err)
		time.Sleep(10 * time.Minute)
		w.requireLeftAlone("doubt workers", "doubt "+ids[0], "doubt "+w.kube.NodeName(ids[0]))
	})
}

func TestDeadCycleIsPutBackFromItsMarksAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.failCycle("workers", ids[0], belaytest.CrashAfter(detach))
		leases := w.kube.Admin().CoordinationV1().Leases(metav1.NamespaceSystem)
		all, err := leases.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.NoError(t, leases.Delete(t.Context(), all.Items[0].Name, metav1.DeleteOptions{}))
		time.Sleep(10 * time.Minute)

		_, _ = w.manager().Repair(t.Context(), everything) // names the replacement that it can't prove is the cycle's
		require.Equal(t, "workers", w.Instance(ids[0]).Group)
		require.Empty(t, w.scan().Findings)
	})
}

func TestRunningCycleIsLeftToItself(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		cycles := cycle.New(autoscaling.NewFromConfig(w.Config()), ec2.NewFromConfig(w.Config()), w.kube.Client())
		w.run(func(o *inventory.Options) {
			o.Run.Interval = 30 * time.Second
			o.Run.OnReport = func(r *inventory.Report, _ error) {
				if r != nil && len(r.Findings) > 0 && r.Findings[0].Repairable {
					t.Errorf("found %v", r.Findings)
				}
			}
		})
		time.AfterFunc(time.Minute, func() { w.deleteNodes(ids[2]) })
		began := time.Now()
		_, err := cycles.Cycle(t.Context(), "workers", cycle.Selector{Nodes: ids[:2]}, func(o *cycle.CycleOptions) {
			o.Detach = true
			o.BeforeTerminate = func(context.Context, cycle.Node) (bool, error) {
				if time.Since(began) > 12*time.Minute && w.kube.Node(w.kube.NodeName(ids[2])) == nil {
					w.register(ids[2])
				}
				return time.Since(began) > 12*time.Minute, nil
			}
		})
		require.NoError(t, err)
		require.True(t, w.running(ids[2]))
	})
}

func TestForgedCycleMarkChangesNothingOutsideTheScope(t *testing.T) {
	forge := func(w *world, id, group string) {
		w.tag(id, "belay:cycle", forgedCycle)
		w.tag(id, cycle.GroupTag, group)
	}
	markGroup := func(w *world, group, text string) {
		w.UpdateGroup(group, func(g *belaytest.Group) { g.Tags["belay:cycle"] = text })
	}
	inCase(t, "our instance names their group", func(_ *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "theirs", Desired: 1, Tags: owned("prod-2")})
		id := w.AddInstance(owned("prod"))
		w.workers(1)
		forge(w, id, "theirs")
		markGroup(w, "theirs", forgedCycle)
		w.requireLeftAlone("doubt " + id)
	})
	inCase(t, "their instance names our group", func(_ *testing.T, w *world) {
		id := w.AddInstance(owned("prod-2"))
		w.workers(1)
		forge(w, id, "workers")
		w.requireLeftAlone()
		markGroup(w, "workers", forgedCycle)
		w.requireLeftAlone("doubt workers")
	})
	inCase(t, "a stranger names our group", func(t *testing.T, w *world) {
		id := w.AddInstance(tags{"joins": "no"})
		w.workers(1)
		forge(w, id, "workers")
		w.requireLeftAlone("doubt " + id)

		markGroup(w, "workers", forgedCycle)
		_, err := w.manager().Repair(t.Context(), everything)
		require.Len(t, belay.Leftovers(err), 1)
		require.Equal(t, id, belay.Leftovers(err)[0].Resource.ID, "recovery names the instance that it won't attach")
		require.True(t, w.running(id))
		require.Empty(t, w.Instance(id).Group)
		require.Equal(t, forgedCycle, w.Instance(id).Tags["belay:cycle"])
	})
	inCase(t, "a Node names no group", func(_ *testing.T, w *world) {
		node := w.kube.NodeName(w.workers(1)[0])
		w.kube.EditNode(node, func(n *corev1.Node) { n.Annotations[guard], n.Annotations["belay/cycle"] = "true", forgedCycle })
		w.requireLeftAlone("doubt " + node)
	})
	for _, text := range []string{"rubbish", "v2:op=cycle:attempt=a:until=19990101T000000Z"} {
		inCase(t, text, func(_ *testing.T, w *world) {
			id := w.workers(1)[0]
			markGroup(w, "workers", text)
			w.tag(id, "belay:cycle", text)
			w.kube.EditNode(w.kube.NodeName(id), func(n *corev1.Node) { n.Annotations["belay/cycle"] = text })
			w.requireLeftAlone("doubt workers", "doubt "+id, "doubt "+w.kube.NodeName(id))
		})
	}
}
