package drain_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	markKey   = "belay/cordon"
	evictions = "kube:create pods/eviction"
	patches   = "kube:patch nodes"
)

type options = drain.DrainOptions

// with turns a literal into an option.
func with(o options) func(*options) { return func(to *options) { *to = o } }

// world is a cluster with the node "a", which tests drain, and the spare node "b".
type world struct {
	*cluster.Cluster
	t       *testing.T
	cloud   *belaytest.Cloud
	manager *drain.Manager
	start   time.Time
	events  []belay.Event
	// wrap, if set, stands between later processes and the cluster.
	wrap func(http.RoundTripper) http.RoundTripper
}

func newWorld(t *testing.T) *world {
	cloud := belaytest.New(belaytest.Strict)
	c := cluster.New(cloud, cluster.Strict)
	c.AddNode("a", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-0aaaaaaaaaaaaaaaa" })
	c.AddNode("b")
	return &world{Cluster: c, t: t, cloud: cloud, manager: drain.New(c.Client()), start: time.Now()}
}

func simulate(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t)) })
}

// each runs test in a new world for each case.
func each[T any](t *testing.T, cases map[string]T, test func(*testing.T, *world, T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { simulate(t, func(t *testing.T, w *world) { test(t, w, c) }) })
	}
}

// process returns the manager of another process.
func (w *world) process() *drain.Manager {
	return drain.New(w.Client(func(c *rest.Config) { c.Wrap(w.wrap) }))
}

// add puts a workload on node a.
func (w *world) add(spec cluster.Workload) []string {
	spec.Node = "a"
	return w.AddWorkload(spec)
}

// addStuck puts the pod default/db-0 on node a, under a budget that never lets it go.
func (w *world) addStuck() {
	w.add(cluster.Workload{Name: "db", Kind: cluster.StatefulSet})
	w.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
}

// drain drains node a, and keeps the events.
func (w *world) drain(o options) (*drain.Report, error) {
	return w.drainUnder(w.t.Context(), o)
}

func (w *world) drainUnder(ctx context.Context, o options) (*drain.Report, error) {
	o.OnEvent = func(e belay.Event) { w.events = append(w.events, e) }
	return w.manager.Drain(ctx, "a", with(o))
}

func (w *world) mustDrain(o options) *drain.Report {
	w.t.Helper()
	report, err := w.drain(o)
	require.NoError(w.t, err)
	return report
}

// after runs do in the background once d has passed.
func (w *world) after(d time.Duration, do func()) { time.AfterFunc(d, do) }

func (w *world) elapsed() time.Duration { return time.Since(w.start) }

// took checks that d has passed since the start, and at most 2 s more.
func (w *world) took(d time.Duration) {
	w.t.Helper()
	assert.GreaterOrEqual(w.t, w.elapsed(), d)
	assert.LessOrEqual(w.t, w.elapsed(), d+2*time.Second)
}

func (w *world) calls(action string) int { return len(w.cloud.Calls(action)) }

// left returns the names of the pods on node a.
func (w *world) left() (names []string) {
	for _, pod := range w.PodsOn("a") {
		names = append(names, pod.Name)
	}
	return names
}

func (w *world) mark() drain.Mark { return drain.ReadMark(w.Node("a")) }

// assertPristine checks that node carries nothing of belay's.
func (w *world) assertPristine(name string) {
	w.t.Helper()
	node := w.Node(name)
	assert.False(w.t, node.Spec.Unschedulable, "cordoned")
	assert.NotContains(w.t, node.Annotations, markKey)
	assert.NotContains(w.t, node.Labels, corev1.LabelNodeExcludeBalancers)
	assert.False(w.t, hasTaint(node, drain.TaintKey), "tainted")
}

func (w *world) assertHeld() {
	w.t.Helper()
	assert.True(w.t, w.Node("a").Spec.Unschedulable, "cordoned")
	assert.Equal(w.t, belay.MarkHeld, w.mark().State)
}

// timeline records, by name, when pods of node a began to stop, with what grace, and when they were gone.
type timeline struct {
	asked, gone map[string]time.Duration
	grace       map[string]int64
}

func (w *world) timeline() timeline {
	l := timeline{map[string]time.Duration{}, map[string]time.Duration{}, map[string]int64{}}
	w.OnPod(func(old, pod *corev1.Pod) {
		switch {
		case old == nil || old.Spec.NodeName != "a":
		case pod == nil:
			l.gone[old.Name] = w.elapsed()
		case old.DeletionTimestamp == nil && pod.DeletionTimestamp != nil:
			l.asked[pod.Name], l.grace[pod.Name] = w.elapsed(), *pod.DeletionGracePeriodSeconds
		}
	})
	return l
}

func (w *world) stepsOf(step belay.Step) []belay.Event {
	return slices.DeleteFunc(slices.Clone(w.events), func(e belay.Event) bool { return e.Step != step })
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func podIn(t *testing.T, report *drain.Report, name string) drain.Pod {
	t.Helper()
	i := slices.IndexFunc(report.Pods, func(p drain.Pod) bool { return p.Name == name })
	require.GreaterOrEqual(t, i, 0, "%s is not in the report", name)
	return report.Pods[i]
}

func failure(t *testing.T, err error) *belay.Error {
	t.Helper()
	var failed *belay.Error
	require.ErrorAs(t, err, &failed)
	return failed
}

func assertUnchanged(t *testing.T, err error) {
	t.Helper()
	var failed *belay.Error
	require.Error(t, err)
	assert.NotErrorAs(t, err, &failed)
}

func graceOf(seconds int64) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = &seconds }
}

func cordonByHand(n *corev1.Node)   { n.Spec.Unschedulable = true }
func uncordonByHand(n *corev1.Node) { n.Spec.Unschedulable = false }

var cordonOfA = belay.Resource{Kind: belay.KindCordon, ID: "a"}
