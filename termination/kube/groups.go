package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/expiring"
	"github.com/belay/belay/internal/idfilter"
	"github.com/belay/belay/termination"
)

// groups tells which Nodes share a group, which a Node does not always say itself.
type groups struct {
	ec2   termination.EC2API // may be nil
	turn  chan struct{}      // held while asgOf is used, so that a burst shares its calls
	asgOf *expiring.Map[string, string]
}

func newGroups(client termination.EC2API) *groups {
	return &groups{ec2: client, turn: make(chan struct{}, 1), asgOf: expiring.NewMap[string, string](time.Hour)}
}

// peers returns the other Nodes of the instance's Auto Scaling group or, where EC2 names
// none, those with the same group label. Without that too, the group is not known, and
// they are all the Nodes that have neither.
func (g *groups) peers(ctx context.Context, instance string, nodes map[string]*corev1.Node) (peers []*corev1.Node, known bool, err error) {
	release, err := take(ctx, g.turn)
	if err != nil {
		return nil, false, err
	}
	defer release()
	if err := g.learn(ctx, nodes); belay.Retryable(err) { // after any other, the labels have to do
		return nil, false, err
	}
	groupOf := func(id string) string {
		if name, _ := g.asgOf.Get(id); name != "" || nodes[id] == nil {
			return name
		}
		labels := nodes[id].Labels
		return cmp.Or(labels["eks.amazonaws.com/nodegroup"], labels["alpha.eksctl.io/nodegroup-name"],
			labels["kops.k8s.io/instancegroup"], labels["karpenter.sh/nodepool"])
	}
	group := groupOf(instance)
	for _, id := range slices.Sorted(maps.Keys(nodes)) {
		if id != instance && groupOf(id) == group {
			peers = append(peers, nodes[id])
		}
	}
	return peers, group != "", nil
}

// learn asks EC2 about the instances that are new to it.
func (g *groups) learn(ctx context.Context, nodes map[string]*corev1.Node) error {
	if g.ec2 == nil {
		return nil
	}
	g.asgOf.Expire(time.Now(), nil)
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(id string) bool {
		_, found := g.asgOf.Get(id)
		return found
	})
	tags, err := idfilter.Tags(ctx, g.ec2, unknown)
	for id := range tags {
		g.asgOf.Set(id, tags[id][idfilter.GroupTag])
	}
	return err
}

// take locks a channel of one slot, unless ctx ends first.
func take(ctx context.Context, turn chan struct{}) (release func(), _ error) {
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, errclass.Stopped(ctx, nil)
	}
}
