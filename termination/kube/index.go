package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/kubenode"
)

// unidentified is where an index keeps the Nodes that have no provider ID.
const unidentified = ""

var errUnidentified = errors.New("has no provider ID")

// index holds Nodes by instance id. An instance that registered under two names has two.
type index map[string][]*corev1.Node

func newIndex(all []*corev1.Node) index {
	x := index{}
	for _, node := range all {
		x.change(node, false)
	}
	return x
}

func (x index) change(node *corev1.Node, gone bool) {
	instance, isEC2 := asg.ParseProviderID(node.Spec.ProviderID)
	// A provider ID can be set once, and never changed.
	for _, key := range []string{unidentified, instance} {
		if x[key] = slices.DeleteFunc(x[key], func(old *corev1.Node) bool { return old.Name == node.Name }); len(x[key]) == 0 {
			delete(x, key)
		}
	}
	if !gone && (isEC2 || strings.TrimSpace(node.Spec.ProviderID) == "") {
		x[instance] = append(x[instance], trim(node))
	}
}

// trim keeps what this package reads. Most of a Node is its images and managed fields.
func trim(node *corev1.Node) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion, Labels: node.Labels, Annotations: node.Annotations,
			CreationTimestamp: node.CreationTimestamp, DeletionTimestamp: node.DeletionTimestamp,
		},
		Spec:   node.Spec,
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{kubenode.Readiness(node)}},
	}
}

// node returns the instance's newest Node, or nil.
func (x index) node(instance string) *corev1.Node {
	if len(x[instance]) == 0 {
		return nil
	}
	return slices.MaxFunc(x[instance], func(a, b *corev1.Node) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

// nodeOrNone is node for an index of every Node, and fails if one of them might be the instance's.
func (x index) nodeOrNone(instance string) (*corev1.Node, error) {
	node := x.node(instance)
	if doubt := x.node(unidentified); node == nil && doubt != nil {
		return nil, fmt.Errorf("no node names instance %s, but node %s %w", instance, doubt.Name, errUnidentified)
	}
	return node, nil
}

// matching returns the Nodes that pass test, by instance.
func (x index) matching(test func(*corev1.Node) bool) map[string]*corev1.Node {
	found := map[string]*corev1.Node{}
	for instance := range x {
		if node := x.node(instance); instance != unidentified && test(node) {
			found[instance] = node
		}
	}
	return found
}
