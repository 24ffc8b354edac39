package drain_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

const (
	safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	safeVolumes = safeToEvict + "-local-volumes"
)

func TestRunningJobThatAsksIsAwaitedAndAServerThatAsksIsNot(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "job", Kind: cluster.Job, RunTime: 10 * time.Minute, Edit: doNotDisrupt})
		w.add(cluster.Workload{Name: "server", Edit: doNotDisrupt})
		w.add(cluster.Workload{Name: "other", Kind: cluster.Job})
		l := w.timeline()

		plan := w.mustDrain(options{WaitFor: drain.ProtectedJob, DryRun: true})
		assert.True(t, podIn(t, plan, "server-0").DoNotDisrupt)
		assert.True(t, podIn(t, plan, "job-0").DoNotDisrupt)
		assert.False(t, podIn(t, plan, "other-0").DoNotDisrupt)
		assert.Equal(t, "pod default/job-0: it asks not to be disrupted", plan.Blockers.String())

		run.must(w, options{WaitFor: drain.ProtectedJob})

		assert.Less(t, max(l.gone["server-0"], l.gone["other-0"]), 5*time.Second)
		assert.GreaterOrEqual(t, l.gone["job-0"], 10*time.Minute)
		assert.Empty(t, w.left())
	})
}

func TestWaitForTimeoutEvictsAJobThatRunsOn(t *testing.T) {
	inBothForms(t, func(t *testing.T, w *world, run form) {
		w.add(cluster.Workload{Name: "job", Kind: cluster.Job, Edit: doNotDisrupt})
		l := w.timeline()
		run.must(w, options{WaitFor: drain.ProtectedJob, WaitForTimeout: 5 * time.Minute})
		assert.InDelta(t, 300, l.asked["job-0"].Seconds(), 1.5)
	})
}

func TestProtectedJobKnowsEverySpellingAndWhatEnds(t *testing.T) {
	job := func(edit func(*corev1.Pod)) *corev1.Pod {
		pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever}, Status: corev1.PodStatus{Phase: corev1.PodRunning}}
		edit(pod)
		return pod
	}
	for says, want := range map[[2]string]bool{
		{"karpenter.sh/do-not-disrupt", "true"}: true, {"karpenter.sh/do-not-disrupt", "false"}: false, {"karpenter.sh/do-not-disrupt", ""}: false,
		{"karpenter.sh/do-not-disrupt", "0s"}: false, {"karpenter.sh/do-not-evict", "true"}: true, {"karpenter.sh/do-not-evict", "false"}: false,
		{safeToEvict, "false"}: true, {safeToEvict, "on-completion"}: true, {safeToEvict, "true"}: false,
		{"cyclops.atlassian.com/do-not-disrupt", "true"}: true, {"cyclops.atlassian.com/do-not-disrupt", "false"}: false,
	} {
		assert.Equal(t, want, drain.ProtectedJob(job(func(p *corev1.Pod) { p.Annotations = map[string]string{says[0]: says[1]} })), says)
	}
	assert.True(t, drain.ProtectedJob(job(func(p *corev1.Pod) { p.Labels = map[string]string{"cluster.x-k8s.io/drain": "wait-completed"} })))

	pod := job(doNotDisrupt)
	pod.Status.Phase = corev1.PodPending
	assert.False(t, drain.ProtectedJob(pod), "it has no work to lose")
	pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}
	assert.True(t, drain.ProtectedJob(pod))
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	assert.False(t, drain.ProtectedJob(pod), "it never ends")
	assert.False(t, drain.ProtectedJob(nil))
}

func TestPodsOwnAnnotationAllowsItsLoss(t *testing.T) {
	type scenario struct {
		kind       cluster.Kind
		key, value string
		allowed    bool
	}
	eachInBothForms(t, map[string]scenario{
		"safe":                    {"", safeToEvict, "true", true},
		"safe, no controller":     {cluster.Unmanaged, safeToEvict, "true", true},
		"not safe":                {"", safeToEvict, "false", false},
		"misspelt":                {"", safeToEvict, "True", false},
		"volumes listed":          {"", safeVolumes, "cache,tmp", true},
		"one volume not listed":   {"", safeVolumes, "tmp", false},
		"listed, no controller":   {cluster.Unmanaged, safeVolumes, "cache,tmp", false},
		"only a prefix is listed": {"", safeVolumes, "cache,tmpfs", false},
	}, func(t *testing.T, w *world, run form, s scenario) {
		w.add(cluster.Workload{Name: "addon", Kind: s.kind, Edit: func(p *corev1.Pod) {
			p.Annotations = map[string]string{s.key: s.value}
			for name, medium := range map[string]corev1.StorageMedium{"tmp": "", "cache": "", "shm": corev1.StorageMediumMemory} {
				source := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium}}
				p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
			}
		}})
		_, err := run(w, options{})
		assert.Equal(t, !s.allowed, errors.Is(err, drain.ErrRefused), err)
		assert.Equal(t, s.allowed, len(w.left()) == 0)
	})
}

func TestLoadBalancerLabelIsReadAsItsControllerReadsIt(t *testing.T) {
	each(t, map[string][2]string{"false": {"false", "true"}, "true": {"true", "true"}, "empty": {"", ""}, "a word": {"karpenter", "karpenter"}}, func(t *testing.T, w *world, values [2]string) {
		w.EditNode("a", func(n *corev1.Node) { n.Labels[corev1.LabelNodeExcludeBalancers] = values[0] })
		before := w.Node("a").Labels

		w.cordon(options{ExcludeFromLoadBalancers: true})
		assert.Equal(t, values[1], w.Node("a").Labels[corev1.LabelNodeExcludeBalancers])
		assert.Equal(t, values[0] == "false", strings.Contains(w.mark().Remedy, "balancers=false --overwrite"))

		w.uncordon(options{})
		assert.Equal(t, before, w.Node("a").Labels)
	})
}
