package drain

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/belay/belay/internal/kubenode"
)

// verdict is what to do with a pod, and why.
type verdict struct {
	action  Action
	reason  Reason
	message string
}

// classify applies the options to a pod. A replacement is a DaemonSet's pod that
// stands in for one already evicted.
func (s *settings) classify(pod *corev1.Pod, replacement bool) verdict {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	daemon := kubenode.DaemonSetOf(pod) != "" && !kubenode.PodFinished(pod)
	switch {
	case !s.selector.Matches(labels.Set(pod.Labels)):
		return verdict{ActionSkip, ReasonNotSelected, "the pod selector does not match it"}
	case mirror:
		return verdict{ActionSkip, ReasonMirror, "it is a mirror pod"}
	case daemon && s.DaemonSets == DaemonSetsLeave:
		return verdict{ActionSkip, ReasonDaemonSet, "a DaemonSet runs it"}
	case replacement && s.DaemonSets == DaemonSetsEvict:
		return verdict{ActionSkip, ReasonDaemonSet, "its DaemonSet has put it back"}
	}
	if s.Filter != nil {
		switch action, reason := s.Filter(pod); action {
		case "":
		case ActionEvict, ActionDelete, ActionSkip, ActionRefuse:
			return verdict{action, ReasonFilter, cmp.Or(reason, "the filter says so")}
		default:
			return verdict{ActionRefuse, ReasonFilter, fmt.Sprintf("the filter gave the unknown action %q", action)}
		}
	}
	return s.classifyByLoss(pod)
}

// classifyByLoss says what removing a pod would cost, and whether the options allow that.
func (s *settings) classifyByLoss(pod *corev1.Pod) verdict {
	remove := ActionEvict
	if s.Delete {
		remove = ActionDelete
	}
	unmanaged := metav1.GetControllerOfNoCopy(pod) == nil
	emptyDir := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
	daemon := kubenode.DaemonSetOf(pod) != ""
	switch {
	case kubenode.PodFinished(pod):
		return verdict{remove, ReasonFinished, "it has finished"}
	case pod.DeletionTimestamp != nil:
		return verdict{remove, ReasonTerminating, "it is already being deleted"}
	case daemon && s.DaemonSets == DaemonSetsRefuse:
		return verdict{ActionRefuse, ReasonDaemonSet, "a DaemonSet runs it (see DaemonSets)"}
	case unmanaged && !s.AllowUnmanaged && !safeToEvict(pod):
		return verdict{ActionRefuse, ReasonUnmanaged, "no controller would recreate it (see AllowUnmanaged)"}
	case emptyDir && !s.AllowEmptyDir && !safeToEvict(pod) && !emptyDirsSafe(pod):
		return verdict{ActionRefuse, ReasonEmptyDir, "its emptyDir data would be lost (see AllowEmptyDir)"}
	case unmanaged:
		return verdict{remove, ReasonUnmanaged, "no controller will recreate it"}
	case emptyDir:
		return verdict{remove, ReasonEmptyDir, "its emptyDir data will be lost"}
	case daemon:
		return verdict{remove, ReasonDaemonSet, "a DaemonSet runs it, so it goes last"}
	}
	return verdict{remove, ReasonManaged, "its controller will recreate it"}
}

// criticalPriority is the priority of system-cluster-critical, the lower of the two built-in classes.
const criticalPriority = 2_000_000_000

// wave orders pods: a wave starts when the ones before it have gone, so that
// workloads keep their DNS, network and storage while they stop.
type wave int

const (
	waveOrdinary wave = iota
	waveCritical
	waveDaemon
	waveCriticalDaemon
	waveOwn // the caller's pod: with it goes the drain
)

func (s *settings) waveOf(pod *corev1.Pod) wave {
	critical := (pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority) ||
		pod.Spec.PriorityClassName == "system-cluster-critical" || pod.Spec.PriorityClassName == "system-node-critical"
	switch daemon := kubenode.DaemonSetOf(pod) != ""; {
	case s.self.Is(pod):
		return waveOwn
	case daemon && critical:
		return waveCriticalDaemon
	case daemon:
		return waveDaemon
	case critical:
		return waveCritical
	}
	return waveOrdinary
}

// toleratesCordon reports whether the scheduler may put pod on a cordoned node.
func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}
