package kubenode

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
)

// EvictPod evicts the very pod given, and no later one of the same name. Grace is in seconds, or nil for the pod's own.
func EvictPod(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, grace *int64) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: deletion(pod, grace)}
	err := client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
	if kubeerr.Unserved(err) { // which must not pass for a pod that is gone
		return errclass.Rejected(errclass.Final(fmt.Errorf("the API server has no eviction API (policy/v1), so pods can only be deleted: %w", err)))
	}
	return kubeerr.Wrap("create pods/eviction", err)
}

// DeletePod is [EvictPod] without regard to PodDisruptionBudgets.
func DeletePod(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, grace *int64) error {
	return kubeerr.Wrap("delete pods", client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *deletion(pod, grace)))
}

func deletion(pod *corev1.Pod, grace *int64) *metav1.DeleteOptions {
	options := &metav1.DeleteOptions{GracePeriodSeconds: grace}
	if pod.UID != "" { // client-go's fake sets none
		options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	}
	return options
}

// PodReady reports whether the pod is Ready.
func PodReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodFinished reports whether the pod has succeeded or failed.
func PodFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// DaemonSetOf returns the namespace and name of the DaemonSet that controls pod, or "".
func DaemonSetOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return pod.Namespace + "/" + owner.Name
	}
	return ""
}
