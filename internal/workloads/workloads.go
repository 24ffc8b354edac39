// Package workloads tells from pods alone whether the workloads that left some Nodes
// run elsewhere. It makes no request and reads no clock.
package workloads

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/recovery"
)

// restartedFor is how many times longer a pod that has restarted must stay Ready. One
// with no readiness probe is Ready between its crashes.
const restartedFor = 6

// Key returns "namespace/Kind/name" of the controller that would put pod on another
// Node, or "" if there is none, or if the pod has finished.
func Key(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || kubenode.PodFinished(pod) {
		return ""
	}
	return pod.Namespace + "/" + owner.Kind + "/" + owner.Name
}

// Resource names the workload of a pod that has a [Key], as its users know it.
func Resource(pod *corev1.Pod) belay.Resource {
	r := recovery.Resource(Key(pod))
	hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	if name, ok := strings.CutPrefix(r.ID, "ReplicaSet/"); ok && hash != "" {
		r.ID = "Deployment/" + strings.TrimSuffix(name, "-"+hash)
	}
	return r
}

// ByKey sorts pods into their workloads.
func ByKey(pods []*corev1.Pod) map[string][]*corev1.Pod {
	sorted := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if key := Key(pod); key != "" {
			sorted[key] = append(sorted[key], pod)
		}
	}
	return sorted
}

// Running reports whether the pod is Ready, and not being deleted.
func Running(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && kubenode.PodReady(pod) }

// Baseline counts the running pods of each workload that has one on the named Nodes.
// Pods must hold every pod of those workloads.
func Baseline(pods []*corev1.Pod, nodes []string) recovery.Baseline {
	baseline := recovery.Baseline{}
	for key, all := range ByKey(pods) {
		running := slices.DeleteFunc(all, func(pod *corev1.Pod) bool { return !Running(pod) })
		if slices.ContainsFunc(running, func(pod *corev1.Pod) bool { return slices.Contains(nodes, pod.Spec.NodeName) }) {
			baseline[key] = len(running)
			if ControllerKind(running[0]) == "Job" { // its pods come and go, so one shows that it runs
				baseline[key] = 1
			}
		}
	}
	return baseline
}

// Kubelet says how a Node that is being drained stands.
type Kubelet int

// The states of a kubelet. Zero is for a Node that is not being drained.
const (
	Alive   Kubelet = iota + 1
	Died            // since the baseline counted its pods
	WasDead         // so the baseline did not count them
)

// Check says how pods are judged.
type Check struct {
	// Draining holds the Nodes that are cordoned to be removed.
	Draining map[string]Kubelet
	// Replacements names the Nodes that were added for them.
	Replacements []string
	// MinReady is how long before Now a pod must have turned Ready.
	MinReady time.Duration
	Now      time.Time
}

// Health compares the pods of the baseline's workloads with it.
func (c Check) Health(baseline recovery.Baseline, pods []*corev1.Pod) (health recovery.Health) {
	sorted := ByKey(pods)
	for _, key := range slices.Sorted(maps.Keys(baseline)) {
		short, remaining := c.judge(key, baseline[key], sorted[key])
		if health.Remaining += remaining; short.Have < short.Want {
			health.Short = append(health.Short, short)
		}
	}
	return health
}

// judge counts one workload's pods, and those of them that have yet to leave.
func (c Check) judge(key string, want int, pods []*corev1.Pod) (short recovery.Shortfall, remaining int) {
	short = recovery.Shortfall{Key: key, Resource: recovery.Resource(key), Want: want, State: recovery.Missing}
	var stopping, starting, crashing []string // each pod's reason
	for _, pod := range slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) }) {
		short.Resource = Resource(pod)
		kubelet := c.Draining[pod.Spec.NodeName]
		if kubelet != 0 {
			remaining++
		}
		switch {
		case kubelet == Died && blocksSuccessor(pod): // until the Node goes
			short.Have++
		case kubelet == Died, kubelet == WasDead:
		case pod.DeletionTimestamp != nil && (kubelet == Alive || blocksSuccessor(pod)):
			stopping = append(stopping, pod.Name+" is stopping")
		case pod.DeletionTimestamp != nil:
		case kubenode.PodReady(pod) && (kubelet == Alive || c.steady(pod)), c.awaitsNodeDeletion(pod, pods):
			short.Have++
		case kubenode.PodReady(pod):
			starting = append(starting, pod.Name+" has only just turned Ready")
		default:
			short.Hosts = append(short.Hosts, pod.Spec.NodeName)
			if reason, crashes := whyNotReady(pod); crashes {
				crashing = append(crashing, pod.Name+": "+reason)
			} else {
				starting = append(starting, pod.Name+": "+reason)
			}
		}
	}
	switch { // a pod that was crashing before doesn't matter while the others may be enough
	case len(crashing) > 0 && short.Have+len(starting)+len(stopping) < want:
		short.State, short.Reason = recovery.Crashing, crashing[0]
	case len(starting) > 0:
		short.State, short.Reason = recovery.Unready, starting[0]
	case len(stopping) > 0:
		short.State, short.Reason = recovery.Stopping, stopping[0]
	}
	return short, remaining
}

// blocksSuccessor reports whether the pod's successor may need its name or its volume.
func blocksSuccessor(pod *corev1.Pod) bool {
	return ControllerKind(pod) != "ReplicaSet" || hasClaim(pod)
}

// ControllerKind returns the kind of the pod's controller, or "".
func ControllerKind(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind
	}
	return ""
}

// steady reports whether a Ready pod has been so for long enough.
func (c Check) steady(pod *corev1.Pod) bool {
	least := c.MinReady
	if slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 }) {
		least *= restartedFor
	}
	return ControllerKind(pod) == "Job" || c.Now.Sub(condition(pod, corev1.PodReady).LastTransitionTime.Time) >= least
}
