package kube_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a group of six with a hook of two minutes, its queue and its cluster.
// The first instance, id, has the Node node, with two pods of the workload "app".
type world struct {
	*belaytest.Cloud
	*cluster.Cluster
	t        *testing.T
	url      string
	ids      []string
	id, node string
	source   func(*belaytest.Process) termination.Source

	mu       sync.Mutex
	notified []kube.Notification
}

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cloud: belaytest.New(belaytest.Strict), t: t}
		w.ids = w.AddGroup(belaytest.Group{Name: "web", Desired: 6, Hooks: []belaytest.Hook{{Name: "drain", Timeout: 2 * time.Minute}}})
		w.url = w.AddQueue(belaytest.Queue{Name: "events"})
		w.Cluster = cluster.New(w.Cloud, cluster.Strict, func(o *cluster.Options) { o.StopTime = 10 * time.Second })
		w.id, w.node = w.ids[0], w.NodeName(w.ids[0])
		w.AddWorkload(cluster.Workload{Name: "app", Replicas: 2, Node: w.node})
		w.source = func(p *belaytest.Process) termination.Source {
			return termination.NewQueue(sqs.NewFromConfig(p.Config()), w.url)
		}
		test(t, w)
	})
}

type replica struct {
	*kube.Handler
	*belaytest.Process
	stop func()
}

func (w *world) replica(opts ...func(*kube.Options)) *replica {
	p := w.NewProcess()
	scope := termination.Scope{Groups: []string{"web", "new"}, Hooks: []string{"drain", "ready"}}
	h, err := kube.New(w.ClientFor(p), w.source(p), scope, append(opts, func(o *kube.Options) {
		o.AutoScaling, o.EC2 = autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config())
		o.Notify = func(_ context.Context, n kube.Notification) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.notified = append(w.notified, n)
		}
	})...)
	require.NoError(w.t, err)
	return &replica{Handler: h, Process: p}
}

// start runs a handler until it is stopped or the test ends.
func (w *world) start(opts ...func(*kube.Options)) *replica {
	r := w.replica(opts...)
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, r.Run(ctx)) })
	r.stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(r.stop)
	time.Sleep(time.Second)
	return r
}

func (w *world) reasons() (all []kube.Reason) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, n := range w.notified {
		all = append(all, n.Reason)
	}
	return all
}

func (w *world) action() belaytest.LifecycleAction { return w.LifecycleActions()[0] }
func (w *world) cordoned() bool                    { return w.Node(w.node).Spec.Unschedulable }

// running counts the pods on the node that have not been told to go.
func (w *world) running() int {
	return len(slices.DeleteFunc(w.PodsOn(w.node), func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil }))
}

func choose(kind termination.Kind, action kube.Action) func(*kube.Options) {
	return func(o *kube.Options) { o.Actions = map[termination.Kind]kube.Action{kind: action} }
}
