package cluster

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// ScaleWorkload sets how many pods the ReplicaSet or StatefulSet "namespace/name"
// has. A ReplicaSet gives up first those that are not Ready, then the newest.
func (c *Cluster) ScaleWorkload(workload string, replicas int) {
	c.lock()
	defer c.unlock()
	w := c.mustWorkload(workload)
	if (w.Kind != ReplicaSet && w.Kind != StatefulSet) || replicas < 0 {
		panic(fmt.Sprintf("cluster: %s %s can't be scaled to %d", w.Kind, workload, replicas))
	}
	was := w.Replicas
	w.Replicas, w.scaled = replicas, true
	pods := slices.DeleteFunc(c.podsOf(w), func(p *corev1.Pod) bool { return !live(p) })
	if w.Kind == StatefulSet {
		pods = slices.DeleteFunc(pods, func(p *corev1.Pod) bool { return ordinal(p.Name) < replicas })
	} else {
		slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Or(progress(b)-progress(a), cmp.Compare(a.UID, b.UID)) })
		pods = pods[min(replicas, len(pods)):]
	}
	for _, pod := range pods {
		c.release(w, pod)
	}
	for n := was; n < replicas; n++ {
		if w.Kind == StatefulSet {
			c.startPod(w, fmt.Sprintf("%s-%d", w.Name, n), "")
		} else {
			c.startPod(w, "", "")
		}
	}
	for key := range c.guards.byKey {
		c.guards.dirty.Insert(key)
	}
}

// DeleteWorkload deletes the workload "namespace/name". Its pods stop gracefully, and none is replaced.
func (c *Cluster) DeleteWorkload(name string) {
	c.lock()
	defer c.unlock()
	w := c.mustWorkload(name)
	w.deleted, w.Replicas = true, 0
	c.daemons = slices.DeleteFunc(c.daemons, func(d *workload) bool { return d == w })
	if set := c.daemonSets.byKey[name]; set != nil && set.GetUID() == w.uid {
		c.discard(c.daemonSets, set, nil)
	}
	for _, pod := range c.podsOf(w) {
		c.discard(c.pods, pod, nil)
	}
}

// release deletes a pod that its controller no longer wants.
func (c *Cluster) release(w *workload, pod *corev1.Pod) {
	w.surplus = append(w.surplus, pod.UID)
	c.discard(c.pods, pod, nil)
}

func (c *Cluster) mustWorkload(name string) (found *workload) {
	for _, w := range c.workloads {
		if !w.deleted && key(w.Namespace, w.Name) == name && (found == nil || w.uid > found.uid) {
			found = w
		}
	}
	if found == nil {
		panic(fmt.Sprintf("cluster: no workload %q", name))
	}
	return found
}

func (c *Cluster) podsOf(w *workload) []*corev1.Pod {
	return slices.DeleteFunc(all[*corev1.Pod](c.pods, inNamespace(w.Namespace)), func(p *corev1.Pod) bool { return c.workloadOf(p) != w })
}

// progress ranks a pod by how far it has come.
func progress(pod *corev1.Pod) int {
	switch {
	case ready(pod):
		return 3
	case pod.Status.Phase == corev1.PodRunning:
		return 2
	case pod.Spec.NodeName != "":
		return 1
	}
	return 0
}

func ordinal(pod string) int {
	n, _ := strconv.Atoi(pod[strings.LastIndex(pod, "-")+1:]) // zero if a test has renamed it
	return n
}

// replacePod is the workloads' controllers.
func (c *Cluster) replacePod(old, pod *corev1.Pod) {
	if old == nil {
		return
	}
	switch w := c.workloadOf(old); {
	case w == nil || w.deleted:
	case w.Kind == ReplicaSet && live(old) && !live(pod) && !slices.Contains(w.surplus, old.UID),
		w.Kind == Job && live(old) && (pod == nil || pod.DeletionTimestamp != nil):
		c.startPod(w, "", "")
	case w.Kind == StatefulSet && pod == nil && (!w.scaled || ordinal(old.Name) < w.Replicas):
		c.startPod(w, old.Name, "")
	case w.perNode() && pod == nil && c.nodes.byKey[old.Spec.NodeName] != nil:
		c.startPod(w, old.Name, old.Spec.NodeName)
	}
}

func (c *Cluster) startPod(w *workload, name, node string) {
	if !c.active(w.Namespace) || (w.Kind == DaemonSet && c.daemonSets.byKey[key(w.Namespace, w.Name)] == nil) {
		return
	}
	if pod := w.newPod(name, node); c.wants(w, pod) {
		_, _ = c.insert(c.pods, pod, false) // if a client took the name, its pod stands in
	}
}

// wants reports whether a controller would create a pod: a DaemonSet's must suit its node.
func (c *Cluster) wants(w *workload, pod *corev1.Pod) bool {
	if w.Kind != DaemonSet || !w.full {
		return true
	}
	node := get[*corev1.Node](c.nodes, pod.Spec.NodeName)
	return node != nil && selects(pod, node) && !repels(node, pod)
}

// startDaemons gives a node the pods that run on every node.
func (c *Cluster) startDaemons(node string) {
	for _, w := range c.daemons {
		if c.pods.byKey[key(w.Namespace, w.nameOn(node))] == nil {
			c.startPod(w, "", node)
		}
	}
}

// dress gives a pod what its real controller would.
func (w *workload) dress(pod *corev1.Pod) {
	sum := fnv.New32a()
	sum.Write([]byte(w.Name))
	hash := rand.SafeEncodeString(strconv.FormatUint(uint64(sum.Sum32()), 10))
	switch w.Kind {
	case ReplicaSet:
		pod.OwnerReferences[0].Name += "-" + hash
		pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	case StatefulSet:
		pod.Labels[appsv1.ControllerRevisionHashLabelKey] = w.Name + "-" + hash
		pod.Labels[appsv1.StatefulSetPodNameLabel], pod.Labels[appsv1.PodIndexLabel] = pod.Name, strconv.Itoa(ordinal(pod.Name))
	case DaemonSet:
		pod.Labels[appsv1.ControllerRevisionHashLabelKey] = hash
		tolerate(pod, corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
		tolerate(pod, corev1.TaintEffectNoSchedule,
			corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	case Job:
		pod.Labels[batchv1.JobNameLabel], pod.Labels[batchv1.ControllerUidLabel] = w.Name, string(w.uid)
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	case Mirror:
		tolerate(pod, corev1.TaintEffectNoExecute, "")
	case Unmanaged:
	}
	if len(pod.OwnerReferences) > 0 && w.Kind != Mirror {
		pod.GenerateName = pod.OwnerReferences[0].Name + "-"
	}
	pod.Spec.RestartPolicy = cmp.Or(pod.Spec.RestartPolicy, corev1.RestartPolicyAlways)
}

func tolerate(pod *corev1.Pod, effect corev1.TaintEffect, keys ...string) {
	for _, key := range keys {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect})
	}
}
