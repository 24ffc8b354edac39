package inventory_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/inventory"
	"github.com/belay/belay/nodegroup"
)

func TestManagedInstanceIsSeenAndNeverRepaired(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(2)
		id := w.AddManagedInstance("eks.amazonaws.com", tags{"eks:cluster-name": "prod"})
		time.Sleep(pastGrace)
		node, providerID := w.kube.NodeName(id), w.Instance(id).ProviderID()
		listed, err := ec2.NewFromConfig(w.Config()).DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{})
		require.NoError(t, err)
		require.Len(t, listed.Reservations, 2, "the account hides it")
		w.requireLeftAlone()

		w.kube.StopKubelet(node)
		time.Sleep(2 * time.Hour)
		w.requireLeftAlone("unready-node " + node)

		w.deleteNodes(ids[0])
		require.Contains(t, summary(w.repair()), "instance-without-node "+ids[0]+" repaired", "it casts no doubt on other instances")

		w.Kill(id)
		time.Sleep(5 * time.Minute)
		w.kube.AddNode("lingering", func(n *corev1.Node) { n.Spec.ProviderID = providerID })
		w.kube.StopKubelet("lingering")
		time.Sleep(pastGrace)
		w.requireLeftAlone("node-without-instance lingering")

		w.kube.EditNode("lingering", func(n *corev1.Node) { metav1.SetMetaDataLabel(&n.ObjectMeta, "eks.amazonaws.com/compute-type", "auto") })
		time.Sleep(2 * time.Hour) // EC2 lists it no more
		w.requireLeftAlone("node-without-instance lingering")
	})
}

func TestOnlyKarpentersOwnTagsExcuseAnInstanceWithoutAGroup(t *testing.T) {
	for key, excuses := range map[string]bool{
		"karpenter.sh/discovery": false, "karpenter.sh/discovery/prod": false, "karpenter.sh/cluster/prod": false,
		"karpenter.sh/nodepool": true, "karpenter.sh/nodeclaim": true, "karpenter.k8s.aws/ec2nodeclass": true,
		"karpenter.sh/provisioner-name": true, "karpenter.sh/managed-by": true,
	} {
		inCase(t, key, func(_ *testing.T, w *world) {
			id := w.AddInstance(tags{"kubernetes.io/cluster/prod": "owned", key: "prod"})
			w.workers(1)
			if excuses {
				w.requireLeftAlone()
			} else {
				w.requireLeftAlone("instance-without-group " + id)
			}
		})
	}
}

func TestNodeThatIsLongUnreadyIsReportedAndLeftAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		node := w.kube.NodeName(id)
		w.kube.StopKubelet(node)
		time.Sleep(55 * time.Minute)
		w.requireLeftAlone()
		time.Sleep(10 * time.Minute)
		f := w.requireLeftAlone("unready-node " + node).Findings[0]
		require.Contains(t, f.Evidence, id+", is running")
		require.InDelta(t, 65, f.Age().Minutes(), 2)
	})
}

func TestInstanceForgottenInStandbyIsReportedAndLeftAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Configure(func(o *belaytest.Options) { o.StandbyActivities, o.PageSize = true, 2 })
		ids := w.workers(3)
		standBy := func(id string) {
			_, err := autoscaling.NewFromConfig(w.Config()).EnterStandby(t.Context(), &autoscaling.EnterStandbyInput{
				AutoScalingGroupName: aws.String("workers"), InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: aws.Bool(false),
			})
			require.NoError(t, err)
		}
		standBy(ids[0])
		w.kube.StopKubelet(w.kube.NodeName(ids[0]))
		time.Sleep(50 * time.Minute)
		standBy(ids[1])
		time.Sleep(5 * time.Minute)
		w.requireLeftAlone()
		time.Sleep(10 * time.Minute)
		f := w.requireLeftAlone("standby-instance " + ids[0]).Findings[0]
		require.Equal(t, "aws autoscaling exit-standby --auto-scaling-group-name workers --instance-ids "+ids[0], f.Remedy)
	})
}

func TestWhatAnUndoByHandLeavesWithoutAMarkIsReportedAndLeftAlone(t *testing.T) {
	taint := func(key string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectPreferNoSchedule})
		}
	}
	setBy := func(manager, field, key string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			metav1.SetMetaDataLabel(&n.ObjectMeta, corev1.LabelNodeExcludeBalancers, "true")
			metav1.SetMetaDataAnnotation(&n.ObjectMeta, guard, "true")
			owned := &metav1.FieldsV1{}
			require.NoError(t, owned.UnmarshalJSON(fmt.Appendf(nil, `{"f:metadata":{"f:%s":{"f:%s":{}}}}`, field, key)))
			n.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: owned}}
		}
	}
	for name, c := range map[string]struct {
		edit   func(*corev1.Node)
		remedy string
	}{
		"drain's taint":      {taint(drain.TaintKey), "kubectl taint node NODE belay/draining-"},
		"cycle's taint":      {taint(cycle.TaintKey), "kubectl taint node NODE " + cycle.TaintKey + "-"},
		"out of service":     {taint(corev1.TaintNodeOutOfService), "kubectl taint node NODE node.kubernetes.io/out-of-service-"},
		"our label":          {setBy("belay", "labels", corev1.LabelNodeExcludeBalancers), "kubectl label node NODE " + corev1.LabelNodeExcludeBalancers + "-"},
		"our guard":          {setBy("belay", "annotations", guard), "kubectl annotate node NODE " + guard + "-"},
		"somebody's taint":   {taint("gpu"), ""},
		"somebody's label":   {setBy("kubectl", "labels", corev1.LabelNodeExcludeBalancers), ""},
		"somebody's setting": {setBy("kubectl", "annotations", guard), ""},
	} {
		inCase(t, name, func(t *testing.T, w *world) {
			node := w.kube.NodeName(w.workers(1)[0])
			if w.kube.EditNode(node, c.edit); c.remedy == "" {
				w.requireLeftAlone()
				return
			}
			require.Equal(t, strings.Replace(c.remedy, "NODE", node, 1), w.requireLeftAlone("half-undone " + node).Findings[0].Remedy)
		})
	}
}

func TestCreateThatNobodyWaitedForIsAFindingOnlyIfItFailed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.FailCreate("bad", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
		for _, name := range []string{"good", "bad"} {
			_, err := nodegroup.New(eks.NewFromConfig(w.Config())).StartCreate(t.Context(), &eks.CreateNodegroupInput{
				ClusterName: aws.String("prod"), NodegroupName: &name, NodeRole: aws.String("role"), Subnets: []string{"subnet-1"},
			}, func(o *nodegroup.CreateOptions) { o.Key = name })
			require.NoError(t, err)
		}
		time.Sleep(2 * time.Hour)
		require.Contains(t, summary(w.repair()), "abandoned-node-group bad repaired")
		time.Sleep(pastGrace)
		w.requireLeftAlone()

		w.SetNodegroupStatus("prod", "good", types.NodegroupStatusDegraded)
		w.requireLeftAlone("failed-node-group good")
	})
}

func acknowledged(kind inventory.Kind, id string) func(*inventory.Options) {
	return func(o *inventory.Options) {
		o.Acknowledged = append(o.Acknowledged, inventory.Acknowledgement{Kind: kind, ID: id})
	}
}

func TestAcknowledgedFindingIsReportedAndNotRepaired(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(3)
		w.deleteNodes(ids[:2]...)
		m := w.manager(acknowledged(" Instance-Without-Node", strings.ToUpper(ids[0])+" "), acknowledged(inventory.KindStandbyInstance, ids[1]))
		report, err := m.Repair(t.Context(), everything)
		require.NoError(t, err)
		require.ElementsMatch(t, []string{"instance-without-node " + ids[0], "instance-without-node " + ids[1] + " repaired"}, summary(report))
		for _, f := range report.Findings {
			require.Equal(t, f.Resource.ID == ids[0], f.Acknowledged)
		}
		require.True(t, w.running(ids[0]))
	})
}

func TestAcknowledgingPartOfADeadCycleKeepsAllOfItFromBeingUndone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		w.failCycle("workers", id, belaytest.CrashAfter(detach))
		time.Sleep(time.Hour)
		began := time.Now()
		report, err := w.manager(acknowledged(inventory.KindAbandonedCycle, id)).Repair(t.Context(), everything)
		require.NoError(t, err)
		require.Contains(t, summary(report), "abandoned-cycle workers")
		require.Empty(t, w.writes(began))
	})
}

func TestNodeUncordonedByHandIsPutBackInLoadBalancers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		name := w.kube.NodeName(w.workers(2)[0])
		_, err := drain.New(w.kube.Client()).Drain(t.Context(), name, func(o *drain.DrainOptions) { o.Taint, o.ExcludeFromLoadBalancers = true, true })
		require.NoError(t, err)
		w.requireLeftAlone("held " + name)

		w.kube.EditNode(name, func(n *corev1.Node) { n.Spec.Unschedulable = false })
		report := w.repair()
		require.Equal(t, []string{"abandoned-cordon " + name + " repaired"}, summary(report))
		require.Contains(t, report.Findings[0].Evidence, "somebody has uncordoned it")
		require.NotContains(t, w.kube.Node(name).Labels, corev1.LabelNodeExcludeBalancers)
		require.Empty(t, w.kube.Node(name).Spec.Taints)
		w.requireLeftAlone()
	})
}

func TestAdviceIsLiftedOnceItHasExpired(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		name := w.kube.NodeName(w.workers(2)[0])
		_, err := drain.New(w.kube.Client()).Cordon(t.Context(), name, func(o *drain.DrainOptions) { o.Advice, o.Key = true, "rebalance" })
		require.NoError(t, err)
		time.Sleep(25 * time.Minute)
		w.requireLeftAlone()

		time.Sleep(10 * time.Minute)
		report := w.repair()
		require.Equal(t, []string{"abandoned-cordon " + name + " repaired"}, summary(report))
		require.Contains(t, report.Findings[0].Evidence, "advice that expired")
		require.False(t, w.kube.Node(name).Spec.Unschedulable)
	})
}
