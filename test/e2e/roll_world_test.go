package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/test/e2e/stack"
)

const zoneA, zoneB, zoneC = "us-east-1a", "us-east-1b", "us-east-1c"

// roll is one test's part of moto and of a real control plane: a group, and a
// namespace whose pods run only on that group's nodes. Each Node is named for its instance.
type roll struct {
	t     *testing.T
	name  string
	plane *stack.ControlPlane
	proxy *autoScalingProxy
	aws   aws.Config
	user  *rest.Config
	log   requestLog
	mode  func(*cycle.CycleOptions)

	old    []string
	joined map[string]bool
	// register may change each Node that joins from now on.
	register func(*corev1.Node)
}

// start creates the group, in zones that take ties in the given order.
func (r *roll) start(moto *stack.AWS, size int, zones ...string) {
	r.proxy, r.aws, r.joined = newAutoScalingProxy(r.t, moto, zones...), moto.Config, map[string]bool{}
	r.aws.BaseEndpoint = &r.proxy.url
	_, err := ec2.NewFromConfig(r.aws).CreateLaunchTemplate(r.t.Context(), &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &r.name,
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: aws.String("ami-12c6146b"), InstanceType: ec2types.InstanceTypeM5Large},
	})
	require.NoError(r.t, err)
	_, err = autoscaling.NewFromConfig(r.aws).CreateAutoScalingGroup(r.t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &r.name, AvailabilityZones: zones,
		LaunchTemplate: &types.LaunchTemplateSpecification{LaunchTemplateName: &r.name, Version: aws.String("1")},
		MinSize:        aws.Int32(0), MaxSize: aws.Int32(int32(2 * size)), DesiredCapacity: aws.Int32(int32(size)),
	})
	require.NoError(r.t, err)
	_, err = r.plane.Client.CoreV1().Namespaces().Create(r.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.name}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	r.old = r.instances()
	r.join()
}

func (r *roll) group() asg.Group {
	g, err := asg.NewScaler(autoscaling.NewFromConfig(r.aws)).Group(r.t.Context(), r.name)
	require.NoError(r.t, err)
	return g
}

func (r *roll) instances() (ids []string) {
	for _, i := range r.group().Instances {
		ids = append(ids, i.ID)
	}
	return ids
}

// join registers a Node for each instance that is new.
func (r *roll) join() {
	for id, zone := range r.proxy.listed() {
		if r.joined[id] {
			continue
		}
		r.joined[id] = true
		r.plane.AddNode(r.t, id, "aws:///"+zone+"/"+id, func(n *corev1.Node) {
			if n.Labels["group"], n.Labels[corev1.LabelTopologyZone] = r.name, zone; r.register != nil {
				r.register(n)
			}
		})
	}
}

func (r *roll) run(w cluster.Workload) {
	edit := w.Edit
	w.Namespace, w.Edit = r.name, func(p *corev1.Pod) {
		if p.Spec.NodeSelector = map[string]string{"group": r.name}; edit != nil {
			edit(p)
		}
	}
	r.plane.AddWorkload(r.t, w)
}

// runOnEach gives each old node a Deployment, web0, web1 and so on.
func (r *roll) runOnEach(replicas int) {
	for n, node := range r.old {
		r.run(cluster.Workload{Name: fmt.Sprint("web", n), Replicas: replicas, Node: node})
	}
}

// cycle replaces every node, and lets instances join meanwhile.
func (r *roll) cycle(opts ...func(*cycle.CycleOptions)) (report cycle.Report, err error) {
	config := rest.CopyConfig(r.user)
	config.Wrap(r.log.wrap)
	manager := cycle.New(autoscaling.NewFromConfig(r.aws), ec2.NewFromConfig(r.aws), kubernetes.NewForConfigOrDie(config),
		func(o *cycle.Options) { o.PollInterval = 200 * time.Millisecond })
	bounded := func(o *cycle.CycleOptions) { o.BatchTimeout, o.UndoTimeout = 90*time.Second, time.Minute }
	done := make(chan struct{})
	r.t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		report, err = manager.Cycle(r.t.Context(), r.name, cycle.Selector{All: true}, append(opts, r.mode, bounded)...)
	}()
	stack.Await(r.t, "the cycle to end", func() bool {
		r.join()
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
	return report, err
}

// serving returns how many pods are Ready, and not terminating, on the given nodes.
func (r *roll) serving(nodes []string) (count int) {
	pods, err := r.plane.Client.CoreV1().Pods(r.name).List(r.t.Context(), metav1.ListOptions{})
	require.NoError(r.t, err)
	for _, pod := range pods.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if ready && pod.DeletionTimestamp == nil && slices.Contains(nodes, pod.Spec.NodeName) {
			count++
		}
	}
	return count
}

func (r *roll) evictions() int {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return strings.Count(strings.Join(r.log.allowed, "\n"), "pods/eviction")
}

// turnedAway returns what the scheduler has said of pods that it could not place.
func (r *roll) turnedAway() (messages []string) {
	events, err := r.plane.Client.CoreV1().Events(r.name).List(r.t.Context(), metav1.ListOptions{FieldSelector: "reason=FailedScheduling"})
	require.NoError(r.t, err)
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

// requireTidy requires that the group has its size again, that nothing of the cycle
// is left, and that so many pods end Ready on its nodes. It returns the instances.
func (r *roll) requireTidy(pods int) []string {
	g, ids := r.group(), r.instances()
	require.Equal(r.t, []int{len(r.old), len(r.old)}, []int{g.Desired, len(ids)})
	require.Empty(r.t, g.Tags)
	for _, id := range ids {
		node := r.plane.Node(r.t, id)
		require.Equal(r.t, corev1.NodeSpec{ProviderID: node.Spec.ProviderID}, node.Spec)
		require.Empty(r.t, node.Annotations)
		require.NotContains(r.t, node.Labels, corev1.LabelNodeExcludeBalancers)
	}
	stack.Await(r.t, "the pods to be Ready", func() bool { return r.serving(ids) == pods })
	return ids
}

func (r *roll) requireReplaced(pods int) {
	for _, id := range r.requireTidy(pods) {
		require.NotContains(r.t, r.old, id)
	}
}
