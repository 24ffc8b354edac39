package cycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
)

// findOrPlan finds the caller's own cycle, or plans a new one. It changes nothing.
func (j *job) findOrPlan(ctx context.Context, s Selector) error {
	if s = s.normal(); s.empty() {
		return nil
	}
	if err := j.open(ctx); err != nil {
		return err
	}
	input := mark.Digest(fmt.Sprintf("%q %q %t %t %d %g %t %t", s.Nodes, s.Labels, s.Outdated, s.All, j.o.BatchSize, j.o.BatchShare, j.o.Detach, j.o.RaiseMax))
	switch {
	case j.keyed() && j.Input != input:
		return errclass.Invalid("Key", "it names a cycle that was started with another selector or other options")
	case j.keyed():
		return j.resumable()
	case j.lease.Live():
		return j.available()
	case j.unfinished():
		return errclass.Conflict("an earlier cycle of the group is %s: resume it or undo it", j.leaseState().State)
	}
	j.record = nil
	return j.plan(ctx, s, input)
}

// resumable refuses a recorded cycle that the caller can't carry on.
func (j *job) resumable() error {
	switch {
	case j.record == nil, j.Phase == phaseDone && !j.keyed():
		return errclass.New("the group has no cycle to carry on", false, belay.ErrNotFound)
	case j.Phase == phaseDone:
		return j.finalError()
	case j.Phase == phaseUndoing:
		return errclass.Conflict("the group's cycle is partly undone: finish undoing it")
	}
	return cmp.Or(j.available(), j.checkDrains())
}

// checkDrains asks for the drain options of every node that is still to be replaced.
func (j *job) checkDrains() error {
	for _, n := range slices.Concat(j.Batch.current(), j.Todo) {
		if err := checkDryRun(n.String(), j.o.drainOf(n), j.o.DryRun); err != nil {
			return err
		}
	}
	return nil
}

// plan chooses the nodes, and refuses whatever is bound to fail.
func (j *job) plan(ctx context.Context, s Selector, input string) error {
	if err := j.readGroup(ctx); err != nil {
		return err
	}
	if found := ReadGroupMark(j.group); found.State != belay.MarkNone {
		return errclass.Conflict("the group has a cycle's mark, which is %s, but no record in namespace %s", found.State, j.m.namespace)
	}
	if err := j.listNodes(ctx); err != nil {
		return err
	}
	chosen, err := j.choose(ctx, s)
	if err != nil {
		return err
	}

	j.unmarked = true
	j.record = &record{
		Version: recordVersion, Group: j.name, Attempt: mark.New(opCycle, 0).Attempt, Input: input, Phase: phaseRunning, Since: time.Now(),
		BatchSize: j.o.batchSize(len(j.group.Instances)), Detach: j.o.Detach, RaiseMax: j.o.RaiseMax,
	}
	if j.o.Key != "" {
		j.Key = mark.Digest(j.o.Key)
	}
	for _, i := range acrossZones(chosen) {
		n := Node{InstanceID: i.ID}
		if node := j.nodes[i.ID]; node != nil {
			n.Name = node.Name
		}
		if reason := j.unfit(i); reason != "" {
			j.skip(ctx, n, reason)
		} else {
			j.Todo = append(j.Todo, n)
		}
	}
	if len(j.Todo) == 0 {
		j.Phase = phaseDone
		return nil
	}
	return j.validate(ctx)
}

func (j *job) validate(ctx context.Context) error {
	if err := j.checkDrains(); err != nil {
		return err
	}
	var all []*member
	for _, n := range j.Todo {
		all = append(all, j.oldMember(n))
	}
	first := all[:min(j.BatchSize, len(all))]
	const perInstance, perMember = 24, 400 // bytes that a batch adds, at most
	if len(j.String())+perInstance*len(j.listed)+perMember*2*len(first) > recordLimit {
		return errclass.Invalid("selector", fmt.Sprintf("%d nodes, %d at a time, are too many for one cycle to record", len(all), len(first)))
	}
	if j.group.Unit != "" {
		return errclass.Invalid("group", "its desired capacity type is "+j.group.Unit+", which belay can't count instances in")
	}
	// This refuses a group that can't launch and terminate.
	if _, err := j.m.scaler.StartTerminate(ctx, j.name, ids(first), func(o *asg.TerminateOptions) { o.DryRun, o.IgnoreNotFound = true, true }); err != nil {
		return err
	}

	largest := 0
	for batch := range slices.Chunk(all, j.BatchSize) {
		largest = max(largest, units(batch))
	}
	if peak := j.group.Desired + largest; peak > j.group.Max && !j.RaiseMax {
		return errclass.Invalid("group", j.full(largest))
	} else if peak > j.group.Max && j.o.DryRun {
		j.Max = &maxRaise{From: j.group.Max, To: peak}
	}

	if !j.o.DryRun {
		_, err := j.dryRunDrains(ctx, first)
		return err
	}
	var err error
	j.drains, err = j.dryRunDrains(ctx, all)
	return err
}

// dryRunDrains plans the members' drains, which fails if one has a pod that may not be removed.
func (j *job) dryRunDrains(ctx context.Context, members []*member) ([]drain.Report, error) {
	plans := make([]drain.Report, len(members))
	return plans, each(members, func(i int, m *member) error {
		if j.nodes[m.InstanceID] == nil {
			return nil
		}
		// The drain's own retries would hold up a step, and the Lease's renewal.
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var failure error
		plan, err := j.m.drainer.Drain(ctx, m.Name, j.draining(m), func(o *drain.DrainOptions) {
			o.DryRun, o.OnEvent = true, func(e belay.Event) {
				if e.Step == belay.StepRetry {
					failure = e.Err
					stop()
				}
			}
		})
		plans[i] = *plan
		return cmp.Or(failure, err)
	})
}

func (j *job) oldMember(n Node) *member {
	i := j.listed[n.InstanceID]
	// A Node that has been deleted matches no provider ID, but its pods can still be found by its name.
	m := &member{Node: n, ProviderID: n.InstanceID, Units: unitsOf(i), Protected: i.Protected}
	if node := j.nodes[n.InstanceID]; node != nil {
		m.Name, m.ProviderID = node.Name, node.Spec.ProviderID
	}
	return m
}
