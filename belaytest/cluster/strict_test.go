package cluster_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

// strictWorld is a strict cluster whose nodes are those of one group, in the zones a, b, c, a and so on.
type strictWorld struct {
	world
	t         *testing.T
	ids, node []string
}

func strictly(t *testing.T, nodes int, test func(*testing.T, strictWorld)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		ids := cloud.AddGroup(belaytest.Group{Name: "workers", Desired: nodes, Template: belaytest.Template{Name: "nodes"}})
		c := cluster.New(cloud, cluster.Strict)
		test(t, strictWorld{world{c, cloud, c.Admin()}, t, ids, names(c.Nodes())})
	})
}

// grow adds an instance, waits until it has just joined, and returns its Node's name.
func (w strictWorld) grow() string {
	id := w.cloud.ScaleOut("workers")
	time.Sleep(81 * time.Second)
	return w.NodeName(id)
}

// drain cordons a node, and evicts its pods but those of DaemonSets.
func (w strictWorld) drain(node string) {
	require.NoError(w.t, cordon(w.t, w.client, node))
	for _, pod := range w.PodsOn(node) {
		if pod.OwnerReferences[0].Kind != "DaemonSet" {
			require.NoError(w.t, evict(w.t, w.client, pod.Name))
		}
	}
}

// states returns, for each pod on a node, "Ready", or why its container waits, or its phase.
func (w strictWorld) states(node string) (states []string) {
	for _, pod := range w.PodsOn(node) {
		state := string(pod.Status.Phase)
		for _, container := range pod.Status.ContainerStatuses {
			if container.State.Waiting != nil {
				state = container.State.Waiting.Reason
			} else if container.Ready {
				state = "Ready"
			}
		}
		states = append(states, state)
	}
	return states
}

func (w strictWorld) taint(node, key string, effect corev1.TaintEffect) {
	w.EditNode(node, func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: effect}) })
}

func (w strictWorld) attachedTo() (nodes []string) {
	list, err := w.client.StorageV1().VolumeAttachments().List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	for _, attachment := range list.Items {
		nodes = append(nodes, attachment.Spec.NodeName)
	}
	return nodes
}

func TestPodsCrashOnlyOnTheNodesWithTheDefect(t *testing.T) {
	for name, c := range map[string]struct {
		defect       cluster.Crash
		first, later []string
	}{
		"every new node": {cluster.Crash{}, []string{"CrashLoopBackOff", "CrashLoopBackOff"}, nil},
		"its image":      {cluster.Crash{Image: "ami-new"}, []string{"CrashLoopBackOff", "CrashLoopBackOff"}, nil},
		"another image":  {cluster.Crash{Image: "ami-other"}, []string{"Ready", "Ready"}, nil},
		"one workload":   {cluster.Crash{Workload: "logs"}, []string{"CrashLoopBackOff", "Ready"}, nil},
		"a little later": {cluster.Crash{Workload: "web", After: time.Minute}, []string{"Ready", "Ready"}, []string{"Ready", "CrashLoopBackOff"}},
	} {
		t.Run(name, func(t *testing.T) {
			strictly(t, 1, func(t *testing.T, w strictWorld) {
				w.AddWorkload(cluster.Workload{Name: "web"})
				w.AddWorkload(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
				w.cloud.SetImage(belaytest.Template{Name: "nodes"}, "ami-new")
				w.CrashPods(c.defect)
				added := w.grow()
				w.drain(w.node[0])
				time.Sleep(10 * time.Second)
				require.Equal(t, c.first, w.states(added))
				if time.Sleep(time.Minute); c.later != nil {
					require.Equal(t, c.later, w.states(added))
				}

				w.EditNode(w.node[0], func(n *corev1.Node) { n.Spec.Unschedulable = false })
				w.drain(added)
				time.Sleep(time.Hour)
				require.Equal(t, []string{"Ready", "Ready"}, w.states(w.node[0]))
			})
		})
	}
}

func TestStartupTaintsLiftInTimeOrNever(t *testing.T) {
	strictly(t, 1, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
		w.TaintAtStartup(cluster.StartupTaint{Key: "example.com/slow", For: time.Minute})
		w.TaintAtStartup(cluster.StartupTaint{Key: "example.com/stuck", Image: "ami-bad"})
		good := w.grow()
		require.Len(t, w.Node(good).Spec.Taints, 1)
		require.Empty(t, w.PodsOn(good), "the DaemonSet doesn't tolerate it")

		w.cloud.SetImage(belaytest.Template{Name: "nodes"}, "ami-bad")
		bad := w.grow()
		time.Sleep(time.Hour)
		require.Empty(t, w.Node(good).Spec.Taints)
		require.Equal(t, []string{"Ready"}, w.states(good))
		require.Equal(t, []corev1.Taint{{Key: "example.com/stuck", Effect: corev1.TaintEffectNoSchedule}}, w.Node(bad).Spec.Taints)
	})
}

func TestDaemonSetLiftsItsTaintOnlyOnceReady(t *testing.T) {
	strictly(t, 1, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "ebs", Kind: cluster.DaemonSet, StartupTaint: "ebs.csi.aws.com/agent-not-ready"})
		good := w.grow()
		require.Len(t, w.Node(good).Spec.Taints, 1)
		w.CrashPods(cluster.Crash{Workload: "ebs"})
		bad := w.grow()
		time.Sleep(time.Hour)
		require.Empty(t, w.Node(good).Spec.Taints)
		require.Len(t, w.Node(bad).Spec.Taints, 1)
	})
}

func TestPodsWaitForTheDaemonSetThatGatesTheirNode(t *testing.T) {
	strictly(t, 1, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "cni", Kind: cluster.DaemonSet, GatesNode: true})
		w.AddWorkload(cluster.Workload{Name: "web"})
		w.CrashPods(cluster.Crash{Workload: "cni"})
		added := w.grow()
		w.drain(w.node[0])
		time.Sleep(time.Hour)
		require.Equal(t, []string{"CrashLoopBackOff", "ContainerCreating"}, w.states(added))
		w.SetPodState("default/cni-"+added, cluster.Ready)
		time.Sleep(6 * time.Second)
		require.Equal(t, []string{"Ready", "Ready"}, w.states(added))
	})
}

func TestVolumeKeepsItsPodInItsZoneAndMovesLast(t *testing.T) {
	strictly(t, 3, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.node[1]})
		w.drain(w.node[1])
		time.Sleep(time.Minute)
		require.Equal(t, "0/3 nodes are available: 1 node(s) were unschedulable, 2 node(s) didn't match PersistentVolume's node affinity.",
			w.Pod("default/db-0").Status.Conditions[0].Message)
	})
	strictly(t, 6, func(t *testing.T, w strictWorld) {
		from, to := w.node[1], w.node[4]
		w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: from})
		w.drain(from)
		time.Sleep(8 * time.Second)
		require.Empty(t, w.Node(from).Status.VolumesAttached)
		require.Equal(t, []string{from}, w.attachedTo())
		require.Equal(t, []string{"ContainerCreating"}, w.states(to))
		time.Sleep(10 * time.Second)
		require.Equal(t, []string{to}, w.attachedTo())
		require.Equal(t, []string{"Ready"}, w.states(to))
	})
}

func TestVolumeOfAnInstanceThatIsLetGoEarlyWaitsSixMinutes(t *testing.T) {
	strictly(t, 6, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.node[1]})
		w.drain(w.node[1])
		time.Sleep(3 * time.Second)
		w.cloud.Kill(w.ids[1])
		time.Sleep(6 * time.Minute)
		require.Equal(t, []string{"ContainerCreating"}, w.states(w.node[4]))
		time.Sleep(20 * time.Second)
		require.Equal(t, []string{"Ready"}, w.states(w.node[4]))
	})
}

func TestDeadNodeHoldsItsPodsUntilItIsOutOfServiceOrDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		release func(strictWorld)
		takes   time.Duration
	}{
		"out of service": {func(w strictWorld) { w.taint(w.node[1], corev1.TaintNodeOutOfService, corev1.TaintEffectNoExecute) }, 11 * time.Second},
		"deleted":        {func(w strictWorld) { w.DeleteNode(w.node[1]) }, 7*time.Minute + 16*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			strictly(t, 6, func(t *testing.T, w strictWorld) {
				w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.node[1]})
				w.AddWorkload(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet, Node: w.node[1]})
				w.StopKubelet(w.node[1])
				time.Sleep(4 * time.Minute)
				require.Nil(t, w.Pod("default/db-0").DeletionTimestamp)
				time.Sleep(time.Hour)
				require.NotNil(t, w.Pod("default/db-0").DeletionTimestamp)
				require.Nil(t, w.Pod("default/logs-"+w.node[1]).DeletionTimestamp)

				c.release(w)
				time.Sleep(c.takes - 2*time.Second)
				require.NotEqual(t, []string{"Ready"}, w.states(w.node[4]))
				time.Sleep(2 * time.Second)
				require.Equal(t, []string{"Ready"}, w.states(w.node[4]))
			})
		})
	}
}

func TestJobFinishesAfterItsRunTime(t *testing.T) {
	strictly(t, 1, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "report", Kind: cluster.Job, RunTime: 10 * time.Minute})
		time.Sleep(9 * time.Minute)
		require.Equal(t, []string{"Ready"}, w.states(w.node[0]))
		time.Sleep(time.Hour)
		require.Equal(t, []string{"Succeeded"}, w.states(w.node[0]))
	})
}

func TestWorkloadsScaleAndGo(t *testing.T) {
	strictly(t, 1, func(t *testing.T, w strictWorld) {
		settled := func() []string { time.Sleep(time.Minute); return names(w.Pods()) }
		w.AddWorkload(cluster.Workload{Name: "web", Replicas: 3})
		w.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Replicas: 3})
		w.SetPodState("default/web-0", cluster.Unready)
		w.ScaleWorkload("default/web", 1)
		w.ScaleWorkload("default/db", 1)
		w.ScaleWorkload("default/db", 2)
		require.Equal(t, []string{"db-0", "db-1", "web-1"}, settled())
		w.ScaleWorkload("default/web", 2)
		w.DeleteWorkload("default/db")
		require.Equal(t, []string{"web-1", "web-3"}, settled())
	})
}

func TestNodegroupsNodesHaveItsLabelsAndTaints(t *testing.T) {
	strictly(t, 0, func(t *testing.T, w strictWorld) {
		_, err := eks.NewFromConfig(w.cloud.Config()).CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
			ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), NodeRole: aws.String("role"), Subnets: []string{"subnet-1"},
			Labels: map[string]string{"pool": "gpu"},
			Taints: []ekstypes.Taint{{Key: aws.String("gpu"), Value: aws.String("true"), Effect: ekstypes.TaintEffectNoSchedule}},
		})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.Equal(t, "gpu", w.Nodes()[0].Labels["pool"])
		require.True(t, slices.Equal(w.Nodes()[0].Spec.Taints, []corev1.Taint{{Key: "gpu", Value: "true", Effect: corev1.TaintEffectNoSchedule}}))
	})
}
