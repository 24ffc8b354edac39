package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// Repair scans, and repairs the chosen kinds of finding. It is a dry run unless
// [RepairOptions.Apply] is set.
//
// If there is something to repair, it takes the cluster's Lease, waits for Spacing and
// scans again. It repairs only what both scans found, one at a time, each after
// reading the live state once more, until it reaches the cap. It goes on past a repair
// that fails. If another process holds the Lease it fails with [belay.ErrConflict].
//
// The report is that of the first scan, with an outcome on each chosen finding. It
// comes with errors too, unless that scan failed.
func (m *Manager) Repair(ctx context.Context, opts ...func(*RepairOptions)) (_ *Report, err error) {
	o := check.Options(opts)
	ctx, op := m.begin(ctx, "repair cluster", o.OnEvent)
	defer op.End(ctx, &err)
	if err := o.clean(m.options); err != nil {
		return nil, err
	}
	ctx, cancel := poll.WithTimeout(ctx, o.Timeout)
	defer cancel()

	first, err := m.survey(ctx, op, scanTimeout)
	if err != nil {
		return nil, err
	}
	report := first.report()
	p := &pass{Manager: m, op: op, o: o, first: first, sighted: time.Now(), limit: o.limit(report.Instances)}
	chosen := p.choose(report.Findings)
	if !o.Apply || len(chosen) == 0 {
		return report, nil
	}
	return report, p.explain(p.repairAll(ctx, chosen))
}

// pass is one call's way through its repairs.
type pass struct {
	*Manager
	op    *observe.Op
	o     RepairOptions
	limit int

	first   *survey
	sighted time.Time // when the first scan ended
	latest  *survey
	fresh   bool // nothing has been done or awaited since the latest scan

	undone []belay.Resource
	left   []belay.Leftover
}

// choose returns the findings to repair, in order: what gives capacity back comes
// before what takes it away, and the slow deletion of a node group comes last.
func (p *pass) choose(findings []Finding) (chosen []*Finding) {
	for _, kind := range RepairableKinds() {
		for i := range findings {
			f := &findings[i]
			if f.Kind != kind || !f.Repairable || !slices.Contains(p.o.Kinds, kind) {
				continue
			}
			switch chosen = append(chosen, f); {
			case p.o.Apply:
				f.Outcome, f.Reason = OutcomeDeferred, "the pass ended first"
			case len(chosen) <= p.limit:
				f.Outcome = OutcomePlanned
			default:
				f.Outcome, f.Reason = OutcomeDeferred, p.capped()
			}
		}
	}
	return chosen
}

func (p *pass) capped() string { return fmt.Sprintf("the cap for one pass is %d", p.limit) }

func (p *pass) repairAll(ctx context.Context, chosen []*Finding) error {
	// Waiting under the Lease lets reads catch up with its last holder's repairs.
	p.op.Step(ctx, belay.StepWait, fmt.Sprintf("will look at %d findings again in %v", len(chosen), p.o.Spacing))
	if !poll.Sleep(ctx, p.o.Spacing) {
		return errclass.Stopped(ctx, nil)
	}
	if err := p.look(ctx); err != nil {
		return err
	}

	var failures []error
	changes := 0
	for _, f := range chosen {
		switch {
		case ctx.Err() != nil && len(failures) == 0:
			return errclass.Stopped(ctx, nil)
		case ctx.Err() != nil, len(failures) == p.o.MaxRepairs:
		case !p.confirmed(*f):
			f.Outcome, f.Reason = OutcomeCleared, ""
		case changes == p.limit:
			f.Reason = p.capped()
		default:
			err := p.attempt(ctx, f)
			if err != nil {
				failures = append(failures, err)
			}
			// A failure that changed nothing leaves room, or it would starve the rest for good.
			if changed := (*belay.Error)(nil); f.Outcome == OutcomeRepaired || errors.As(err, &changed) {
				changes++
			}
		}
	}
	return errors.Join(failures...)
}

// attempt makes one repair, and records how it went.
func (p *pass) attempt(ctx context.Context, f *Finding) error {
	repaired, err := p.repair(ctx, *f)
	p.fresh = false
	switch {
	case err != nil:
		f.Outcome, f.Reason = OutcomeFailed, err.Error()
	case repaired:
		f.Outcome, f.Reason = OutcomeRepaired, ""
	default:
		f.Outcome, f.Reason = OutcomeCleared, ""
		return nil
	}
	p.op.Emit(ctx, belay.Event{Step: StepRepair, Resource: f.Resource, Message: fmt.Sprintf("%s %s", f.Kind, f.Outcome), Err: err, Detail: *f})
	return err
}

// look scans again, unless the latest scan has only just ended.
func (p *pass) look(ctx context.Context) error {
	if p.fresh {
		return nil
	}
	latest, err := p.survey(ctx, p.op, scanTimeout)
	if err == nil {
		p.latest, p.fresh = latest, true
	}
	return err
}

// confirmed reports whether the latest scan finds f repairable too, on the same
// object: a Node or a node group can be replaced under its name.
func (p *pass) confirmed(f Finding) bool {
	i, found := slices.BinarySearchFunc(p.latest.findings, f, compareFindings)
	return found && p.latest.findings[i].Repairable && p.latest.identity(f) == p.first.identity(f)
}

// explain adds to a failure what the pass had changed before it.
func (p *pass) explain(err error) error {
	if err == nil || len(p.undone)+len(p.left) == 0 {
		return err
	}
	return &belay.Error{Op: p.op.String(), Cause: err, Undone: p.undone, Left: p.left}
}
