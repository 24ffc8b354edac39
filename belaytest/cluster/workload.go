package cluster

import (
	"cmp"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const workloadLabel = "app"

// Kind is what controls a workload's pods.
type Kind string

// The kinds of workload.
const (
	ReplicaSet  Kind = "ReplicaSet"  // replaces a pod as soon as its deletion begins
	StatefulSet Kind = "StatefulSet" // replaces a pod once it has gone, under the same name
	DaemonSet   Kind = "DaemonSet"   // replaces a pod once it has gone, on the same node, cordoned or not
	Job         Kind = "Job"         // replaces a pod that is deleted before it finishes
	Mirror      Kind = "Mirror"      // a kubelet's static pod, which comes back on the same node
	Unmanaged   Kind = "Unmanaged"   // has no controller
)

// Workload is a set of like pods, labeled app=Name. The first are called Name-0,
// Name-1 and so on, or Name-NODE for a DaemonSet or a Mirror. Of the controllers,
// only a DaemonSet is an object in the API.
type Workload struct {
	// Namespace is, if empty, "default". It is created if need be.
	Namespace string
	Name      string
	// Kind is, if empty, ReplicaSet.
	Kind Kind
	// Replicas is, if zero, 1. A DaemonSet or a Mirror has one on each of its nodes.
	Replicas int
	// Node is where the first pods are. If it is empty they are spread over the
	// schedulable nodes, and a DaemonSet or a Mirror is on every node, now and later.
	Node string
	// State is that of the first pods, and if empty is Ready. Replacements become Ready.
	State PodState
	// ReadyTime and StopTime, if set, replace those of [Options].
	ReadyTime, StopTime time.Duration
	// Volume gives each pod a persistent volume, attached to its node.
	Volume bool
	// RunTime, if set, is how long a pod is Ready before it succeeds, as a Job's does.
	RunTime time.Duration
	// StartupTaint is, for a DaemonSet, the key of a NoSchedule taint that Nodes
	// register with from now on. Its pod tolerates every taint, and lifts that one
	// once it is Ready, as a storage driver does.
	StartupTaint string
	// GatesNode is, for a DaemonSet, whether other pods on a node stay in
	// ContainerCreating until its pod is Ready, as they do for a network agent. Its
	// pod tolerates every taint.
	GatesNode bool
	// Edit, if set, changes each pod before it is created: its finalizers,
	// annotations, priority, grace period, requests, affinity. It must not use the
	// cluster or the cloud.
	Edit func(*corev1.Pod)
}

type workload struct {
	Workload
	uid             types.UID
	made            int  // how many pods it has named
	full            bool // under Options.FullWorkloads
	scaled, deleted bool
	surplus         []types.UID // the pods that it has scaled away
}

func (w *workload) nameOn(node string) string { return w.Name + "-" + node }

func (w *workload) perNode() bool { return w.Kind == DaemonSet || w.Kind == Mirror }

// AddWorkload creates a workload whose pods are in their state at once, and
// returns them as "namespace/name".
func (c *Cluster) AddWorkload(spec Workload) (pods []string) {
	c.setUp(func() {
		w := c.newWorkload(spec)
		nodes := make([]string, w.Replicas)
		switch {
		case w.perNode() && w.Node != "":
			nodes = []string{w.Node}
		case w.perNode():
			nodes, c.daemons = nil, append(c.daemons, w)
			for _, node := range all[*corev1.Node](c.nodes, shelf{}) {
				nodes = append(nodes, node.Name)
			}
		}
		for _, node := range nodes {
			pod := w.newPod("", cmp.Or(node, w.Node))
			if !c.wants(w, pod) {
				continue
			}
			if pod.Spec.NodeName == "" {
				pod.Spec.NodeName, _ = c.pickNode(pod)
			}
			if pod.Spec.NodeName != "" {
				setState(pod, cmp.Or(w.State, Ready))
			}
			pods = append(pods, keyOf(must(c.insert(c.pods, pod, false))))
			c.reopen(pod.Spec.NodeName)
		}
	})
	return pods
}

func (c *Cluster) newWorkload(spec Workload) *workload {
	w := &workload{Workload: spec, uid: newUID(c.next()), full: c.options.FullWorkloads}
	w.Namespace, w.Kind, w.Replicas = cmp.Or(w.Namespace, metav1.NamespaceDefault), cmp.Or(w.Kind, ReplicaSet), cmp.Or(w.Replicas, 1)
	if (w.StartupTaint != "" || w.GatesNode) && (w.Kind != DaemonSet || w.Node != "") {
		panic("cluster: only a DaemonSet on every node has a StartupTaint or GatesNode")
	}
	if w.Node != "" {
		mustGet[*corev1.Node](c.nodes, w.Node)
	}
	c.ensureNamespace(w.Namespace)
	if w.Kind == DaemonSet {
		must(c.insert(c.daemonSets, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, UID: w.uid}}, false))
	}
	c.workloads[w.uid] = w
	return w
}

// newPod returns a pod of the workload. It chooses the name if that is empty.
func (w *workload) newPod(name, node string) *corev1.Pod {
	switch {
	case name != "":
	case w.perNode():
		name = w.nameOn(node)
	default:
		name = fmt.Sprintf("%s-%d", w.Name, w.made)
		w.made++
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Namespace, Name: name,
			Labels:      map[string]string{workloadLabel: w.Name},
			Annotations: map[string]string{workloadAnnotation: string(w.uid)},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "app"}}},
	}
	own := func(group, kind, name string) {
		owner := &metav1.ObjectMeta{Name: name, UID: w.uid}
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind})}
	}
	switch w.Kind {
	case ReplicaSet, StatefulSet, DaemonSet:
		own(appsv1.GroupName, string(w.Kind), w.Name)
	case Job:
		own("batch", string(w.Kind), w.Name)
	case Mirror:
		own(corev1.GroupName, "Node", node)
		pod.Annotations[corev1.MirrorPodAnnotationKey] = string(w.uid)
	case Unmanaged:
	default:
		panic("cluster: unknown kind of workload " + string(w.Kind))
	}
	if w.full {
		w.dress(pod)
	}
	if w.StartupTaint != "" || w.GatesNode {
		tolerate(pod, "", "")
	}
	if w.Volume {
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data-" + name}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	}
	if w.Edit != nil {
		w.Edit(pod)
	}
	return pod
}

// workloadAnnotation ties a pod to its workload, even if it has no controller.
const workloadAnnotation = "belaytest/workload"

func (c *Cluster) workloadOf(pod *corev1.Pod) *workload {
	return c.workloads[types.UID(pod.Annotations[workloadAnnotation])]
}
