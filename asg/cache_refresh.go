package asg

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// Refresh loads the groups now, after any refresh that is already running. It is
// all or nothing: if any page fails, the cache stays as it was.
func (c *Cache) Refresh(ctx context.Context) (err error) {
	ctx, op := c.observer.Begin(ctx, "refresh groups", belay.Resource{Kind: belay.KindGroup}, c.options.OnEvent)
	defer op.End(ctx, &err)
	select {
	case c.refreshing <- struct{}{}:
		defer func() { <-c.refreshing }()
	case <-ctx.Done():
		return errclass.Stopped(ctx, nil)
	}

	if err := c.load(ctx, op); err != nil {
		failure := errclass.WithJSON("", err)
		c.failure.Store(&failure)
		if ctx.Err() == nil {
			op.Warn(ctx, "refresh failed", err)
		}
		return err
	}
	c.failure.Store(nil)
	op.Step(ctx, StepRefresh, fmt.Sprintf("groups loaded: %d", len(c.Snapshot().groups)))
	return nil
}

func (c *Cache) load(ctx context.Context, op *observe.Op) error {
	ctx, cancel := poll.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	began := time.Now()
	groups, err := c.listGroups(ctx, op)
	if err != nil {
		return err
	}

	// A listing can be stale, and a group can lose its tag. So an instance that
	// vanishes without having been seen leaving is asked about by id. So is one
	// that is listed after it has left, since it may have been attached again.
	vanished, relisted := c.Snapshot().missingFrom(groups), c.store.relisted(groups)
	members, err := c.describeMembers(ctx, op, append(slices.Collect(maps.Keys(vanished)), relisted...))
	switch {
	case belay.Retryable(err):
		return err
	case err != nil:
		op.Warn(ctx, "can't confirm that instances have left, so the listing decides", err)
	}
	var departed []string
	for id, was := range vanished {
		now := members[id]
		switch g, held := findGroup(groups, now.Group); {
		case held:
			groups[g].Instances = append(groups[g].Instances, now)
		case was.pending(): // reads may simply be behind its launch
		case now.Group != was.Group && (hasGroup(groups, was.Group) || err == nil):
			departed = append(departed, id)
		}
	}
	back := slices.DeleteFunc(relisted, func(id string) bool { return err == nil && !hasGroup(groups, members[id].Group) })
	c.store.replace(began, groups, departed, back)
	return nil
}

// missingFrom returns the snapshot's present instances that groups don't list.
func (s *Snapshot) missingFrom(groups []Group) map[string]Instance {
	listed := make([][]bool, len(s.groups))
	for g := range s.groups {
		listed[g] = make([]bool, len(s.groups[g].Instances))
	}
	for _, g := range groups {
		for _, i := range g.Instances {
			if p, ok := s.index.get(i.ID); ok && !p.departed {
				listed[p.group][p.member] = true
			}
		}
	}
	missing := map[string]Instance{}
	for _, p := range s.index.entries {
		if !p.departed && !p.leaving && !listed[p.group][p.member] {
			missing[p.id] = s.groups[p.group].Instances[p.member]
		}
	}
	return missing
}

// listGroups returns the selected groups, sorted by name.
func (c *Cache) listGroups(ctx context.Context, op *observe.Op) ([]Group, error) {
	byName := map[string]Group{}
	for _, query := range c.selector.queries() {
		err := reader{c.client, op}.groups(ctx, query, func(described types.AutoScalingGroup) {
			if g := newGroup(described); c.selector.selects(g) {
				byName[g.Name] = g
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Group) int { return strings.Compare(a.Name, b.Name) }), nil
}

// describeMembers returns those of the instances that some group holds, outside its warm pool.
func (c *Cache) describeMembers(ctx context.Context, op *observe.Op, ids []string) (map[string]Instance, error) {
	members, err := reader{c.client, op}.members(ctx, ids)
	return byID(slices.DeleteFunc(members, func(i Instance) bool { return i.Group == "" || i.warmed() })), err
}
