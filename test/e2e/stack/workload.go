package stack

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/belay/belay/belaytest/cluster"
)

// AddWorkload creates what the simulator's [cluster.Cluster.AddWorkload] does,
// waits until its pods are in their state, and returns them as "namespace/name".
//
// A ReplicaSet comes with its Deployment. Unlike in the simulator, the real
// controllers name replacements and a DaemonSet's pods, nothing replaces the pods
// of a Job or a Mirror, only those and unmanaged pods can be finished, and there
// are no volumes.
func (cp *ControlPlane) AddWorkload(tb testing.TB, w cluster.Workload) (pods []string) {
	tb.Helper()
	require.False(tb, w.Volume, "the control plane has no volumes")
	w.Namespace, w.Replicas = cp.ensureNamespace(tb, w.Namespace), cmp.Or(w.Replicas, 1)
	w.Kind, w.State = cmp.Or(w.Kind, cluster.ReplicaSet), cmp.Or(w.State, cluster.Ready)
	l := launch{ControlPlane: cp, tb: tb, Workload: w, template: template(w)}
	l.name = metav1.ObjectMeta{Name: w.Name, Labels: selector(w.Name).MatchLabels}

	switch w.Kind {
	case cluster.ReplicaSet:
		l.deployment()
	case cluster.StatefulSet:
		l.statefulSet()
	case cluster.DaemonSet:
		l.daemonSet()
	case cluster.Job:
		l.job()
	case cluster.Mirror:
		l.template.Annotations[corev1.MirrorPodAnnotationKey] = w.Name
		l.addPod(w.Name + "-" + w.Node)
	case cluster.Unmanaged:
		l.addPods()
	}
	managed := w.Kind != cluster.Mirror && w.Kind != cluster.Unmanaged
	for _, pod := range l.awaitPods(managed) {
		pods = append(pods, pod.Namespace+"/"+pod.Name)
	}
	return pods
}

func template(w cluster.Workload) corev1.PodTemplateSpec {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      selector(w.Name).MatchLabels,
			Annotations: map[string]string{readyTimeAnnotation: w.ReadyTime.String(), stopTimeAnnotation: w.StopTime.String()},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "app"}}},
	}
	if w.Edit != nil {
		w.Edit(pod)
	}
	return corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
}

// launch is the creation of one workload. The first pods are made by hand and then
// adopted, so that they start on the chosen node and their replacements need not.
type launch struct {
	*ControlPlane
	cluster.Workload
	tb       testing.TB
	name     metav1.ObjectMeta
	template corev1.PodTemplateSpec
}

func (l *launch) addPod(name string) {
	t := l.template.DeepCopy()
	t.Name, t.Spec.NodeName, t.Annotations[stateAnnotation] = name, l.Workload.Node, string(l.State)
	_, err := l.Client.CoreV1().Pods(l.Namespace).Create(l.tb.Context(), &corev1.Pod{ObjectMeta: t.ObjectMeta, Spec: t.Spec}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
}

func (l *launch) addPods() {
	for i := range l.Replicas {
		l.addPod(fmt.Sprintf("%s-%d", l.Name, i))
	}
	l.awaitPods(false)
}

// awaitPods waits until the kubelet has reported on every pod, and if managed until each has a controller.
func (l *launch) awaitPods(managed bool) (pods []corev1.Pod) {
	Await(l.tb, "the pods of "+l.Name, func() bool {
		list, err := l.Client.CoreV1().Pods(l.Namespace).List(l.tb.Context(), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector(l.Name))})
		require.NoError(l.tb, err)
		pods = list.Items
		return len(pods) == l.Replicas && !slices.ContainsFunc(pods, func(p corev1.Pod) bool {
			reported := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
			return !reported || (managed && len(p.OwnerReferences) == 0)
		})
	})
	return pods
}

func (l *launch) deployment() {
	ctx, apps, replicas := l.tb.Context(), l.Client.AppsV1(), new(int32(l.Replicas))
	l.addPods()
	_, err := apps.ReplicaSets(l.Namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: l.name, Spec: appsv1.ReplicaSetSpec{Replicas: replicas, Selector: selector(l.Name), Template: l.template},
	}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
	l.awaitPods(true)
	_, err = apps.Deployments(l.Namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: l.name, Spec: appsv1.DeploymentSpec{Replicas: replicas, Selector: selector(l.Name), Template: l.template},
	}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
	Await(l.tb, "deployment "+l.Name, func() bool {
		d, err := apps.Deployments(l.Namespace).Get(ctx, l.Name, metav1.GetOptions{})
		require.NoError(l.tb, err)
		return d.Status.UpdatedReplicas == *replicas && (l.State != cluster.Ready || d.Status.ReadyReplicas == *replicas)
	})
}

func (l *launch) statefulSet() {
	l.addPods()
	_, err := l.Client.AppsV1().StatefulSets(l.Namespace).Create(l.tb.Context(), &appsv1.StatefulSet{ObjectMeta: l.name, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(l.Replicas)), Selector: selector(l.Name), Template: l.template, PodManagementPolicy: appsv1.ParallelPodManagement,
		UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType}, // or it replaces the pods that it adopts
	}}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
}

func (l *launch) daemonSet() {
	if node := l.Workload.Node; node != "" {
		l.template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	nodes, err := l.Client.CoreV1().Nodes().List(l.tb.Context(), metav1.ListOptions{LabelSelector: labels.Set(l.template.Spec.NodeSelector).String()})
	require.NoError(l.tb, err)
	l.Replicas, l.template.Annotations[stateAnnotation] = len(nodes.Items), string(l.State)
	_, err = l.Client.AppsV1().DaemonSets(l.Namespace).Create(l.tb.Context(), &appsv1.DaemonSet{
		ObjectMeta: l.name, Spec: appsv1.DaemonSetSpec{Selector: selector(l.Name), Template: l.template},
	}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
}

// job creates a Job that the real controller leaves alone, so that its pods keep their state.
func (l *launch) job() {
	l.template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job, err := l.Client.BatchV1().Jobs(l.Namespace).Create(l.tb.Context(), &batchv1.Job{
		ObjectMeta: l.name, Spec: batchv1.JobSpec{Template: l.template, ManagedBy: new("example.com/nobody")},
	}, metav1.CreateOptions{})
	require.NoError(l.tb, err)
	l.template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))}
	l.addPods()
}
