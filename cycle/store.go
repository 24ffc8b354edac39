package cycle

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/remedy"
)

// store is a group's Lease, as the engine's store.
type store struct {
	*lease.Lease
	cluster         kubernetes.Interface
	namespace, name string
}

func newStore(cluster kubernetes.Interface, namespace, group string) *store {
	return &store{lease.Free(), cluster, namespace, "belay-cycle-" + mark.Digest(group)}
}

func (s *store) Read(ctx context.Context) error {
	read, err := lease.Read(ctx, s.cluster.CoordinationV1().Leases(s.namespace), s.name)
	if err == nil {
		s.Lease = read
	}
	return err
}

func (s *store) Describe() (belay.Resource, string) {
	return belay.Resource{Kind: belay.KindLease, Scope: s.namespace, ID: s.name},
		remedy.Command("kubectl", "describe", "lease", "--namespace", s.namespace, s.name)
}
