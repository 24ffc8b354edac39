package cycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/remedy"
)

// nodes reads the Nodes of instances, and says whether they are ready.
type nodes struct {
	call *call
	// last is the last read, by instance id.
	last map[string]*corev1.Node
}

func refOf(m *engine.Member) kubenode.Ref {
	return kubenode.Ref{Name: m.Name, ProviderID: m.ProviderID}
}

func (n *nodes) Read(ctx context.Context, members []*engine.Member, all bool) (engine.Hosts, error) {
	var found []*corev1.Node
	var err error
	if cluster := n.call.manager.cluster; all {
		found, _, err = kubenode.All(cluster).List(ctx)
	} else {
		found, err = engine.Each(members, func(m *engine.Member) (*corev1.Node, error) { return kubenode.Find(ctx, cluster, refOf(m)) })
	}
	if err != nil {
		return engine.Hosts{}, err
	}
	hosts := engine.Hosts{ByInstance: map[string]engine.Host{}}
	n.last, hosts.Unidentified = byInstance(found)
	for id, node := range n.last {
		hosts.ByInstance[id] = engine.Host{
			Name: node.Name, ProviderID: node.Spec.ProviderID, Schedulable: kubenode.Schedulable(node),
			Cordoned: drains{n.call}.ours(node), Doomed: drain.ReadMark(node).Doomed,
			Guarded: guarded(node), Mark: guardMark(node),
		}
	}
	return hosts, nil
}

// byInstance indexes Nodes, some of which may be nil, and says when the newest with no provider ID was created.
func byInstance(all []*corev1.Node) (nodes map[string]*corev1.Node, unidentified time.Time) {
	nodes = make(map[string]*corev1.Node, len(all))
	for _, node := range all {
		if node == nil {
			continue
		}
		if id, ok := asg.ParseProviderID(node.Spec.ProviderID); ok {
			// An instance that has registered under a second name runs as the newer.
			if other := nodes[id]; other == nil || other.CreationTimestamp.Before(&node.CreationTimestamp) {
				nodes[id] = node
			}
		} else if node.Spec.ProviderID == "" && node.CreationTimestamp.After(unidentified) {
			unidentified = node.CreationTimestamp.Time
		}
	}
	return nodes, unidentified
}

func (n *nodes) Ready(ctx context.Context, m *engine.Member) (whyNot string, err error) {
	if n.call.options.Healthy == nil {
		return "", nil
	}
	switch passed, err := n.call.options.Healthy(ctx, n.last[m.InstanceID].DeepCopy()); {
	case err != nil:
		return "", fmt.Errorf("health gate of %s: %w", m, err)
	case !passed:
		return "has not passed the health gate", nil
	}
	return "", nil
}

func (n *nodes) MayTerminate(ctx context.Context, m *engine.Member) (bool, error) {
	if n.call.options.BeforeTerminate == nil {
		return true, nil
	}
	passed, err := n.call.options.BeforeTerminate(ctx, Node(m.Node))
	if err != nil {
		return false, fmt.Errorf("gate before terminating %s: %w", m, err)
	}
	return passed, nil
}

func (n *nodes) Forget(ctx context.Context, m *engine.Member) error {
	if m.Name == "" {
		return nil
	}
	return deleteNode(ctx, n.call.manager.cluster, refOf(m))
}

func (*nodes) Remedies(node string) engine.Remedies { return remedies(node) }

func remedies(node string) engine.Remedies {
	return engine.Remedies{
		Describe: remedy.Command("kubectl", "describe", "node", node),
		Unguard:  remedy.Command("kubectl", "annotate", "node", node, guardKey+"-", engine.Op.Annotation()+"-"),
		Forget:   remedy.Command("kubectl", "delete", "node", node),
	}
}

func deleteNode(ctx context.Context, cluster kubernetes.Interface, ref kubenode.Ref) error {
	node, err := kubenode.Find(ctx, cluster, ref)
	if node != nil {
		err = kubenode.Delete(ctx, cluster, node)
	}
	return unlessGone(err)
}

func unlessGone(err error) error {
	if errors.Is(err, belay.ErrNotFound) {
		return nil
	}
	return err
}
