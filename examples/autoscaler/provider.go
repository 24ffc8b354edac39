package main

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
)

// provider and nodeGroup are all the glue: the methods of Cluster Autoscaler's
// CloudProvider and NodeGroup that concern capacity or membership, on belay.
type provider struct {
	cache  *asg.Cache
	scaler *asg.Scaler
}

func (p provider) Refresh(ctx context.Context) error { return p.cache.Refresh(ctx) }

func (p provider) NodeGroups() (groups []nodeGroup) {
	for _, g := range p.cache.Snapshot().Groups() {
		groups = append(groups, nodeGroup{p, g.Name})
	}
	return groups
}

// NodeGroupForNode gives false, and no error, for a node that is not ours.
func (p provider) NodeGroupForNode(providerID string) (nodeGroup, bool) {
	i, ok := p.cache.Snapshot().Instance(providerID)
	return nodeGroup{p, i.Group}, ok
}

// HasInstance is read as "not deleted", so it is false only for what was seen to go.
func (p provider) HasInstance(providerID string) bool {
	presence := p.cache.Lookup(providerID)
	return presence != asg.Leaving && presence != asg.Departed
}

type nodeGroup struct {
	provider
	name string
}

func (g nodeGroup) cached() asg.Group {
	group, _ := g.cache.Snapshot().Group(g.name)
	return group
}

func (g nodeGroup) ID() string      { return g.name }
func (g nodeGroup) Exist() bool     { return g.cached().Name != "" && !g.cached().Deleting }
func (g nodeGroup) MinSize() int    { return g.cached().Min }
func (g nodeGroup) MaxSize() int    { return g.cached().Max }
func (g nodeGroup) TargetSize() int { return g.cached().Desired }

// Nodes gives the group's instances, and how many more it has failed to launch lately, and why.
func (g nodeGroup) Nodes(ctx context.Context) (instances []asg.Instance, failed int, reason string, err error) {
	group := g.cached()
	if group.Unlaunched() == 0 {
		return group.Instances, 0, "", nil
	}
	failures, err := g.scaler.LaunchFailures(ctx, g.name, time.Now().Add(-5*time.Minute))
	if len(failures) == 0 {
		return group.Instances, 0, "", err
	}
	return group.Instances, group.Unlaunched(), failures[0].Message, nil
}

// IncreaseSize stops at the size that the caller meant, should the cache be behind.
func (g nodeGroup) IncreaseSize(ctx context.Context, delta int) error {
	_, err := g.scaler.StartIncrease(ctx, g.name, delta, func(o *asg.IncreaseOptions) { o.UpTo = g.TargetSize() + delta })
	return err
}

// DecreaseTargetSize takes a negative delta, as in Cluster Autoscaler.
func (g nodeGroup) DecreaseTargetSize(ctx context.Context, delta int) error {
	_, err := g.scaler.GiveUp(ctx, g.name, -delta)
	return err
}

func (g nodeGroup) DeleteNodes(ctx context.Context, providerIDs ...string) error {
	_, err := g.scaler.Terminate(ctx, g.name, providerIDs, func(o *asg.TerminateOptions) { o.Decrement = true })
	return err
}

// ForceDeleteNodes has the nodes replaced where AWS won't let the group shrink.
func (g nodeGroup) ForceDeleteNodes(ctx context.Context, providerIDs ...string) error {
	err := g.DeleteNodes(ctx, providerIDs...)
	if errors.Is(err, belay.ErrInvalid) {
		_, err = g.scaler.Terminate(ctx, g.name, providerIDs)
	}
	return err
}
