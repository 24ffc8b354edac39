package kube_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func providerID(id string) func(*corev1.Node) {
	return func(node *corev1.Node) { node.Spec.ProviderID = id }
}

// keikoproj/lifecycle-manager#189
func TestOutageIsNeverAMissingNode(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		mend := w.Inject(belaytest.Fail("kube:*"))
		r := w.start()
		w.ScaleIn(w.id)
		time.Sleep(10 * time.Minute)
		require.Error(t, r.Health())
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)

		mend()
		time.Sleep(40 * time.Second)
		require.NoError(t, r.Health())
		assert.Equal(t, []kube.Reason{kube.ReasonCordoned, kube.ReasonDrained}, w.reasons())
		assert.Equal(t, belaytest.Continue, w.action().Result)
	})
}

// aws/aws-node-termination-handler#575, keikoproj/lifecycle-manager#282
func TestInstanceWithNoNodeIsLetGoAfterAGrace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.DeleteNode(w.node)
		w.AddNode("fargate", providerID("aws:///us-east-1a/abc/fargate-ip-10-0-0-5"))
		w.start()
		w.ScaleIn(w.id)
		time.Sleep(59 * time.Second)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		time.Sleep(3 * time.Second)
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

// keikoproj/lifecycle-manager#282
func TestNodeThatAppearsLateIsDrained(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.DeleteNode(w.node)
		w.start()
		w.ScaleIn(w.id)
		time.Sleep(55 * time.Second)
		w.AddNode("late", providerID(w.Instance(w.id).ProviderID()))
		w.AddWorkload(cluster.Workload{Name: "late", Node: "late"})
		time.Sleep(time.Second)
		assert.True(t, w.Node("late").Spec.Unschedulable)
		time.Sleep(8 * time.Second)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		time.Sleep(5 * time.Second)
		assert.Empty(t, w.PodsOn("late"))
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

func TestNodeWithNoProviderIDMayBeTheInstances(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.DeleteNode(w.node)
		w.AddNode("nameless")
		w.start()
		w.ScaleIn(w.id)
		time.Sleep(5 * time.Minute)
		assert.Equal(t, belaytest.ActionWaiting, w.action().State)
		assert.False(t, w.Node("nameless").Spec.Unschedulable)

		w.EditNode("nameless", providerID(w.Instance(w.id).ProviderID()))
		time.Sleep(30 * time.Second)
		assert.Equal(t, []kube.Reason{kube.ReasonCordoned, kube.ReasonDrained}, w.reasons())
	})
}

func TestNodeThatInheritedTheNameIsUntouched(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start()
		w.Inject(belaytest.Before("kube:get nodes", func() {
			w.DeleteNode(w.node)
			w.AddNode(w.node, providerID("aws:///us-east-1a/i-0fffffffffffffff0"))
		}).Once())
		w.ScaleIn(w.id)
		time.Sleep(65 * time.Second)
		assert.False(t, w.cordoned())
		assert.Equal(t, belaytest.ActionCompleted, w.action().State)
	})
}

func TestNarrowWatchNeverHidesANode(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.start(func(o *kube.Options) { o.NodeName = w.NodeName(w.ids[1]) })
		w.ScaleIn(w.id)
		time.Sleep(75 * time.Second)
		assert.Equal(t, []kube.Reason{kube.ReasonCordoned, kube.ReasonDrained}, w.reasons())
	})
}

func TestLaunchHookIsHeldUntilTheNodeIsReady(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "new", Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching, Timeout: time.Minute}}})
		w.start(func(o *kube.Options) { o.WaitForReady, o.LaunchTimeout = true, 3*time.Minute })
		good, broken := w.ScaleOut("new"), w.ScaleOut("new")
		w.KeepOut(broken)
		time.Sleep(79 * time.Second)
		assert.EqualValues(t, "Pending:Wait", w.Instance(good).Lifecycle)
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, "InService", w.Instance(good).Lifecycle)

		time.Sleep(5 * time.Minute)
		assert.EqualValues(t, "terminated", w.Instance(broken).State)
	})
}

func TestNodeBackFromAWarmPoolIsUncordoned(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		// The simulator's warm pools run no hooks, so these name no action to hold.
		for _, n := range []termination.Notice{{Kind: termination.KindTerminate, Code: "WarmPool"}, {Kind: termination.KindLaunch}} {
			n.InstanceID, n.Group = w.id, "web"
			w.source = func(*belaytest.Process) termination.Source {
				return termination.NewPoller(func(context.Context) ([]termination.Message, error) {
					return []termination.Message{{ID: "1", Notices: []termination.Notice{n}}}, nil
				})
			}
			r := w.start()
			time.Sleep(20 * time.Second)
			r.stop()
			assert.Equal(t, n.Kind == termination.KindTerminate, w.cordoned())
		}
		assert.NotContains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
	})
}

func TestOutageHoldsTheLaunchOfAnInstanceThatMayBeCordoned(t *testing.T) {
	for _, listed := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddGroup(belaytest.Group{Name: "new", Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching}}})
			// The simulator's warm pools run no hooks, so this instance is given the Node that one would leave.
			w.id, w.node = w.ScaleOut("new"), "warm"
			w.KeepOut(w.id)
			w.AddNode(w.node, providerID(w.Instance(w.id).ProviderID()))
			w.cordonAs("belay/termination", 0)
			if listed {
				w.start()
			}
			mend := w.Inject(belaytest.Fail("kube:*"))
			w.CloseWatches()
			if !listed {
				w.start()
			}
			time.Sleep(5 * time.Minute)
			assert.Equal(t, belaytest.ActionWaiting, w.action().State)

			mend()
			time.Sleep(2 * time.Minute)
			assert.Equal(t, belaytest.Continue, w.action().Result)
			assert.False(t, w.cordoned())
		})
	}
}

func TestOutageDoesNotHoldTheLaunchOfANewInstance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "new", Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching}}})
		r := w.start()
		w.Inject(belaytest.Fail("kube:*"))
		w.CloseWatches()
		w.ScaleOut("new")
		time.Sleep(75 * time.Second)
		require.Error(t, r.Health())
		assert.Equal(t, belaytest.Continue, w.action().Result)
	})
}

func TestNodeWithNoProviderIDKeepsNoStateChange(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.DeleteNode(w.node)
		w.AddNode("nameless")
		var warned error
		r := w.start(func(o *kube.Options) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == belay.StepWarn {
					warned = e.Err
				}
			}
		})
		lists := len(w.Calls("kube:list nodes"))
		w.announceState("terminated")
		time.Sleep(2 * time.Minute)
		r.stop()
		assert.Empty(t, w.Messages(w.url))
		assert.Len(t, w.Calls("kube:list nodes"), lists+1)
		require.ErrorContains(t, warned, "nameless has no provider ID")
	})
}
