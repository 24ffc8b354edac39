package cycle_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	group     = "workers"
	guardKey  = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	resize    = "autoscaling:SetDesiredCapacity"
	terminate = "autoscaling:TerminateInstanceInAutoScalingGroup"
	detach    = "autoscaling:DetachInstances"
	attach    = "autoscaling:AttachInstances"
	evict     = "kube:create pods/eviction"
)

var all = cycle.Selector{All: true}

type option = func(*cycle.CycleOptions)

func batchOf(n int) option            { return func(o *cycle.CycleOptions) { o.BatchSize = n } }
func keyed(o *cycle.CycleOptions)     { o.Key = "rollout-7" }
func detaching(o *cycle.CycleOptions) { o.Detach = true }
func raising(o *cycle.CycleOptions)   { o.RaiseMax = true }
func without(features ...cycle.Feature) option {
	return func(o *cycle.CycleOptions) { o.Disable = append(o.Disable, features...) }
}

// oneZone is for a test that needs the nodes to go in their order.
var oneZone = []string{"us-east-1a"}

func brief(o *cycle.CycleOptions) { o.BatchTimeout, o.UndoTimeout = 4*time.Minute, 9*time.Minute }

// world is one group whose nodes each run a pod. It holds every test to the
// invariants, by looking at the world after each change that a manager makes.
type world struct {
	*belaytest.Cloud
	*cycle.Manager
	t       require.TestingT
	cluster *cluster.Cluster
	process *belaytest.Process
	began   belaytest.Group
	// sameProcess keeps one manager for all the steps of a cycle.
	sameProcess bool
	old         []string // instance ids

	mu       sync.Mutex
	floor    int             // of Ready capacity
	excused  map[string]bool // instances that are known to be going
	breaches []string
	meddled  atomic.Bool // somebody else has taken nodes away, and their pods may not be back
}

func newManager(p *belaytest.Process, c *cluster.Cluster, opts ...func(*cycle.Options)) *cycle.Manager {
	return cycle.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), c.ClientFor(p), opts...)
}

func newWorld(t require.TestingT, spec belaytest.Group, opts ...func(*belaytest.Options)) *world {
	w := &world{Cloud: belaytest.New(append(opts, belaytest.Strict)...), t: t, excused: map[string]bool{}}
	spec.Name = group
	w.old = w.AddGroup(spec)
	w.began, w.floor, w.cluster = w.Group(group), len(w.old), cluster.New(w.Cloud, cluster.Strict)
	for i := range w.old {
		w.cluster.AddWorkload(cluster.Workload{Name: fmt.Sprint("app", i), Node: w.name(i)})
	}
	w.OnInstance(func(i belaytest.Instance) {
		outside := i.Group == "" || i.Lifecycle == "Detaching"
		if slices.Contains(w.old, i.ID) && outside && i.State == ec2types.InstanceStateNameRunning && i.Tags[cycle.GroupTag] != group {
			w.breach("%s is outside its group with no mark", i.ID)
		}
	})
	for _, action := range []string{"kube:patch nodes", terminate, "ec2:TerminateInstances", resize, "autoscaling:UpdateAutoScalingGroup"} {
		w.Inject(belaytest.After(action, w.audit))
	}
	w.restart()
	return w
}

// inWorld runs a test in simulated time.
func inWorld(t *testing.T, spec belaytest.Group, test func(*testing.T, *world), opts ...func(*belaytest.Options)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, spec, opts...)
		test(t, w)
		require.Empty(t, w.breaches)
	})
}

// inBothModes runs a test with a surge, and with a detach.
func inBothModes(t *testing.T, spec belaytest.Group, test func(*testing.T, *world, option), opts ...func(*belaytest.Options)) {
	for name, mode := range map[string]option{"surge": nil, "detach": detaching} {
		t.Run(name, func(t *testing.T) { inWorld(t, spec, func(t *testing.T, w *world) { test(t, w, mode) }, opts...) })
	}
}

// Cycle holds every cycle that succeeds to the workload oracle.
func (w *world) Cycle(ctx context.Context, group string, nodes cycle.Selector, opts ...option) (cycle.Report, error) {
	before := w.cluster.Baseline()
	report, err := w.Manager.Cycle(ctx, group, nodes, opts...)
	if err == nil && len(report.Replaced) > 0 && !w.meddled.Load() {
		assert.NoError(w.t, before.Check())
	}
	return report, err
}

// restart gives the world a manager in a new process.
func (w *world) restart() {
	w.process = w.NewProcess()
	w.Manager = newManager(w.process, w.cluster, func(o *cycle.Options) { o.PollInterval = 20 * time.Second })
}

func (w *world) name(old int) string { return w.cluster.NodeName(w.old[old]) }

func (w *world) breach(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.breaches = append(w.breaches, fmt.Sprintf(format, args...))
}

func going(i belaytest.Instance) bool {
	return strings.HasPrefix(string(i.Lifecycle), "Terminating") || i.State == ec2types.InstanceStateNameShuttingDown || i.State == ec2types.InstanceStateNameTerminated
}

// newlyGoing returns the instances that have begun to terminate since the last call.
func (w *world) newlyGoing() (ids []string) {
	instances := w.Instances()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, i := range instances {
		if going(i) && !w.excused[i.ID] {
			w.excused[i.ID], ids = true, append(ids, i.ID)
		}
	}
	return ids
}

// outside makes somebody else's change, whose losses are not held against the cycle.
func (w *world) outside(change func()) {
	w.audit()
	before := w.ready()
	change()
	lost := max(len(w.newlyGoing()), before-w.ready())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.floor -= lost
	w.meddled.Store(true)
}

func (w *world) ready() (n int) {
	nodes := map[string]bool{}
	for _, node := range w.cluster.Nodes() {
		nodes[node.Spec.ProviderID] = !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	}
	for _, i := range w.Instances() {
		if !going(i) && nodes[i.ProviderID()] {
			n++
		}
	}
	return n
}

func movable(pod *corev1.Pod) bool {
	return len(pod.OwnerReferences) == 0 || pod.OwnerReferences[0].Kind != "DaemonSet"
}

func (w *world) audit() {
	for _, id := range w.newlyGoing() {
		name := w.cluster.NodeName(id)
		if node := w.cluster.Node(name); slices.ContainsFunc(w.cluster.PodsOn(name), movable) || (node != nil && !node.Spec.Unschedulable) {
			w.breach("%s was terminated undrained", id)
		}
	}
	ready := w.ready()
	w.mu.Lock()
	floor := w.floor
	w.mu.Unlock()
	if ready < floor {
		w.breach("Ready capacity fell to %d, below %d", ready, floor)
	}
}

// block gives an old node a pod that its budget never lets go.
func (w *world) block(old int) {
	w.cluster.AddWorkload(cluster.Workload{Name: "db", Node: w.name(old)})
	w.cluster.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
}

// survivors returns the old instances that are in service in the group.
func (w *world) survivors() []string {
	return slices.DeleteFunc(slices.Clone(w.old), func(id string) bool { return w.Instance(id).Lifecycle != "InService" })
}

// requireNoMarks lets the world settle, and requires that nothing of a cycle's is left on it.
func (w *world) requireNoMarks() {
	time.Sleep(3 * time.Minute)
	assert.Equal(w.t, nilIfEmpty(w.began.Tags), nilIfEmpty(w.Group(group).Tags))
	for _, i := range w.Instances() {
		assert.NotEmpty(w.t, i.Group, "the group of %s", i.ID)
		assert.NotContains(w.t, fmt.Sprint(i.Tags), "belay", i.ID)
	}
	for _, node := range w.cluster.Nodes() {
		assert.Empty(w.t, node.Annotations, node.Name)
		assert.NotContains(w.t, fmt.Sprint(node.Spec.Taints, node.Labels), "belay", node.Name)
		assert.NotContains(w.t, node.Labels, corev1.LabelNodeExcludeBalancers, node.Name)
		assert.False(w.t, node.Spec.Unschedulable, "%s is cordoned", node.Name)
	}
	report, err := newManager(w.NewProcess(), w.cluster).Inspect(context.Background(), group)
	require.NoError(w.t, err)
	require.Zero(w.t, report.Mark)
}

// requireTidy also requires that the group has the sizes that it began with.
func (w *world) requireTidy() {
	w.requireNoMarks()
	g := w.Group(group)
	require.Equal(w.t, [4]int{w.began.Min, w.began.Desired, w.began.Max, len(w.old)}, [4]int{g.Min, g.Desired, g.Max, len(g.Instances)}, "min, desired, max, instances")
}

func (w *world) requireUnchanged() {
	for _, call := range w.Calls("*") {
		require.False(w.t, call.Writes, call.Action)
	}
}

func nilIfEmpty(tags map[string]string) map[string]string {
	if len(tags) == 0 {
		return nil
	}
	return tags
}

func leftKinds(err error) (kinds []belay.Kind) {
	for _, left := range belay.Leftovers(err) {
		kinds = append(kinds, left.Resource.Kind)
	}
	return kinds
}

func idsOf(nodes []cycle.Node) (ids []string) {
	for _, n := range nodes {
		ids = append(ids, n.InstanceID)
	}
	return ids
}

// once returns an option that calls do at the first event of a step.
func once(step belay.Step, do func()) option {
	do = sync.OnceFunc(do)
	return func(o *cycle.CycleOptions) {
		o.OnEvent = func(e belay.Event) {
			if e.Step == step {
				do()
			}
		}
	}
}
