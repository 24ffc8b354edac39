package workloads_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/internal/recovery"
	"github.com/belay/belay/internal/workloads"
)

const key = "shop/ReplicaSet/web-5d8"

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

type edit = func(*corev1.Pod)

// podOn returns a pod that has been Ready for 20 s.
func podOn(node string, edits ...edit) *corev1.Pod {
	controller := true
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "web-x", Labels: map[string]string{"pod-template-hash": "5d8"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-5d8", Controller: &controller}},
		},
		Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now.Add(-20 * time.Second))},
		}},
	}
	for _, e := range edits {
		e(pod)
	}
	return pod
}

func unready(p *corev1.Pod) { p.Status.Conditions = nil }
func deleted(p *corev1.Pod) { p.DeletionTimestamp = &metav1.Time{Time: now} }
func restarted(p *corev1.Pod) {
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1}}
}

func full(p *corev1.Pod) {
	p.Status.Conditions[0].Message = "1 Insufficient cpu, topology spread constraints"
}

func claiming(p *corev1.Pod) {
	p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
}

func waiting(reason string) edit {
	return func(p *corev1.Pod) {
		unready(p)
		p.Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
	}
}

func spreadBy(topology string) edit {
	return func(p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: topology, WhenUnsatisfiable: corev1.DoNotSchedule}}
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "2 node(s) didn't match pod topology spread constraints"}}
	}
}

func TestHealthOfOneReplica(t *testing.T) {
	const fine = recovery.State(-1)
	for name, c := range map[string]struct {
		pod    *corev1.Pod
		state  recovery.State
		reason string
	}{
		"moved":                     {podOn("new"), fine, ""},
		"not evicted yet":           {podOn("old"), fine, ""},
		"stopping":                  {podOn("old", deleted), recovery.Stopping, "web-x is stopping"},
		"stuck where the node died": {podOn("died", deleted, unready, claiming), fine, ""},
		"the same, with no volume":  {podOn("died", deleted, unready), recovery.Missing, ""},
		"never counted":             {podOn("dead", deleted, unready, claiming), recovery.Missing, ""},
		"in its successor's way":    {podOn("new", deleted, claiming), recovery.Stopping, "web-x is stopping"},
		"deleted elsewhere":         {podOn("new", deleted), recovery.Missing, ""},
		"Ready between crashes":     {podOn("new", restarted), recovery.Unready, "web-x has only just turned Ready"},
		"no image":                  {podOn("new", waiting("ImagePullBackOff")), recovery.Unready, "web-x: ImagePullBackOff on new"},
		"crashing":                  {podOn("new", waiting("CrashLoopBackOff")), recovery.Crashing, "web-x: CrashLoopBackOff on new"},
		"spread over the old Node":  {podOn("", spreadBy(corev1.LabelHostname)), fine, ""},
		"spread over the old zone":  {podOn("", spreadBy(corev1.LabelTopologyZone)), fine, ""},
		"spread over a full zone":   {podOn("", spreadBy(corev1.LabelTopologyZone), full), recovery.Unready, "web-x: 1 Insufficient cpu, topology spread constraints"},
	} {
		check := workloads.Check{Draining: map[string]workloads.Kubelet{"old": workloads.Alive, "died": workloads.Died, "dead": workloads.WasDead}, MinReady: 10 * time.Second, Now: now}
		short := check.Health(recovery.Baseline{key: 1}, []*corev1.Pod{c.pod}).Short
		if c.state == fine {
			require.Empty(t, short, name)
			continue
		}
		require.Len(t, short, 1, name)
		require.Equal(t, c.state, short[0].State, name)
		require.Equal(t, c.reason, short[0].Reason, name)
		require.Equal(t, "shop/Deployment/web", short[0].Resource.Name(), name)
	}
}

func TestBaselineAsksOnlyForWhatRunsOnTheNodes(t *testing.T) {
	daemon := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" }
	bare := func(p *corev1.Pod) { p.OwnerReferences = nil }
	old := []string{"old"}
	require.Equal(t, recovery.Baseline{key: 2}, workloads.Baseline([]*corev1.Pod{podOn("old"), podOn("other"), podOn("other", unready)}, old))
	job := func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "Job" }
	require.Equal(t, recovery.Baseline{"shop/Job/web-5d8": 1}, workloads.Baseline([]*corev1.Pod{podOn("old", job), podOn("other", job)}, old))
	require.Empty(t, workloads.Baseline([]*corev1.Pod{podOn("old", unready), podOn("old", daemon), podOn("old", bare), podOn("other")}, old))
}

func TestPodThatCrashedBeforeDoesNotShortenTheWaitForAnother(t *testing.T) {
	pods := []*corev1.Pod{podOn("other", waiting("CrashLoopBackOff")), podOn("new", waiting("ContainerCreating"))}
	require.Equal(t, recovery.Unready, workloads.Check{}.Health(recovery.Baseline{key: 1}, pods).Short[0].State)
	require.Equal(t, recovery.Crashing, workloads.Check{}.Health(recovery.Baseline{key: 2}, pods).Short[0].State)
}

func TestSpreadExcusesNoPodThatAnEmptyReplacementRefuses(t *testing.T) {
	check := workloads.Check{Draining: map[string]workloads.Kubelet{"old": workloads.Alive}, Replacements: []string{"new"}, Now: now}
	pending := podOn("", spreadBy(corev1.LabelHostname))
	require.NotEmpty(t, check.Health(recovery.Baseline{key: 2}, []*corev1.Pod{pending, podOn("other")}).Short)
	require.Empty(t, check.Health(recovery.Baseline{key: 2}, []*corev1.Pod{pending, podOn("new")}).Short)
}
