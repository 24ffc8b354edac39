package inventory_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// kubernetes/kubernetes#18955
func TestFailedReadIsAnErrorAndNeverAnEmptyList(t *testing.T) {
	for _, action := range []string{
		"autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeScalingActivities", "ec2:DescribeInstances",
		"eks:ListNodegroups", "eks:DescribeNodegroup", listNodes,
	} {
		inCase(t, action, func(t *testing.T, w *world) {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
			w.deleteNodes(w.workers(2)[0])
			w.FailLaunches("workers", 0, "no capacity")
			w.SetDesired("workers", 3)

			for class, fault := range map[error]belaytest.Fault{belay.ErrDenied: belaytest.Deny(action), belay.ErrTimeout: belaytest.Fail(action)} {
				remove := w.Inject(fault)
				report, err := w.manager().Repair(t.Context(), everything)
				require.ErrorIs(t, err, class)
				require.ErrorContains(t, err, strings.TrimPrefix(action, "kube:"))
				require.Nil(t, report)
				remove()
			}
			require.Empty(t, w.writes(time.Time{}))

			w.Inject(belaytest.Fail(action).Times(4))
			require.Len(t, w.scan().Findings, 2, "a passing failure is retried")
		})
	}
}

func TestListingOfNodesThatExpiresStartsAgain(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.workers(510)
		w.Inject(belaytest.After(listNodes, func() {
			w.kube.AddNode("late")
			w.kube.Compact()
		}).Once())
		report := w.scan()
		require.Empty(t, report.Findings)
		require.Equal(t, 511, report.Nodes)
		require.Len(t, w.Calls(listNodes), 4)
	})
}

func TestShortPagesLoseNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		want := append(w.leaky("a", owned("prod")), w.leaky("b", owned("prod"))...)
		for _, name := range []string{"c", "d"} {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: name, Status: ekstypes.NodegroupStatusDeleteFailed})
			want = append(want, "failed-node-group "+name)
		}
		w.Configure(func(o *belaytest.Options) { o.PageSize = 1 })
		require.ElementsMatch(t, want, summary(w.scan()))
	})
}

// hollow answers with nothing at first, and then with fields left out.
type hollow struct {
	*ec2.Client
	calls int
}

func (h *hollow) DescribeInstances(ctx context.Context, in *ec2.DescribeInstancesInput, opts ...func(*ec2.Options)) (*ec2.DescribeInstancesOutput, error) {
	if h.calls++; h.calls == 1 {
		return nil, nil
	}
	out, err := h.Client.DescribeInstances(ctx, in, opts...)
	for _, r := range out.Reservations {
		r.Instances[0] = ec2types.Instance{InstanceId: r.Instances[0].InstanceId, Tags: make([]ec2types.Tag, 1)}
	}
	out.Reservations = append(out.Reservations, ec2types.Reservation{Instances: make([]ec2types.Instance, 1)})
	return out, err
}

func TestRepliesWithMissingFieldsCondemnNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.deleteNodes(ids[0])
		w.kube.StopKubelet(w.kube.NodeName(ids[1]))
		m, err := inventory.New(autoscaling.NewFromConfig(w.Config()), &hollow{Client: ec2.NewFromConfig(w.Config())}, w.scope,
			func(o *inventory.Options) { o.Kubernetes = w.kube.Client() })
		require.NoError(t, err)
		report, err := m.Scan(t.Context())
		require.NoError(t, err)
		require.Empty(t, report.Findings)
	})
}

// atlassian-labs/cyclops#75
func TestInstanceThatAnotherToolDetachedIsFoundWithoutKubernetes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: "warm", Desired: 1, WarmPool: 1, Tags: owned("prod")})
		w.AddInstance(tags{"kubernetes.io/cluster/prod": "owned", "karpenter.sh/nodepool": "default"})
		ids := w.workers(3)
		group, decrement := "workers", false
		_, err := autoscaling.NewFromConfig(w.Config()).DetachInstances(t.Context(), &autoscaling.DetachInstancesInput{
			AutoScalingGroupName: &group, InstanceIds: ids[:1], ShouldDecrementDesiredCapacity: &decrement,
		})
		require.NoError(t, err)
		time.Sleep(5 * time.Minute)
		require.Contains(t, w.requireLeftAlone("instance-without-group " + ids[0]).Findings[0].Evidence, w.kube.NodeName(ids[0]))

		w.deleteNodes(ids[1])
		report := w.scan(func(o *inventory.Options) { o.Kubernetes = nil })
		require.Equal(t, []string{"instance-without-group " + ids[0]}, summary(report))
		require.Contains(t, report.Unchecked, inventory.KindInstanceWithoutNode)
	})
}

func TestLifecycleActionIsReportedOnceItHasWaitedLong(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.AddGroup(belaytest.Group{Name: "workers", Desired: 2, Tags: owned("prod"), Hooks: []belaytest.Hook{
			{Name: "drain", Timeout: 2 * time.Hour}, {Name: "warm-up", Transition: belaytest.Launching, Timeout: 2 * time.Hour},
		}})
		time.Sleep(3 * time.Hour)
		w.ScaleIn(ids[0])
		w.deleteNodes(ids[0])
		launching := w.ScaleOut("workers")
		time.Sleep(50 * time.Minute)
		w.requireLeftAlone()

		time.Sleep(20 * time.Minute)
		for _, f := range w.requireLeftAlone("stuck-lifecycle-action "+ids[0], "stuck-lifecycle-action "+launching).Findings {
			require.InDelta(t, 70*time.Minute, f.Age(), float64(time.Minute))
		}
	})
}

func TestCapacityThatCannotLaunchIsReportedWithItsReason(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.workers(2)
		stop := w.FailLaunches("workers", 1, "InsufficientInstanceCapacity")
		w.SetDesired("workers", 5)
		time.Sleep(10 * time.Minute)
		found := w.requireLeftAlone("unlaunched-capacity workers").Findings[0]
		require.Contains(t, found.Evidence, "2 of the desired 5 have no instance: launch failed: InsufficientInstanceCapacity")
		require.InDelta(t, 10*time.Minute, found.Age(), float64(time.Minute))

		stop()
		time.Sleep(5 * time.Minute)
		w.requireLeftAlone()
	})
}

func TestOtherToolsCordonsAreReportedAndKept(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		ids := w.workers(2)
		byHand, scaledDown := w.kube.NodeName(ids[0]), w.kube.NodeName(ids[1])
		w.kube.EditNode(scaledDown, func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{
				Key: "ToBeDeletedByClusterAutoscaler", Value: strconv.FormatInt(time.Now().Unix(), 10), Effect: corev1.TaintEffectNoSchedule,
			}}
		})
		w.requireLeftAlone()
		w.kube.EditNode(byHand, func(n *corev1.Node) { n.Spec.Unschedulable = true })
		time.Sleep(2 * time.Hour)
		w.requireLeftAlone("unmarked-cordon "+byHand, "unmarked-cordon "+scaledDown)
	})
}

func TestRemedyReachesTheCommandAsTheSameWords(t *testing.T) {
	shell, err := exec.LookPath("sh")
	if err != nil {
		t.Skip("no shell")
	}
	const name = `it's "my" $HOME; *`
	var command string
	inWorld(t, func(_ *testing.T, w *world) {
		w.AddGroup(belaytest.Group{Name: name, Tags: owned("prod"), Suspended: []string{"Launch"}})
		w.SetDesired(name, 1)
		command = w.scan().Findings[0].Remedy
	})
	words, err := exec.CommandContext(t.Context(), shell, "-c", `printf '%s\n' `+command).Output()
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("aws\nautoscaling\nresume-processes\n--auto-scaling-group-name\n%s\n--scaling-processes\nLaunch\n", name), string(words))
}

func TestReportSurvivesJSON(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		empty, err := json.Marshal(w.scan())
		require.NoError(t, err)
		require.Contains(t, string(empty), `"findings":[]`)

		w.leaky("workers", owned("prod"))
		report := w.repair()
		data, err := json.Marshal(report)
		require.NoError(t, err)
		var read inventory.Report
		require.NoError(t, json.Unmarshal(data, &read))
		require.Equal(t, summary(report), summary(&read))
		require.Equal(t, report.Findings[0].Age(), read.Findings[0].Age())
	})
}
