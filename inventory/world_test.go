package inventory_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/inventory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	terminate = "autoscaling:TerminateInstanceInAutoScalingGroup"
	listNodes = "kube:list nodes"
	pastGrace = 20 * time.Minute
)

type tags = map[string]string

func owned(cluster string) tags { return tags{"kubernetes.io/cluster/" + cluster: "owned"} }

// world is the cluster "prod". Instances tagged "joins"="no" never join it.
type world struct {
	*belaytest.Cloud
	t     *testing.T
	kube  *cluster.Cluster
	scope inventory.Scope
}

func newWorld(t *testing.T) *world {
	cloud := belaytest.New(belaytest.Strict)
	kube := cluster.New(cloud, cluster.Strict, func(o *cluster.Options) {
		o.Join = func(i belaytest.Instance, _ *corev1.Node) bool { return i.Tags["joins"] != "no" }
	})
	return &world{cloud, t, kube, inventory.Scope{Cluster: "prod"}}
}

func inWorld(t *testing.T, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

func inCase(t *testing.T, name string, test func(t *testing.T, w *world)) {
	t.Run(name, func(t *testing.T) { inWorld(t, test) })
}

// workers adds the group "workers", and lets its instances age past the grace.
func (w *world) workers(n int) []string {
	ids := w.AddGroup(belaytest.Group{Name: "workers", Desired: n, Tags: owned("prod")})
	time.Sleep(pastGrace)
	return ids
}

func (w *world) deleteNodes(ids ...string) {
	for _, id := range ids {
		w.kube.DeleteNode(w.kube.NodeName(id))
	}
}

// register gives an instance its Node again, as a restart of its kubelet does.
func (w *world) register(id string) {
	providerID := w.Instance(id).ProviderID()
	w.kube.AddNode(w.kube.NodeName(id), func(n *corev1.Node) { n.Spec.ProviderID = providerID })
}

// staleNode adds a Node that outlived its instance, which was in the group "workers".
func (w *world) staleNode(name, id string) {
	w.Kill(id)
	time.Sleep(2 * time.Minute)
	providerID := w.Instance(id).ProviderID()
	w.kube.AddNode(name, func(n *corev1.Node) { n.Spec.ProviderID = providerID })
	w.kube.StopKubelet(name)
}

// crashDrain leaves the cordon of a drain whose process has just died.
func (w *world) crashDrain(node string) {
	p := w.NewProcess()
	defer w.Inject(belaytest.CrashAfter("kube:patch nodes").From(p))()
	_, err := drain.New(w.kube.ClientFor(p)).Drain(w.t.Context(), node, func(o *drain.DrainOptions) { o.Timeout, o.UndoTimeout = time.Minute, time.Minute })
	require.Error(w.t, err)
}

func (w *world) abandonCordon(node string) {
	w.crashDrain(node)
	time.Sleep(10 * time.Minute)
}

// lingerPod binds a pod to a Node that is gone, where no garbage collector takes it.
func (w *world) lingerPod(node string) {
	w.kube.Add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "lingering"}, Status: corev1.PodStatus{Phase: corev1.PodRunning},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	})
}

func (w *world) tag(id, key, value string) {
	_, err := ec2.NewFromConfig(w.Config()).CreateTags(w.t.Context(), &ec2.CreateTagsInput{Resources: []string{id}, Tags: []types.Tag{{Key: &key, Value: &value}}})
	require.NoError(w.t, err)
}

func (w *world) manager(opts ...func(*inventory.Options)) *inventory.Manager {
	p := w.NewProcess()
	clients := func(o *inventory.Options) {
		if o.Kubernetes = w.kube.ClientFor(p); w.scope.Cluster != "" {
			o.EKS = eks.NewFromConfig(p.Config())
		}
	}
	m, err := inventory.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.scope, append([]func(*inventory.Options){clients}, opts...)...)
	require.NoError(w.t, err)
	return m
}

func (w *world) scan(opts ...func(*inventory.Options)) *inventory.Report {
	report, err := w.manager(opts...).Scan(w.t.Context())
	require.NoError(w.t, err)
	return report
}

// everything repairs every kind, under a cap that no test reaches by accident.
func everything(o *inventory.RepairOptions) {
	o.Kinds, o.Apply, o.MaxShare = inventory.RepairableKinds(), true, 1
}

func (w *world) repair(opts ...func(*inventory.RepairOptions)) *inventory.Report {
	report, err := w.manager().Repair(w.t.Context(), append([]func(*inventory.RepairOptions){everything}, opts...)...)
	require.NoError(w.t, err)
	return report
}

// run starts Run with every repair on and otherwise the defaults, until the test ends.
func (w *world) run(opts ...func(*inventory.Options)) {
	repairs := func(o *inventory.Options) { o.Run.Repair.Kinds, o.Run.Repair.Apply = inventory.RepairableKinds(), true }
	w.start(w.manager(append([]func(*inventory.Options){repairs}, opts...)...))
}

// start calls Run until the test ends.
func (w *world) start(m *inventory.Manager) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- m.Run(ctx) }()
	w.t.Cleanup(func() {
		cancel()
		require.NoError(w.t, <-ended)
	})
	time.Sleep(10 * time.Second)
}

// writes returns the changes that were applied, apart from those to Leases.
func (w *world) writes(since time.Time) (actions []string) {
	for _, call := range w.Calls("*") {
		lease := call.Action == "kube:create leases" || call.Action == "kube:update leases" || call.Action == "kube:delete leases"
		if call.Writes && call.Applied && !lease && !call.At.Before(since) {
			actions = append(actions, call.Action)
		}
	}
	return actions
}

// requireLeftAlone repairs everything, and expects these findings and no change.
func (w *world) requireLeftAlone(want ...string) *inventory.Report {
	w.t.Helper()
	began := time.Now()
	report := w.repair()
	require.Empty(w.t, w.writes(began))
	require.ElementsMatch(w.t, want, summary(report))
	return report
}

func (w *world) running(id string) bool {
	return w.Instance(id).State == types.InstanceStateNameRunning
}

// summary gives each finding as "kind id", followed by its outcome if it has one.
func summary(r *inventory.Report) (lines []string) {
	for _, f := range r.Findings {
		line := string(f.Kind) + " " + f.Resource.ID
		if f.Outcome != "" {
			line += " " + string(f.Outcome)
		}
		lines = append(lines, line)
	}
	return lines
}
