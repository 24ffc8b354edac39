package cluster

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/internal/agenda"
)

// Cluster is one simulated Kubernetes cluster. It is safe for concurrent use, and
// keeps no goroutine.
type Cluster struct {
	cloud   *belaytest.Cloud
	options Options

	// The cloud calls in with its own lock held, so nothing calls the cloud under mu.
	agenda agenda.Agenda // guards the rest
	store
	scheduler scheduler
	machines  map[string]*machine // by instance id
	hosts     map[string]*machine // those that have joined, by node name
	dead      map[string]bool     // the nodes whose kubelet has stopped
	workloads map[types.UID]*workload
	daemons   []*workload // those that run on every node
	guards    guards
	defects   defects
	attacher
}

// New returns a cluster that the cloud's instances join. Those that are running
// already have Ready Nodes at once.
func New(cloud *belaytest.Cloud, opts ...func(*Options)) *Cluster {
	c := &Cluster{
		cloud:     cloud,
		store:     newStore(),
		machines:  map[string]*machine{},
		hosts:     map[string]*machine{},
		attacher:  attacher{map[string]string{}, map[string][]attachment{}, map[string][]attachment{}},
		dead:      map[string]bool{},
		workloads: map[types.UID]*workload{},
		guards:    newGuards(),
	}
	c.agenda.Settle = c.settle
	o := &c.options
	for _, apply := range opts {
		apply(o)
	}
	o.JoinTime = cmp.Or(o.JoinTime, 20*time.Second)
	o.ReadyTime = cmp.Or(o.ReadyTime, 5*time.Second)
	o.StopTime = cmp.Or(o.StopTime, 2*time.Second)
	o.DetachTime = cmp.Or(o.DetachTime, 10*time.Second)
	if o.FullScheduler {
		cache := &nodeCache{byName: map[string]*nodeInfo{}, repellers: map[string]*corev1.Pod{}}
		c.scheduler.cache, c.nodes.hooks, c.pods.hooks = cache, []func(change){cache.nodeWritten}, []func(change){cache.podWritten}
	}

	c.setUp(func() {
		for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
			c.ensureNamespace(name)
		}
	})
	cloud.OnInstance(c.instanceChanged)
	return c
}

// setUp runs add with the cluster locked. Even a stale read sees what it adds.
func (c *Cluster) setUp(add func()) {
	c.lock()
	defer c.unlock()
	c.settingUp = true
	defer func() { c.settingUp = false }()
	add()
	c.settle()
}

// settle runs the controllers on each change, and on theirs, until none is left.
func (c *Cluster) settle() {
	for len(c.unsettled) > 0 || c.retryWaiting() || c.syncBudgets() {
		changes := c.unsettled
		c.unsettled = nil
		for _, ch := range changes {
			c.react(ch)
		}
	}
}

func (c *Cluster) react(ch change) {
	switch ch.table {
	case c.nodes:
		old, node := versions[*corev1.Node](ch)
		c.nodeChanged(old, node)
	case c.pods:
		old, pod := versions[*corev1.Pod](ch)
		c.countPod(old, pod)
		c.runPod(old, pod)
		c.moveVolumes(old, pod)
		c.placePod(old, pod)
		c.replacePod(old, pod)
		if pod == nil {
			c.finishNamespace(old.Namespace)
		} else if node := get[*corev1.Node](c.nodes, pod.Spec.NodeName); graceLeft(pod) > 0 && c.outOfService(node) {
			c.releaseNode(node)
		}
	case c.budgets:
		c.budgetChanged(ch)
	case c.namespaces:
		c.namespaceChanged(versions[*corev1.Namespace](ch))
	}
}

func (c *Cluster) lock()   { c.agenda.Lock() }
func (c *Cluster) unlock() { c.agenda.Unlock() }

func (c *Cluster) after(d time.Duration, do func()) { c.agenda.After(d, do) }
