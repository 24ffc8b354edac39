package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest/cluster"
)

func (w strictWorld) counts() (perNode []int) {
	for _, node := range w.node {
		perNode = append(perNode, len(w.PodsOn(node)))
	}
	return perNode
}

func TestPodsSpreadAndAvoidPreferNoSchedule(t *testing.T) {
	strictly(t, 6, func(t *testing.T, w strictWorld) {
		w.AddWorkload(cluster.Workload{Name: "web", Replicas: 12})
		require.Equal(t, []int{2, 2, 2, 2, 2, 2}, w.counts())
		for _, node := range w.node[:5] {
			w.taint(node, "example.com/leaving", corev1.TaintEffectPreferNoSchedule)
		}
		w.drain(w.node[0])
		time.Sleep(time.Minute)
		require.Equal(t, []int{0, 2, 2, 2, 2, 4}, w.counts())
		w.drain(w.node[5])
		time.Sleep(time.Minute)
		require.Empty(t, w.PodsOn(""), "where every node has the taint, it keeps no pod out")
	})
}

func TestPodThatFitsNowhereWaitsAndIsToldWhy(t *testing.T) {
	web := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	for reason, edit := range map[string]func(*corev1.Pod){
		"Insufficient cpu": func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}
		},
		"node(s) didn't match pod anti-affinity rules": func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: web}},
			}}
		},
		"node(s) didn't match pod topology spread constraints": func(p *corev1.Pod) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: web},
			}
		},
	} {
		t.Run(reason, func(t *testing.T) {
			strictly(t, 2, func(t *testing.T, w strictWorld) {
				w.AddWorkload(cluster.Workload{Name: "web", Replicas: 2, Edit: edit})
				w.drain(w.node[0])
				time.Sleep(time.Minute)
				waiting := w.PodsOn("")
				require.Len(t, waiting, 1)
				require.Contains(t, waiting[0].Status.Conditions[0].Message, "1 "+reason)
				added := w.grow()
				time.Sleep(time.Minute)
				require.Equal(t, []string{"Ready"}, w.states(added))
			})
		})
	}
}
