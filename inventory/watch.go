package inventory

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/observe"
)

// deletionMemory is how long a watched deletion counts as evidence.
const deletionMemory = 24 * time.Hour

// deletion is a Node that was seen to be deleted.
type deletion struct {
	node string
	at   time.Time
}

// deletedNode returns the watched deletion of an instance's Node, if that came after its
// launch. An instance that has been started again since then is a new one, yet to join.
func (s *scan) deletedNode(id string) (deletion, bool) {
	found, ok := s.deletions.Get(id)
	return found, ok && found.at.After(s.instances[id].launched)
}

// watchNodes records each deleted Node and signals it, until ctx ends.
func (m *Manager) watchNodes(ctx context.Context, op *observe.Op, deleted chan<- struct{}) error {
	names := map[string]string{} // of the Nodes that exist, by instance id
	arrive := func(n *corev1.Node) {
		if id, ok := asg.ParseProviderID(n.Spec.ProviderID); ok {
			names[id] = n.Name
			m.deletions.Delete(id)
		}
	}
	depart := func(id, name string) {
		m.deletions.Set(id, deletion{name, time.Now()})
		select {
		case deleted <- struct{}{}:
		default:
		}
	}
	return kubenode.All(m.options.Kubernetes).Follow(ctx, "", kubewatch.Handler[*corev1.Node]{
		Listed: func(all []*corev1.Node) {
			before := names
			names = make(map[string]string, len(all))
			for _, n := range all {
				arrive(n)
			}
			for id, name := range before {
				if _, still := names[id]; !still {
					depart(id, name) // while the watch was broken
				}
			}
		},
		Changed: func(n *corev1.Node, gone bool) {
			if !gone {
				arrive(n)
			} else if id, ok := asg.ParseProviderID(n.Spec.ProviderID); ok {
				delete(names, id)
				depart(id, n.Name)
			}
		},
		Health: func(err error) {
			if err != nil {
				op.Warn(ctx, "can't watch Nodes, so a deletion may be seen late", err)
			}
		},
	})
}
