package asg

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// terminating is one call's way through a termination.
type terminating struct {
	call
	options TerminateOptions
	targets []*target
	checked bool // every target has been found in order once
}

// target is one instance to terminate.
type target struct {
	id      string
	live    Instance // as last listed
	listed  bool     // by the last read
	outcome Outcome
	reason  error
	doubt   *doubt // while the outcome is unknown
}

// doubt is a request whose answer doesn't say what it did.
type doubt struct {
	since     time.Time
	ids       []string // that it leaves in doubt
	decrement bool
	reason    error
	// rejected is true if AWS answered it with an objection.
	rejected bool
	// answered is true if AWS has finished with it, so that it can't be applied late.
	answered bool
	// progressed is true if any instance of its batch has been seen to go.
	progressed bool
	// lasting is true once we have stopped waiting for it to be applied.
	lasting bool
}

// advance reads the group, and requests whatever terminations are still to be made.
func (t *terminating) advance(ctx context.Context) (belay.Progress, error) {
	if len(t.targets) == 0 {
		return belay.Progress{Done: true}, nil
	}
	err := t.withGroup(ctx, func(recent *recentWrites, g Group) error {
		if err := t.locate(ctx, recent, g); err != nil {
			return err
		}
		t.resolve(recent, g)
		todo, err := t.plan(recent, g)
		if err != nil {
			return err
		}
		t.checked = true
		return t.send(ctx, recent, todo)
	})
	if err = cmp.Or(err, t.shortfall()); err != nil {
		return t.nextPoll(), err
	}
	if listed := t.count(func(i *target) bool { return i.listed }); t.options.Wait && !t.options.DryRun && listed > 0 {
		t.op.Emit(ctx, belay.Event{Step: belay.StepWait, Message: "waiting for the instances to leave", Done: len(t.targets) - listed, Total: len(t.targets)})
		return t.nextPoll(), nil
	}
	return belay.Progress{Done: true}, nil
}

func (t *terminating) count(test func(*target) bool) (n int) {
	for _, i := range t.targets {
		if test(i) {
			n++
		}
	}
	return n
}

// locate finds each target in the group, or confirms that it is in none.
func (t *terminating) locate(ctx context.Context, recent *recentWrites, g Group) error {
	members := byID(g.Instances)
	var absent []string
	for _, i := range t.targets {
		var live Instance
		if live, i.listed = members[i.id]; i.listed {
			i.live = live
		} else if !recent.termination(i.id).accepted && (i.outcome == OutcomeUntouched || i.outcome == OutcomeUnknown) {
			absent = append(absent, i.id)
		}
	}
	if err := t.confirmAbsent(ctx, absent); err != nil {
		return err
	}
	if len(absent) > 0 && !t.checked && !t.options.IgnoreNotFound {
		return notInGroup(absent[0])
	}
	return nil
}

// gone reports whether the last read shows that the target needs no request.
func (i *target) gone() bool {
	return !i.listed || (i.live.terminating() && i.live.State != types.LifecycleStateTerminatingRetained)
}

// resolve decides the outcomes that the read decides.
func (t *terminating) resolve(recent *recentWrites, g Group) {
	var seen []*target
	for _, i := range t.targets {
		earlier := recent.termination(i.id)
		if earlier.doubt != nil && i.gone() {
			earlier.doubt.progressed = true
		}
		switch {
		case i.outcome == OutcomeUnknown && !i.listed && i.doubt.rejected:
			// It was never seen terminating, and its leaving may be what AWS objected to.
			i.doubt.progressed, i.outcome, i.reason = true, OutcomeNotFound, nil
		case i.outcome == OutcomeUnknown && i.gone():
			i.doubt.progressed, seen = true, append(seen, i)
		case i.outcome != OutcomeUntouched:
		case earlier.accepted && (earlier.mayNotShow() || !i.listed), i.listed && i.gone():
			i.outcome = OutcomeAlready
		case !i.listed:
			i.outcome = OutcomeNotFound
		}
	}
	if !recent.stale(g) || len(seen) > 0 {
		recent.desired = g.Desired
	}
	t.accept(recent, seen)
	t.endDoubts(recent)
}

// endDoubts decides the outcomes of requests that reads have had time to show, and have not.
func (t *terminating) endDoubts(recent *recentWrites) {
	for _, i := range t.targets {
		if d := recent.termination(i.id).doubt; i.outcome == OutcomeUntouched && t.repeats(d) {
			i.outcome, i.reason, i.doubt = OutcomeUnknown, d.reason, d
		}
		switch d := i.doubt; {
		case i.outcome != OutcomeUnknown || time.Since(d.since) < readLag:
		case d.answered && !d.progressed:
			i.outcome = OutcomeRefused
			if recent.termination(i.id).doubt == d && !t.options.DryRun {
				recent.terminations.Delete(i.id) // the caller has been told, and may ask again
			}
		case d.answered || !t.options.Decrement:
			i.outcome, i.reason = OutcomeUntouched, nil // asking again can do no harm
		default:
			d.lasting = true
		}
	}
}

// repeats reports whether this call would only repeat an earlier one's request,
// which AWS has answered and reads have had time to show. The doubt may be nil.
func (t *terminating) repeats(d *doubt) bool {
	return d != nil && d.answered && d.decrement == t.options.Decrement && time.Since(d.since) >= readLag &&
		t.count(func(i *target) bool { return slices.Contains(d.ids, i.id) }) == len(d.ids)
}

// plan returns the targets that need a request, having checked them as a whole.
func (t *terminating) plan(recent *recentWrites, g Group) ([]*target, error) {
	todo := slices.DeleteFunc(slices.Clone(t.targets), func(i *target) bool { return i.outcome != OutcomeUntouched })
	if len(todo) == 0 {
		return nil, nil
	}
	units := 0
	for _, i := range todo {
		switch {
		case recent.termination(i.id).mayNotShow():
			return nil, errStale() // another call's request is in doubt
		case i.live.Leaving() && !i.live.terminating():
			return nil, errclass.Conflict("instance %s is %s", i.id, i.live.State)
		case t.options.Decrement && !i.live.counts():
			return nil, errclass.Conflict("instance %s is %s and not part of the desired size, so a decrement would terminate another", i.id, i.live.State)
		}
		units += i.live.units()
	}
	if !t.options.Decrement {
		return todo, g.changeable("Terminate", "Launch")
	}
	if err := cmp.Or(g.changeable("Terminate"), g.countable()); err != nil || recent.desired-units >= g.Min {
		return todo, err
	}
	if recent.stale(g) {
		return nil, errStale()
	}
	return nil, errclass.Invalid("instances", fmt.Sprintf("%d less than the desired size, %d, is below the minimum, %d", units, g.Desired, g.Min))
}

// shortfall returns the reason for a target that is not terminating. One that may
// yet be cleared up comes first, so that the results are complete when the call ends.
func (t *terminating) shortfall() (err error) {
	for _, i := range t.targets {
		switch {
		case i.outcome == OutcomeUnknown && !i.doubt.lasting:
			return errclass.Transient(i.reason)
		case i.reason != nil && err == nil:
			err = errclass.Final(fmt.Errorf("instance %s: %w", i.id, i.reason))
		}
	}
	return err
}
