package cycle

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/idfilter"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubewatch"
)

// view is the world as last read. Its maps are by instance id.
type view struct {
	group  asg.Group
	listed map[string]asg.Instance
	// outside has EC2's word on the instances that we have detached.
	outside map[string]ec2types.Instance
	nodes   map[string]*corev1.Node
	// unidentified is when the newest Node with no provider ID was created.
	unidentified time.Time
}

// readGroup reads the group, and brings the record up to date with it.
func (j *job) readGroup(ctx context.Context) error {
	group, err := j.m.scaler.Group(ctx, j.name)
	if err != nil {
		return err
	}
	j.group, j.listed = group, make(map[string]asg.Instance, len(group.Instances))
	for _, i := range group.Instances {
		j.listed[i.ID] = i
	}
	if j.record == nil || j.Batch == nil {
		return nil
	}
	j.outside = map[string]ec2types.Instance{}
	out := filter(j.Batch.Old, func(m *member) bool { return m.Fate != fateRemoved && (m.Out || m.Sent == requestDetach) })
	if err := idfilter.Each(ids(out), func(f ec2types.Filter) error { return j.describeInstances(ctx, f) }); err != nil {
		return err
	}
	j.observe(ctx)
	return nil
}

func (j *job) describeInstances(ctx context.Context, filter ec2types.Filter) error {
	for pages := ec2.NewDescribeInstancesPaginator(j.m.instances, &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{filter}}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return awserr.Wrap("ec2:DescribeInstances", err)
		}
		for _, reservation := range page.Reservations {
			for _, i := range reservation.Instances {
				j.outside[aws.ToString(i.InstanceId)] = i
			}
		}
	}
	return nil
}

// readNodes reads the batch's Nodes. Only a listing finds a Node by its instance,
// so it lists them all while a replacement in service has none.
func (j *job) readNodes(ctx context.Context) error {
	members := j.Batch.members()
	if slices.ContainsFunc(members, func(m *member) bool { return m.Name == "" && j.inService(m) }) {
		return j.listNodes(ctx)
	}
	named := filter(members, func(m *member) bool { return m.Name != "" && m.alive() })
	nodes := make([]*corev1.Node, len(named))
	err := each(named, func(i int, m *member) (err error) {
		nodes[i], err = j.m.node(ctx, m)
		return err
	})
	j.nodes = map[string]*corev1.Node{}
	for i, m := range named {
		j.nodes[m.InstanceID] = nodes[i]
	}
	return err
}

func (j *job) listNodes(ctx context.Context) error {
	all, _, err := kubewatch.New[*corev1.Node]("nodes", j.m.cluster.CoreV1().Nodes(), metav1.ListOptions{}).List(ctx)
	if err != nil {
		return err
	}
	j.nodes, j.unidentified = make(map[string]*corev1.Node, len(all)), time.Time{}
	for _, node := range all {
		if id, ok := asg.ParseProviderID(node.Spec.ProviderID); ok {
			// An instance that has registered under a second name runs as the newer.
			if other := j.nodes[id]; other == nil || other.CreationTimestamp.Before(&node.CreationTimestamp) {
				j.nodes[id] = node
			}
		} else if node.Spec.ProviderID == "" && node.CreationTimestamp.After(j.unidentified) {
			j.unidentified = node.CreationTimestamp.Time
		}
	}
	if j.record != nil {
		for _, m := range j.Batch.members() {
			if node := j.nodes[m.InstanceID]; node != nil && m.Name == "" {
				m.Name, m.ProviderID = node.Name, node.Spec.ProviderID
			}
		}
	}
	return nil
}

// node reads a member's Node. It is nil if that is gone, or its name is now another instance's.
func (m *Manager) node(ctx context.Context, of *member) (*corev1.Node, error) {
	node, err := m.cluster.CoreV1().Nodes().Get(ctx, of.Name, metav1.GetOptions{})
	switch err = kubeerr.Wrap("get nodes", err); {
	case errors.Is(err, belay.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case node.Spec.ProviderID != of.ProviderID:
		return nil, nil
	}
	return node, nil
}

// inGroup reports whether the group lists the member, and not as leaving.
func (v *view) inGroup(m *member) bool {
	i, ok := v.listed[m.InstanceID]
	return ok && !i.Leaving()
}

func (v *view) inService(m *member) bool {
	return v.listed[m.InstanceID].State == astypes.LifecycleStateInService
}

// counted reports whether the member is alive, and part of the desired size.
func (v *view) counted(m *member) bool { return m.alive() && counts(v.listed[m.InstanceID]) }

func counts(i asg.Instance) bool {
	return i.State == astypes.LifecycleStateInService || strings.HasPrefix(string(i.State), "Pending")
}

// serving reports whether the member can take pods, and nobody is about to remove it.
func (v *view) serving(m *member) bool {
	node := v.nodes[m.InstanceID]
	if !m.alive() || m.terminating() || !v.inService(m) || !v.listed[m.InstanceID].Healthy || node == nil {
		return false
	}
	return !node.Spec.Unschedulable && node.DeletionTimestamp == nil &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == "ToBeDeletedByClusterAutoscaler" }) &&
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
}

// shuttingDown reports whether the last read shows the member terminating or gone.
func (v *view) shuttingDown(m *member) bool {
	if !m.Out {
		i, ok := v.listed[m.InstanceID]
		return !ok || strings.HasPrefix(string(i.State), "Terminat")
	}
	i, ok := v.outside[m.InstanceID]
	return terminated(i) || (!ok && !recent(m.At)) // EC2 forgets an instance an hour after its end
}

func terminated(i ec2types.Instance) bool {
	return i.State != nil && (i.State.Name == ec2types.InstanceStateNameShuttingDown || i.State.Name == ec2types.InstanceStateNameTerminated)
}

func unitsOf(i asg.Instance) int { return int(max(i.Weight, 1)) }
