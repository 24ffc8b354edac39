package kube_test

import (
	"context"
	"fmt"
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

// launchInto adds a group of two with a launch hook, lets spoil change the world, and launches a third.
func (w *world) launchInto(spoil func(old []string), opts ...func(*kube.Options)) (id string) {
	old := w.AddGroup(belaytest.Group{Name: "new", Desired: 2, Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching, Timeout: time.Minute}}})
	spoil(old)
	w.start(append(opts, func(o *kube.Options) { o.WaitForReady, o.LaunchTimeout = true, 5*time.Minute })...)
	return w.ScaleOut("new")
}

func (w *world) taint(id, key string) {
	w.EditNode(w.NodeName(id), func(n *corev1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
	})
}

// aws/aws-node-termination-handler#1126
func TestLaunchOfANodeThatNeverServesFailsWithTheReason(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		"has the taint ebs.csi.aws.com/agent-not-ready": func(w *world) {
			w.TaintAtStartup(cluster.StartupTaint{Key: "ebs.csi.aws.com/agent-not-ready"})
		},
		"has the taint batch": func(w *world) {
			w.taint(w.id, "batch") // which is usual only in another group
			w.TaintAtStartup(cluster.StartupTaint{Key: "batch"})
		},
		"DaemonSet default/agent (CrashLoopBackOff)": func(w *world) {
			w.AddWorkload(cluster.Workload{Name: "agent", Kind: cluster.DaemonSet})
			w.CrashPods(cluster.Crash{Workload: "agent"})
		},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			failures := make(chan error, 10)
			id := w.launchInto(func([]string) { spoil(w) }, func(o *kube.Options) {
				o.OnEvent = func(e belay.Event) {
					if e.Step == belay.StepWarn {
						failures <- e.Err
					}
				}
			})
			time.Sleep(4 * time.Minute)
			assert.EqualValues(t, "Pending:Wait", w.Instance(id).Lifecycle, want)
			time.Sleep(3 * time.Minute)
			require.NotEmpty(t, failures, want)
			assert.ErrorContains(t, <-failures, want)
		})
	}
}

func TestLaunchIsAdmittedOnceItsNodeServes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.launchInto(func(old []string) {
			w.AddWorkload(cluster.Workload{Name: "agent", Kind: cluster.DaemonSet, StartupTaint: "agent/not-ready", ReadyTime: time.Minute})
			w.AddWorkload(cluster.Workload{Name: "local", Kind: cluster.DaemonSet, Node: w.NodeName(old[0])})
			w.taint(old[0], "gpu")
			w.taint(old[1], "gpu")
			w.TaintAtStartup(cluster.StartupTaint{Key: "gpu"})
		})
		time.Sleep(100 * time.Second)
		assert.EqualValues(t, "Pending:Wait", w.Instance(id).Lifecycle)
		w.EditNode(w.NodeName(id), func(n *corev1.Node) { n.Spec.Unschedulable = true })
		time.Sleep(time.Minute)
		assert.EqualValues(t, "InService", w.Instance(id).Lifecycle)
	})
}

func TestReadyIsEnoughAdmitsATaintedNode(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.launchInto(func([]string) { w.TaintAtStartup(cluster.StartupTaint{Key: "agent/not-ready"}) }, func(o *kube.Options) { o.ReadyIsEnough = true })
		time.Sleep(90 * time.Second)
		assert.EqualValues(t, "InService", w.Instance(id).Lifecycle)
	})
}

func TestNodeIsDrainedForANewRootVolumeAndUncordonedWhenBack(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		// The simulator replaces no root volumes, so its launch and terminate actions can't be held.
		announce := func(transition string) {
			notices, err := termination.Parse(fmt.Appendf(nil, `{"LifecycleTransition":"autoscaling:EC2_INSTANCE_%s","AutoScalingGroupName":"web",
				"LifecycleHookName":"drain","EC2InstanceId":%q,"Origin":"AutoScalingGroup","Destination":"AutoScalingGroup","Action":"ReplaceRootVolume"}`, transition, w.id))
			require.NoError(t, err)
			notices[0].Hook = ""
			w.source = func(*belaytest.Process) termination.Source {
				return termination.NewPoller(func(context.Context) ([]termination.Message, error) {
					return []termination.Message{{ID: "1", Notices: notices}}, nil
				})
			}
			defer w.start().stop()
			time.Sleep(time.Minute)
		}
		announce("TERMINATING")
		assert.True(t, w.cordoned())
		assert.Empty(t, w.PodsOn(w.node))
		announce("LAUNCHING")
		assert.False(t, w.cordoned())
		assert.NotContains(t, w.Node(w.node).Labels, corev1.LabelNodeExcludeBalancers)
	})
}
