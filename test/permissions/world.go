package permissions

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

// Moment is how long anything takes in a world, so that real time will do.
const Moment = 100 * time.Millisecond

// NewCloud returns a cloud in which instances come and go in a [Moment].
func NewCloud() *belaytest.Cloud {
	return belaytest.New(belaytest.Strict, func(o *belaytest.Options) {
		o.Latency, o.LaunchTime, o.TerminateTime, o.DetachTime = time.Millisecond, Moment, Moment, Moment
		o.CheckLaunchPermissions = true
	})
}

// Cluster is what a use can't set up through the API.
type Cluster interface {
	AddNode(tb testing.TB, name, providerID string, edits ...func(*corev1.Node))
	AddWorkload(testing.TB, cluster.Workload) []string
	AddBudget(testing.TB, cluster.Budget)
}

// World is a cloud, and a cluster that its instances join.
type World struct {
	T       *testing.T
	Cloud   *belaytest.Cloud
	Cluster Cluster
	// Namespace is for the use's pods.
	Namespace string
	// Client is held to the use's roles, and Admin is not.
	Client, Admin kubernetes.Interface
}

func (w *World) autoScaling() *autoscaling.Client { return autoscaling.NewFromConfig(w.Cloud.Config()) }
func (w *World) ec2() *ec2.Client                 { return ec2.NewFromConfig(w.Cloud.Config()) }
func (w *World) eks() *eks.Client                 { return eks.NewFromConfig(w.Cloud.Config()) }

// group adds the group "web" of the cluster "prod", and returns its instances.
func (w *World) group(spec belaytest.Group) []string {
	spec.Name, spec.Tags = "web", map[string]string{"kubernetes.io/cluster/prod": "owned"}
	return w.Cloud.AddGroup(spec)
}

// scaleIn returns once the group has given an instance up, and lists it no more.
func (w *World) scaleIn(id string) {
	w.Cloud.ScaleIn(id)
	w.await("the instance to leave", func() bool { return w.Cloud.Instance(id).Group == "" })
}

func (w *World) nodes() []corev1.Node {
	list, err := w.Admin.CoreV1().Nodes().List(w.T.Context(), metav1.ListOptions{})
	require.NoError(w.T, err)
	return list.Items
}

// nodeOf returns an instance's Node, or nil.
func (w *World) nodeOf(id string) *corev1.Node {
	nodes, providerID := w.nodes(), w.Cloud.Instance(id).ProviderID()
	if i := slices.IndexFunc(nodes, func(n corev1.Node) bool { return n.Spec.ProviderID == providerID }); i >= 0 {
		return &nodes[i]
	}
	return nil
}

// busy puts a pod of the named workload on an instance's Node, and returns the Node's name.
func (w *World) busy(id, workload string, edits ...func(*cluster.Workload)) string {
	spec := cluster.Workload{Namespace: w.Namespace, Name: workload, Kind: cluster.Job, Node: w.nodeOf(id).Name}
	for _, edit := range edits {
		edit(&spec)
	}
	w.Cluster.AddWorkload(w.T, spec)
	return spec.Node
}

// stuck is busy with a pod whose budget never lets it go.
func (w *World) stuck(id string) string {
	node := w.busy(id, "stuck")
	w.Cluster.AddBudget(w.T, cluster.Budget{Namespace: w.Namespace, Workload: "stuck", MinAvailable: "1"})
	return node
}

func (w *World) podsOn(node string) int {
	list, err := w.Admin.CoreV1().Pods(w.Namespace).List(w.T.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	require.NoError(w.T, err)
	return len(list.Items)
}

func (w *World) cordoned(id string) bool { return w.nodeOf(id).Spec.Unschedulable }

// abandonCordon leaves the cordon of a process that died long ago.
func (w *World) abandonCordon(id string) {
	_, err := drain.New(w.Admin).Cordon(w.T.Context(), w.nodeOf(id).Name, func(o *drain.DrainOptions) { o.Key, o.ExpireAfter = "dead", time.Minute })
	require.NoError(w.T, err)
	node := w.nodeOf(id)
	for key, value := range node.Annotations {
		node.Annotations[key] = regexp.MustCompile(`until=\d{4}`).ReplaceAllString(value, "until=1996")
	}
	_, err = w.Admin.CoreV1().Nodes().Update(w.T.Context(), node, metav1.UpdateOptions{})
	require.NoError(w.T, err)
}

// start runs a loop until the test ends.
func (w *World) start(run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.T, run(w.T.Context())) })
	w.T.Cleanup(running.Wait)
}

func (w *World) await(what string, done func() bool) {
	w.T.Helper()
	for began := time.Now(); !done(); time.Sleep(Moment + time.Since(began)/10) {
		require.Less(w.T, time.Since(began), 5*time.Minute, "waiting for %s", what)
	}
}

// ok fails the test on an error from a call with two results: w.ok(call()).
func (w *World) ok(_ any, err error) {
	w.T.Helper()
	require.NoError(w.T, err)
}

// drive repeats a step until it is done.
func (w *World) drive(step func() (belay.Progress, error)) {
	w.T.Helper()
	w.await("the steps to end", func() bool {
		progress, err := step()
		require.NoError(w.T, err)
		return progress.Done
	})
}
