package nodegroup

import (
	"cmp"
	"context"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// AutoScalingGroups returns the names of the Auto Scaling groups behind a node
// group, in one call. It never returns an empty list, which AWS's listings would
// take for the whole account: a node group that has none gives
// [belay.ErrNotFound], which is retryable while it is being created.
func (m *Manager) AutoScalingGroups(ctx context.Context, cluster, name string) (names []string, err error) {
	t, err := newTarget(cluster, name)
	ctx, op := m.observer.Begin(ctx, "find auto scaling groups of node group", t.resource(), nil)
	defer op.End(ctx, &err)
	if err := cmp.Or(m.invalid, err); err != nil {
		return nil, err
	}
	n, err := m.describeExisting(ctx, t)
	if err != nil {
		return nil, err
	}
	for _, g := range cmp.Or(n.Resources, &types.NodegroupResources{}).AutoScalingGroups {
		if name := aws.ToString(g.Name); name != "" {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, errclass.New("it is "+string(n.Status)+", and has none", n.Status == types.NodegroupStatusCreating, belay.ErrNotFound)
	}
	return names, nil
}
