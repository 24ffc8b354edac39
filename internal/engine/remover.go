package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/request"
)

// remover takes members out of service: old ones, and replacements that are spare.
type remover struct {
	*call
	journal  *journal
	detacher *detacher
}

// removeOld is done when every old member is removed or lost.
func (r *remover) removeOld(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	forgotten, err := r.forget(ctx, s, r.Batch.Old)
	left := filter(r.Batch.Old, func(m *Member) bool { return m.alive() && m.Sent == "" })
	if err != nil || len(left) == 0 {
		return forgotten, err
	}
	return r.remove(ctx, s, left)
}

// remove cordons the members, drains what it can, and terminates those that may go.
func (r *remover) remove(ctx context.Context, s *Snapshot, members []*Member) (belay.Progress, error) {
	if err := r.cordon(ctx, s, members); err != nil {
		return next(err)
	}
	remaining, err := Each(members, func(m *Member) (string, error) { return r.Workload.Drain(ctx, m) })
	if err != nil {
		return next(err)
	}
	var cleared []*Member
	var awaited string
	for i, m := range members {
		if remaining[i] != "" {
			awaited = cmp.Or(awaited, fmt.Sprintf("%s to drain: %s", m, remaining[i]))
		} else if passed, err := r.gate(ctx, m); err != nil {
			return next(err)
		} else if passed {
			cleared = append(cleared, m)
		} else {
			awaited = cmp.Or(awaited, fmt.Sprintf("the gate before terminating %s", m))
		}
	}
	if len(cleared) > 0 {
		return r.again(r.terminate(ctx, s, cleared))
	}
	return r.wait(ctx, "%s", awaited)
}

// cordon cordons all the members before any is drained, so that no work moves to another of them.
func (r *remover) cordon(ctx context.Context, s *Snapshot, members []*Member) error {
	record := r.journal.save
	if slices.ContainsFunc(members, func(m *Member) bool { return s.hasHost(m) && !s.host(m).Cordoned && !s.host(m).Doomed }) {
		record = r.journal.commit // whoever has lifted our cordon may have taken the roll over
	}
	if err := record(ctx); err != nil {
		return err
	}
	return All(ctx, members, r.Workload.Cordon)
}

func (r *remover) gate(ctx context.Context, m *Member) (bool, error) {
	if !slices.Contains(r.Batch.Old, m) {
		return true, nil
	}
	return r.Workload.MayTerminate(ctx, m)
}

// terminate terminates those of the members that live reads still show cordoned and empty.
func (r *remover) terminate(ctx context.Context, s *Snapshot, members []*Member) error {
	empty, err := Each(members, func(m *Member) (bool, error) { return r.Workload.Empty(ctx, m) })
	if err != nil {
		return err
	}
	var shrinking, replacing []*Member
	room := r.Batch.room(s.Group)
	for i, m := range members {
		switch {
		case !empty[i]:
		case m.Out:
			if err := r.detacher.terminate(ctx, m); err != nil {
				return err
			}
		case m.Units <= room:
			shrinking, room = append(shrinking, m), room-m.Units
		default: // somebody has lowered the size for us
			replacing = append(replacing, m)
		}
	}
	if err := r.terminateInGroup(ctx, changeShrink, shrinking); err != nil {
		return err
	}
	return r.terminateInGroup(ctx, changeTerminate, replacing)
}

func (r *remover) terminateInGroup(ctx context.Context, c change, members []*Member) error {
	if len(members) == 0 {
		return nil
	}
	err := r.journal.send(ctx, c, members, func(ctx context.Context) (outcomes, error) {
		answer, err := r.Scaler.StartTerminate(ctx, r.GroupName, ids(members), func(o *asg.TerminateOptions) {
			o.Decrement, o.IgnoreNotFound = c == changeShrink, true
		})
		answered := outcomes{}
		for _, result := range answer.Results {
			switch result.Outcome {
			case asg.OutcomeTerminating:
				answered[result.ID] = request.Applied
			case asg.OutcomeUnknown:
				answered[result.ID] = request.MaybeApplied
			default:
			}
		}
		return answered, CauseOf(err)
	})
	if err != nil && slices.ContainsFunc(members, (*Member).terminating) {
		return errclass.Transient(err) // a later snapshot will show what came of it
	}
	return sizesChanged(err)
}

// forget removes the hosts of those members that AWS shows terminating at our request.
// It is done when no termination is in doubt, or yet to show.
func (r *remover) forget(ctx context.Context, s *Snapshot, members []*Member) (belay.Progress, error) {
	dead := filter(members, func(m *Member) bool { return m.Fate == fateTerminated && s.shuttingDown(m) })
	forgotten, err := Each(dead, func(m *Member) (bool, error) {
		err := r.Workload.Forget(ctx, m)
		return err == nil, err
	})
	for i, m := range dead {
		if forgotten[i] {
			m.Fate = fateRemoved
			r.emit(ctx, belay.Event{Step: StepRemoved, Resource: instance(r.GroupName, m.InstanceID), Message: "terminated", Detail: m.Node})
		}
	}
	if unseen := filter(members, (*Member).unconfirmed); err == nil && len(unseen) > 0 {
		return r.wait(ctx, "AWS to show %v terminating", ids(unseen))
	}
	return next(err)
}
