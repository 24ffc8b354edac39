package cycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
)

// call is one call about one group: the engine's roll, with Nodes as its workload and a Lease as its store.
type call struct {
	manager *Manager
	group   string
	options CycleOptions
	op      *observe.Op
	roll    *engine.Roll
	nodes   *nodes
	// drains is the plan for each node, in a dry run.
	drains []drain.Report
}

// workload is the cluster's side of a roll.
type workload struct {
	*nodes
	guards
	drains
}

// begin checks a call's input and starts reporting. The call is usable for that even on an error.
func (m *Manager) begin(ctx context.Context, name, group string, opts []func(*CycleOptions)) (context.Context, *call, error) {
	c := &call{manager: m, group: strings.TrimSpace(group), options: check.Options(opts)}
	ctx, c.op = m.observer.Begin(ctx, name, belay.Resource{Kind: belay.KindGroup, ID: c.group}, withNodes(c.options.OnEvent))
	err := cmp.Or(m.invalid, c.options.check(m.interval))
	if c.group == "" {
		err = errclass.Invalid("group name", "it is empty")
	}
	o := c.options
	c.nodes = &nodes{call: c}
	c.roll = engine.New(engine.Config{
		GroupName: c.group, AutoScaling: m.groups, EC2: m.instances, Scaler: m.scaler, Op: c.op,
		Store: newStore(m.cluster, m.namespace, c.group), Workload: workload{c.nodes, guards{c}, drains{c}},
		PollInterval: m.interval, BatchTimeout: o.BatchTimeout, ReadyTimeout: o.ReadyTimeout, UndoTimeout: o.UndoTimeout, ExpireAfter: o.ExpireAfter,
		CallerKey: o.Key, Stop: o.Stop, KeepOnFailure: o.KeepOnFailure, DryRun: o.DryRun,
	})
	return ctx, c, err
}

// withNodes returns a callback that gives onEvent a [Node] where the engine gives its own.
func withNodes(onEvent func(belay.Event)) func(belay.Event) {
	if onEvent == nil {
		return nil
	}
	return func(e belay.Event) {
		if n, ok := e.Detail.(engine.Node); ok {
			e.Detail = Node(n)
		}
		onEvent(e)
	}
}

// request asks for a roll of the nodes that s, in its normal form, chooses.
func (c *call) request(s Selector) engine.Request {
	o := c.options
	return engine.Request{
		Input:     mark.Digest(fmt.Sprintf("%q %q %t %t %d %g %t %t", s.Nodes, s.Labels, s.Outdated, s.All, o.BatchSize, o.BatchShare, o.Detach, o.RaiseMax)),
		BatchSize: o.batchSize, Detach: o.Detach, RaiseMax: o.RaiseMax, Check: c.check,
		Choose: func(ctx context.Context, snapshot *engine.Snapshot) ([]asg.Instance, error) {
			return c.choose(ctx, snapshot, s)
		},
	}
}

// check refuses a first batch whose drain is bound to fail. A dry run checks every batch.
func (c *call) check(ctx context.Context, _ *engine.Snapshot, batches [][]*engine.Member) (err error) {
	if !c.options.DryRun {
		return drains{c}.DryRun(ctx, batches[0])
	}
	c.drains, err = drains{c}.plan(ctx, slices.Concat(batches...))
	return err
}
