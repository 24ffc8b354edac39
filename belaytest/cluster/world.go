package cluster

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// Add creates copies of objects as they are, with their status and any creation
// time. A namespace that is empty is "default", and one that is missing is created.
func (c *Cluster) Add(objects ...runtime.Object) {
	c.setUp(func() {
		for _, given := range objects {
			gvks, _, _ := scheme.Scheme.ObjectKinds(given)
			i := slices.IndexFunc(c.tables, func(t *table) bool { return slices.Contains(gvks, t.gvk) })
			if i < 0 {
				panic(fmt.Sprintf("cluster: %T is not simulated", given))
			}
			t, o := c.tables[i], clone(given).(object)
			if t.namespaced {
				o.SetNamespace(cmp.Or(o.GetNamespace(), metav1.NamespaceDefault))
				c.ensureNamespace(o.GetNamespace())
			}
			must(c.insert(t, o, false))
		}
	})
}

// Node returns a copy of a Node, or nil if there is none.
func (c *Cluster) Node(name string) *corev1.Node {
	c.lock()
	defer c.unlock()
	return get[*corev1.Node](c.nodes, name).DeepCopy()
}

// Nodes returns copies of all Nodes, sorted by name.
func (c *Cluster) Nodes() []*corev1.Node { return copies[*corev1.Node](c, c.nodes, shelf{}) }

// Pod returns a copy of the pod "namespace/name", or nil if there is none.
func (c *Cluster) Pod(pod string) *corev1.Pod {
	c.lock()
	defer c.unlock()
	return get[*corev1.Pod](c.pods, pod).DeepCopy()
}

// Pods returns copies of all pods, sorted by namespace and name.
func (c *Cluster) Pods() []*corev1.Pod { return copies[*corev1.Pod](c, c.pods, shelf{}) }

// PodsOn is like [Cluster.Pods] for those bound to a node, terminating or not.
// The node "" has the pods that are not scheduled.
func (c *Cluster) PodsOn(node string) []*corev1.Pod {
	return copies[*corev1.Pod](c, c.pods, onNode(node))
}

// Events returns copies of all Events, oldest first.
func (c *Cluster) Events() []*corev1.Event {
	events := copies[*corev1.Event](c, c.events, shelf{})
	slices.SortFunc(events, func(a, b *corev1.Event) int { return cmp.Compare(a.UID, b.UID) })
	return events
}

func copies[T object](c *Cluster, t *table, sh shelf) []T {
	c.lock()
	defer c.unlock()
	found := all[T](t, sh)
	for i, o := range found {
		found[i] = clone(o)
	}
	return found
}

// EditNode changes a Node, status included, as somebody else would. Its labels and
// annotations are never nil. The cluster is locked meanwhile, so change must not
// use it or the cloud.
func (c *Cluster) EditNode(name string, change func(*corev1.Node)) { rewrite(c, c.nodes, name, change) }

// EditPod is like [Cluster.EditNode] for the pod "namespace/name". Taking the last
// finalizer from a pod that has stopped removes it.
func (c *Cluster) EditPod(pod string, change func(*corev1.Pod)) { rewrite(c, c.pods, pod, change) }

func rewrite[T object](c *Cluster, t *table, key string, change func(T)) {
	c.lock()
	defer c.unlock()
	o := clone(mustGet[T](t, key))
	if o.GetLabels() == nil {
		o.SetLabels(map[string]string{})
	}
	if o.GetAnnotations() == nil {
		o.SetAnnotations(map[string]string{})
	}
	change(o)
	c.save(t, clone(o))
}

// OnNode calls watch with every Node now, and with each change from then on, to
// check an invariant. A new Node has no old version, and a removed one no new.
// The cluster is locked meanwhile, so watch must not use it or the cloud.
func (c *Cluster) OnNode(watch func(old, node *corev1.Node)) { hook(c, c.nodes, watch) }

// OnPod is like [Cluster.OnNode] for pods.
func (c *Cluster) OnPod(watch func(old, pod *corev1.Pod)) { hook(c, c.pods, watch) }

func hook[T object](c *Cluster, t *table, watch func(before, after T)) {
	c.lock()
	defer c.unlock()
	show := func(ch change) {
		before, after := versions[T](ch)
		if ch.old != nil {
			before = clone(before)
		}
		if ch.new != nil {
			after = clone(after)
		}
		watch(before, after)
	}
	t.hooks = append(t.hooks, show)
	for _, o := range all[object](t, shelf{}) {
		show(change{new: o})
	}
}

func mustGet[T object](t *table, key string) T {
	o, ok := t.byKey[key].(T)
	if !ok {
		panic(fmt.Sprintf("cluster: no %s %q", t.gvk.Kind, key))
	}
	return o
}
