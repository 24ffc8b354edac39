package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

const toBeDeleted = "ToBeDeletedByClusterAutoscaler"

func cacheScenario() scenario {
	return scenario{
		name:  "cache",
		title: "an autoscaler guesses whether an instance exists",
		story: "A group's only node is tainted for deletion, but its instance runs on. A pod is\n" +
			"pending. The autoscaler scales up only if no node is already on its way.",
		arrange: func(w *world) {
			id := w.cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1})[0]
			w.cluster.EditNode(w.cluster.NodeName(id), func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: toBeDeleted, Effect: corev1.TaintEffectNoSchedule}}
			})
			w.cluster.AddWorkload(cluster.Workload{Name: "shop"})
		},
		obvious: guessFromTaint,
		belay:   askTheCache,
		left: func(w *world) (left []string) {
			for _, pod := range w.cluster.PodsOn("") {
				left = append(left, fmt.Sprintf("pod %s, pending with no node on its way", pod.Name))
			}
			return left
		},
	}
}

func guessFromTaint(ctx context.Context, p *program) error {
	return autoscale(ctx, p, func(n corev1.Node) bool {
		tainted := slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == toBeDeleted })
		p.say(fmt.Sprintf("node %s taken for deleted, by its taint: %t", n.Name, tainted))
		return !tainted
	})
}

func askTheCache(ctx context.Context, p *program) error {
	cache, err := asg.NewCache(ctx, autoscaling.NewFromConfig(p.aws), asg.Selector{Names: []string{"web"}})
	if err != nil {
		return err
	}
	return autoscale(ctx, p, func(n corev1.Node) bool {
		p.say(fmt.Sprintf("the cache says that %s is %s", n.Spec.ProviderID, cache.Lookup(n.Spec.ProviderID)))
		return cache.HasInstance(n.Spec.ProviderID)
	})
}

// autoscale is one pass of an autoscaler that needs one more node.
func autoscale(ctx context.Context, p *program, hasInstance func(corev1.Node) bool) error {
	client := autoscaling.NewFromConfig(p.aws)
	groups, err := client.DescribeAutoScalingGroups(ctx, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{"web"}})
	if err != nil {
		return err
	}
	nodes, err := p.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}

	desired := *groups.AutoScalingGroups[0].DesiredCapacity
	upcoming := desired
	for _, n := range nodes.Items {
		if hasInstance(n) {
			upcoming--
		}
	}
	if upcoming > 0 {
		p.say(fmt.Sprintf("desired is %d, so %d node must be on its way: no scale-up", desired, upcoming))
		return nil
	}
	p.say(fmt.Sprintf("no node is on its way: scaling up to %d", desired+1))
	_, err = client.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: aws.String("web"), DesiredCapacity: aws.Int32(desired + 1)})
	return err
}
