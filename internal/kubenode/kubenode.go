// Package kubenode reads and changes a Node, and no later one of the same name, and
// says whether it is ready to serve. Give it a client from package kubereq.
package kubenode

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubewatch"
)

// ErrReplaced is a name that now belongs to another Node. It comes with [belay.ErrConflict].
var ErrReplaced = errors.New("another node has taken the name")

// Ref names a Node. A new instance can inherit a Node's name, so UID and ProviderID,
// where set, pin which one is meant.
type Ref struct {
	Name       string
	UID        types.UID
	ProviderID string
}

// RefTo returns the Ref that matches node alone.
func RefTo(node *corev1.Node) Ref { return Ref{node.Name, node.UID, node.Spec.ProviderID} }

// Check fails with [ErrReplaced] unless node is the one meant.
func (r Ref) Check(node *corev1.Node) error {
	switch {
	case r.UID != "" && node.UID != r.UID:
		return errclass.Conflict("%w: its UID is %q, not %q", ErrReplaced, node.UID, r.UID)
	case r.ProviderID != "" && node.Spec.ProviderID != r.ProviderID:
		return errclass.Conflict("%w: its provider ID is %q, not %q", ErrReplaced, node.Spec.ProviderID, r.ProviderID)
	}
	return nil
}

// Get reads the live Node. It fails with [belay.ErrNotFound] or [ErrReplaced] if that is gone.
func Get(ctx context.Context, client kubernetes.Interface, ref Ref) (*corev1.Node, error) {
	node, err := client.CoreV1().Nodes().Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, kubeerr.Wrap("get nodes", err)
	}
	if err := ref.Check(node); err != nil {
		return nil, err
	}
	return node, nil
}

// Find is [Get], but returns nil and no error for a Node that is gone.
func Find(ctx context.Context, client kubernetes.Interface, ref Ref) (*corev1.Node, error) {
	node, err := Get(ctx, client, ref)
	if errors.Is(err, belay.ErrNotFound) || errors.Is(err, ErrReplaced) {
		return nil, nil
	}
	return node, err
}

// All is every Node of the cluster, to list or to follow.
func All(client kubernetes.Interface) kubewatch.Source[*corev1.Node] {
	return kubewatch.New[*corev1.Node]("nodes", client.CoreV1().Nodes(), metav1.ListOptions{})
}

// Named is the Node of one name, to list or to follow.
func Named(client kubernetes.Interface, name string) kubewatch.Source[*corev1.Node] {
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	return kubewatch.New[*corev1.Node]("nodes", client.CoreV1().Nodes(), named)
}

// Pods is the pods that are bound to the named Node, to list or to follow.
func Pods(client kubernetes.Interface, node string) kubewatch.Source[*corev1.Pod] {
	bound := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	return kubewatch.New[*corev1.Pod]("pods", client.CoreV1().Pods(metav1.NamespaceAll), bound)
}

// Delete deletes the very Node given. It fails with [belay.ErrNotFound] if that is gone.
func Delete(ctx context.Context, client kubernetes.Interface, node *corev1.Node) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &node.UID}}
	return kubeerr.Wrap("delete nodes", client.CoreV1().Nodes().Delete(ctx, node.Name, options))
}
