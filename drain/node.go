package drain

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubenode"
)

// liveNode is the Node that a call is about. The first read pins its identity.
type liveNode struct {
	kubenode.Ref
	client kubernetes.Interface
	// last is the Node as last seen. It is nil before the first read, and once gone.
	last *corev1.Node
	// fresh says that last was just read, so that the next write need not read it again.
	fresh bool
	gone  bool
}

func (n *liveNode) resource(kind belay.Kind) belay.Resource {
	return belay.Resource{Kind: kind, ID: n.Name}
}

// read fetches the Node. One that is missing is an error, unless it is known to have existed.
func (n *liveNode) read(ctx context.Context) error {
	node, err := kubenode.Get(ctx, n.client, n.Ref)
	existed := n.last != nil || n.gone || n.UID != "" || n.ProviderID != ""
	if err == nil || (existed && errors.Is(err, belay.ErrNotFound)) {
		err = n.see(node)
	}
	n.fresh = err == nil
	return err
}

// see records the Node, or with nil that it is gone.
func (n *liveNode) see(node *corev1.Node) error {
	n.fresh = false
	if node != nil {
		if err := n.Check(node); err != nil {
			return err
		}
		n.Ref = kubenode.RefTo(node)
	}
	n.last, n.gone = node, node == nil
	return nil
}

// unreachable reports whether the Node is deleted, or says that it is not Ready.
func (n *liveNode) unreachable() bool {
	return n.last == nil || (!kubenode.Ready(n.last) && kubenode.Readiness(n.last).Status != "")
}

// kubeletState says whether a node can be relied on to stop its pods.
type kubeletState int

const (
	kubeletAlive  kubeletState = iota // or not yet taken for dead
	kubeletBroken                     // it has long reported that the node is not Ready
	kubeletSilent                     // it has long reported nothing
)

// kubelet returns the state of the Node's kubelet, and when one that is alive will be taken for dead.
func (n *liveNode) kubelet(deadAfter time.Duration) (_ kubeletState, deadAt time.Time) {
	if deadAfter == 0 || n.last == nil || !n.unreachable() {
		return kubeletAlive, time.Time{}
	}
	switch ready := kubenode.Readiness(n.last); {
	case time.Since(ready.LastTransitionTime.Time) < deadAfter:
		return kubeletAlive, ready.LastTransitionTime.Add(deadAfter)
	case ready.Status == corev1.ConditionFalse:
		return kubeletBroken, time.Time{}
	}
	return kubeletSilent, time.Time{}
}
