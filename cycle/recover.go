package cycle

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/ec2filter"
	"github.com/belay/belay/internal/errclass"
)

// Undo ends a group's cycle, and takes its current batch back as a failure would
// have. The cycle must be stopped, kept, dead for [CycleOptions.ExpireAfter], or
// under the same key. With no cycle it does nothing. Once begun it ignores
// cancellation, and what it can't take back is in a [*belay.Error].
func (m *Manager) Undo(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.takeBack(ctx, "undo cycle of auto scaling group", group, opts, func(j *job, state belay.MarkState) error {
		switch {
		case j.unfinished():
			return j.available()
		case state != belay.MarkAbandoned && state != belay.MarkHeld:
			return errclass.Conflict("its cycle has no record, and its mark is %s, not abandoned or held", state)
		}
		return nil
	})
}

// Recover is [Manager.Undo] for a cycle whose process has died, or whose own undo
// failed. It fails with [belay.ErrConflict] if the cycle is live or held.
//
// A Lease that has lapsed is proof enough. If the record on it has been lost, Recover
// goes by the marks alone, which must be abandoned. It then attaches only instances
// that have a Node in this cluster and the same mark as the group, and terminates none.
func (m *Manager) Recover(ctx context.Context, group string, opts ...func(*CycleOptions)) (Report, error) {
	return m.takeBack(ctx, "recover auto scaling group", group, opts, func(_ *job, state belay.MarkState) error {
		if state != belay.MarkAbandoned {
			return errclass.Conflict("its cycle is %s, not abandoned", state)
		}
		return nil
	})
}

// permit refuses a cycle that may not be taken back, given how it stands by its Lease or else by its marks.
type permit func(*job, belay.MarkState) error

func (m *Manager) takeBack(ctx context.Context, name, group string, opts []func(*CycleOptions), allowed permit) (_ Report, err error) {
	ctx, j, err := m.begin(ctx, name, group, opts)
	defer j.op.End(ctx, &err)
	if err == nil {
		err = j.retry(ctx, func(ctx context.Context) error {
			if err := j.open(ctx); err != nil {
				return err
			}
			if j.unfinished() {
				return allowed(j, j.leaseState().State)
			}
			return j.rebuild(ctx, allowed)
		})
	}
	if err == nil && j.unfinished() && !j.o.DryRun {
		j.Phase = phaseUndoing
		if err = j.retry(ctx, j.commit); err == nil {
			err = unlessClean(j.undo(ctx, errUndone()))
		}
	}
	return j.report(belay.Progress{Done: err == nil}), err
}

func errUndone() error { return errclass.New("the cycle was called off", false) }

// unlessClean returns the error of an undo that was asked for, which is none if it left nothing.
func unlessClean(err error) error {
	if len(belay.Leftovers(err)) == 0 {
		return nil
	}
	return err
}

// rebuild makes a record for undo from the marks of a cycle that has none.
func (j *job) rebuild(ctx context.Context, allowed permit) error {
	j.record, j.outside = nil, map[string]ec2types.Instance{}
	if err := j.readGroup(ctx); err != nil {
		return err
	}
	literal := ec2filter.Literal(j.name)
	if err := j.describeInstances(ctx, ec2types.Filter{Name: aws.String("tag:" + GroupTag), Values: []string{literal}}); err != nil {
		return err
	}
	if err := j.listNodes(ctx); err != nil {
		return err
	}
	own := ReadGroupMark(j.group)
	found, err := j.strayMark(own)
	if err != nil || found.State == belay.MarkNone {
		return err
	}
	if err := allowed(j, found.State); err != nil {
		return err
	}

	j.record = &record{
		Version: recordVersion, Group: j.name, Attempt: found.attempt, BatchSize: 1, Phase: phaseUndoing,
		Batch: &batch{Began: time.Now(), Desired: j.group.Desired, Before: slices.Sorted(maps.Keys(j.listed)), Unproven: true},
	}
	if own.RaisedMax > 0 {
		j.RaiseMax, j.Max = true, &maxRaise{From: own.OldMax, Prior: own.OldMax, To: own.RaisedMax}
	}
	for _, id := range slices.Sorted(maps.Keys(j.nodes)) {
		node, tag := j.nodes[id], ReadInstanceMark(j.outside[id])
		m := j.oldMember(Node{InstanceID: id})
		if m.Tagged = tag.attempt == j.Attempt && (j.inGroup(m) || own.attempt == j.Attempt); m.Tagged {
			m.Out, m.Protected = !j.inGroup(m), tag.protected
		}
		if m.Tagged || j.cordoned(node) || (j.guarded(node) && ReadNodeMark(node).OfGroup(j.name)) {
			j.Batch.Old, j.Batch.Before = append(j.Batch.Old, m), append(j.Batch.Before, id)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(j.outside)) {
		if tag := ReadInstanceMark(j.outside[id]); tag.attempt == j.Attempt && j.nodes[id] == nil {
			j.strays = append(j.strays, belay.Leftover{
				Resource: belay.Resource{Kind: belay.KindInstance, Scope: j.name, ID: id}, State: belay.LeftKept,
				Reason: errors.New("it has the cycle's mark, but no Node in this cluster"), Remedy: tag.Remedy,
			})
		}
	}
	return nil
}

// strayMark returns the group's own mark or, if it has none, one on a Node or an instance of it.
func (j *job) strayMark(own Mark) (Mark, error) {
	if own.State != belay.MarkNone {
		return own, nil
	}
	for _, id := range slices.Sorted(maps.Keys(j.nodes)) {
		if found := ReadNodeMark(j.nodes[id]); found.OfGroup(j.name) {
			return found, nil
		}
	}
	var errs []error
	for _, id := range slices.Sorted(maps.Keys(j.outside)) {
		switch found := ReadInstanceMark(j.outside[id]); {
		case found.State == belay.MarkNone:
		case j.nodes[id] != nil && j.inGroup(&member{Node: Node{InstanceID: id}}):
			return found, nil
		default:
			errs = append(errs, errclass.Conflict("instance %s has a mark that nothing else bears out", id))
		}
	}
	return Mark{}, errors.Join(errs...)
}
