package asg

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/request/awsreq"
	"github.com/belay/belay/internal/undo"
)

// protectionsPerCall is the most instances in one protection call.
const protectionsPerCall = 50

// ProtectOptions configures one change of scale-in protection.
type ProtectOptions struct {
	// Timeout bounds the change, retries included. Zero means 2 minutes.
	Timeout time.Duration
	// UndoTimeout bounds taking it back after a failure. Zero means 2 minutes.
	UndoTimeout time.Duration
	// DryRun makes every check and returns what would change, but changes nothing.
	DryRun bool
	// OnEvent is told of each batch and retry, during undo too. It must not change the same group.
	OnEvent func(belay.Event)
}

// Protect keeps a group from choosing the named instances when it scales in. That
// doesn't stop [Scaler.Terminate], a failed health check or a Spot reclaim. It
// refuses an instance that is pending, leaving or not in the group.
//
// It returns the ids that were not protected before: give just those to
// [Scaler.Unprotect], so as not to lift someone else's protection. A failed call
// takes its own changes back. Protection lasts until lifted, and carries no mark.
//
// For a minute after the Scaler has set an instance's protection, it takes that
// value over a read's as the one that the instance had before.
func (s *Scaler) Protect(ctx context.Context, group string, ids []string, opts ...func(*ProtectOptions)) (changed []string, err error) {
	return s.setProtection(ctx, "protect instances of auto scaling group", group, ids, true, check.Options(opts))
}

// Unprotect lifts scale-in protection, and returns the ids that had it. It skips an
// instance that is leaving or in no group, and refuses a protected one that is still
// pending. If the group has more instances than it desires, it terminates some at
// once. A failed call takes its own changes back.
func (s *Scaler) Unprotect(ctx context.Context, group string, ids []string, opts ...func(*ProtectOptions)) (changed []string, err error) {
	return s.setProtection(ctx, "unprotect instances of auto scaling group", group, ids, false, check.Options(opts))
}

func (s *Scaler) setProtection(ctx context.Context, name, group string, given []string, protect bool, o ProtectOptions) (_ []string, err error) {
	ctx, c := s.begin(ctx, name, group, o.OnEvent)
	defer c.op.End(ctx, &err)
	ids, err := cleanIDs(given)
	err = cmp.Or(c.invalid, err, check.Default("Timeout", &o.Timeout, 2*time.Minute), check.Default("UndoTimeout", &o.UndoTimeout, 2*time.Minute))
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	ctx, cancel := poll.WithTimeout(ctx, o.Timeout)
	defer cancel()

	p := &protecting{call: c, ids: ids, protect: protect, strict: protect, dryRun: o.DryRun}
	if err = poll.Retry(ctx, c.op, p.apply); err == nil {
		return p.changed, nil
	}
	var plan undo.Plan
	if len(p.changed) > 0 {
		back := &protecting{call: c, ids: p.changed, protect: !protect}
		plan = undo.Plan{{Resource: belay.Resource{Kind: belay.KindProtection, ID: c.group}, Remedy: back.command(), Do: undo.Once(back.apply)}}
	}
	return nil, plan.Fail(ctx, c.op, o.UndoTimeout, err)
}

// protecting is one call's way through a change of protection.
type protecting struct {
	call
	ids     []string // still to be done
	protect bool
	strict  bool // refuse an instance that can't be changed, rather than skip it
	dryRun  bool
	changed []string // that were, or may have been
}

func (p *protecting) apply(ctx context.Context) error {
	return p.withGroup(ctx, func(recent *recentWrites, g Group) error {
		todo, err := p.plan(ctx, recent, g)
		if err != nil {
			return err
		}
		for batch := range slices.Chunk(todo, protectionsPerCall) {
			if err := p.send(ctx, recent, batch); err != nil {
				return err
			}
		}
		return nil
	})
}

// plan keeps instances that seem to be as wanted already, since the read may be stale.
func (p *protecting) plan(ctx context.Context, recent *recentWrites, g Group) (todo []Instance, err error) {
	members := byID(g.Instances)
	var absent []string
	for _, id := range p.ids {
		i, ok := members[id]
		ours, lately := recent.protections.Get(id)
		if ours.sure {
			i.Protected = ours.value // the read may be older
		}
		switch {
		case lately && i.pending():
			return nil, errStale()
		case !ok:
			absent = append(absent, id)
		case !i.pending() && !i.Leaving():
			todo = append(todo, i)
		case p.strict, i.pending() && i.Protected:
			return nil, errclass.Conflict("instance %s is %s", id, i.State)
		}
	}
	if err := cmp.Or(g.changeable(), p.confirmAbsent(ctx, absent)); err != nil {
		return nil, err
	}
	if p.strict && len(absent) > 0 {
		return nil, notInGroup(absent[0])
	}
	return todo, nil
}

func (p *protecting) send(ctx context.Context, recent *recentWrites, batch []Instance) error {
	var ids, differing []string
	for _, i := range batch {
		if ids = append(ids, i.ID); i.Protected != p.protect && !slices.Contains(p.changed, i.ID) {
			differing = append(differing, i.ID)
		}
	}
	if p.dryRun {
		p.changed = append(p.changed, differing...)
		return nil
	}
	in := &autoscaling.SetInstanceProtectionInput{AutoScalingGroupName: &p.group, InstanceIds: ids, ProtectedFromScaleIn: &p.protect}
	_, outcome, err := awsreq.Once(ctx, "autoscaling:SetInstanceProtection", p.client.SetInstanceProtection, in, sendOnce)
	recent.recordProtection(batch, p.protect, outcome)
	if outcome != request.NotApplied {
		p.changed = append(p.changed, differing...)
	}
	if err != nil {
		return err
	}
	p.ids = slices.DeleteFunc(slices.Clone(p.ids), func(id string) bool { return slices.Contains(ids, id) })
	p.op.Step(ctx, StepProtect, "changed scale-in protection")
	return nil
}

// command is the change as a shell command.
func (p *protecting) command() string {
	flag := "--no-protected-from-scale-in"
	if p.protect {
		flag = "--protected-from-scale-in"
	}
	return remedy.Command(slices.Concat(
		[]string{"aws", "autoscaling", "set-instance-protection", "--auto-scaling-group-name", p.group, flag, "--instance-ids"}, p.ids)...)
}
