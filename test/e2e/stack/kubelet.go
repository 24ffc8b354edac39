package stack

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/belay/belay/belaytest/cluster"
)

// Annotations by which a pod tells the kubelet stand-in how to behave.
const (
	stateAnnotation     = "e2e/state" // reached at once, in place of Ready after a time
	readyTimeAnnotation = "e2e/ready-time"
	stopTimeAnnotation  = "e2e/stop-time"
)

// kubelet stands in for the kubelets of all nodes: it reports bound pods as
// running, and removes deleted ones.
type kubelet struct {
	tb      testing.TB
	client  kubernetes.Interface
	pending sync.WaitGroup

	mu                  sync.Mutex
	readyTime, stopTime time.Duration
	dead, crashing      map[string]bool // by node
}

func startKubelet(tb testing.TB, client kubernetes.Interface) *kubelet {
	tb.Helper()
	k := &kubelet{tb: tb, client: client, dead: map[string]bool{}, crashing: map[string]bool{}}
	factory := informers.NewSharedInformerFactory(client, 0)
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { k.podChanged(&corev1.Pod{}, pod.(*corev1.Pod)) },
		UpdateFunc: func(old, pod any) { k.podChanged(old.(*corev1.Pod), pod.(*corev1.Pod)) },
	})
	require.NoError(tb, err)
	factory.Start(tb.Context().Done())
	tb.Cleanup(func() {
		factory.Shutdown()
		k.pending.Wait()
	})
	return k
}

// SetTimes sets how long pods take from now on to become Ready and to stop, unless
// their workload says otherwise. Both are zero at first.
func (cp *ControlPlane) SetTimes(ready, stop time.Duration) {
	k := cp.kubelet
	k.mu.Lock()
	defer k.mu.Unlock()
	k.readyTime, k.stopTime = ready, stop
}

// CrashPodsOn puts every pod that starts on a node from now on into CrashLoopBackOff.
func (cp *ControlPlane) CrashPodsOn(node string) {
	cp.kubelet.mu.Lock()
	defer cp.kubelet.mu.Unlock()
	cp.kubelet.crashing[node] = true
}

// StopKubelet kills a node's kubelet for good. The Node and its pods stop being
// Ready, and a pod that is deleted gracefully stays Terminating.
func (cp *ControlPlane) StopKubelet(tb testing.TB, node string) {
	tb.Helper()
	cp.kubelet.mu.Lock()
	cp.kubelet.dead[node] = true
	cp.kubelet.mu.Unlock()

	ctx, core := tb.Context(), cp.Client.CoreV1()
	_, err := core.Nodes().PatchStatus(ctx, node, []byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`))
	require.NoError(tb, err)
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + node})
	require.NoError(tb, err)
	for _, pod := range pods.Items {
		require.NoError(tb, cp.kubelet.report(ctx, &pod, cluster.Unready))
	}
}

func (k *kubelet) podChanged(old, pod *corev1.Pod) {
	k.mu.Lock()
	readyTime, stopTime, crashing := k.readyTime, k.stopTime, k.crashing[pod.Spec.NodeName]
	k.mu.Unlock()
	duration := func(annotation string, otherwise time.Duration) time.Duration {
		d, _ := time.ParseDuration(pod.Annotations[annotation]) // zero if it is absent
		return cmp.Or(d, otherwise)
	}
	state := cluster.PodState(pod.Annotations[stateAnnotation])
	if crashing {
		state = cluster.CrashLooping
	}
	isNew := old.UID != pod.UID || old.Spec.NodeName == ""

	switch left := grace(pod); {
	case pod.Spec.NodeName == "":
	case left > 0 && (isNew || left != grace(old)):
		k.later(min(duration(stopTimeAnnotation, stopTime), left), pod, func(ctx context.Context) error { return k.stop(ctx, pod) })
	case !isNew || pod.DeletionTimestamp != nil:
	case state != "":
		k.later(0, pod, func(ctx context.Context) error { return k.report(ctx, pod, state) })
	default:
		k.later(duration(readyTimeAnnotation, readyTime), pod, func(ctx context.Context) error { return k.report(ctx, pod, cluster.Ready) })
	}
}

func grace(pod *corev1.Pod) time.Duration {
	return time.Duration(*cmp.Or(pod.DeletionGracePeriodSeconds, new(int64))) * time.Second
}

// later acts on a pod after d, if its kubelet is alive then.
func (k *kubelet) later(d time.Duration, pod *corev1.Pod, act func(context.Context) error) {
	ctx := k.tb.Context()
	k.pending.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(d):
		}
		k.mu.Lock()
		dead := k.dead[pod.Spec.NodeName]
		k.mu.Unlock()
		if dead {
			return
		}
		err := act(ctx)
		overtaken := apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) // the pod has gone, or is another
		if err != nil && !overtaken && ctx.Err() == nil {
			k.tb.Errorf("kubelet: pod %s/%s: %v", pod.Namespace, pod.Name, err)
		}
	})
}

func (k *kubelet) report(ctx context.Context, pod *corev1.Pod, state cluster.PodState) error {
	phase, ready, container := corev1.PodRunning, corev1.ConditionFalse, `{"running":{}}`
	switch state {
	case cluster.Ready:
		ready = corev1.ConditionTrue
	case cluster.Pending:
		phase, container = corev1.PodPending, `{"waiting":{"reason":"ImagePullBackOff"}}`
	case cluster.Succeeded:
		phase, container = corev1.PodSucceeded, `{"terminated":{"reason":"Completed"}}`
	case cluster.Failed:
		phase, container = corev1.PodFailed, `{"terminated":{"reason":"Error","exitCode":1}}`
	case cluster.CrashLooping:
		container = `{"waiting":{"reason":"CrashLoopBackOff"}}`
	case cluster.Unready:
	}
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":%q,"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%q}],`+
		`"containerStatuses":[{"name":%q,"ready":%t,"state":%s}]}}`,
		pod.UID, phase, ready, time.Now().UTC().Format(time.RFC3339), pod.Spec.Containers[0].Name, state == cluster.Ready, container)
	_, err := k.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

func (k *kubelet) stop(ctx context.Context, pod *corev1.Pod) error {
	return k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
	})
}
