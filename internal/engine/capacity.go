package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/recovery"
	"github.com/belay/belay/internal/request"
	"github.com/belay/belay/internal/undo"
)

// Reasons to keep capacity that we added.
var (
	errUnproven = errors.New("the higher size is not proven ours")
	errNoSpare  = errors.New("no replacement can be spared")
)

// capacity raises the desired size for a batch, and gives back what no old member has used up.
type capacity struct {
	*call
	journal *journal
	reader  *reader
	maximum *maximum
	remover *remover
}

// add raises the desired size by what the batch still wants.
func (c *capacity) add(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	b := c.Batch
	if b.resizing() {
		return c.awaitResize(ctx)
	}
	if b.want(min(b.Wanted, b.needed())); b.Wanted == 0 {
		return doneUnless(nil)
	}
	return c.raise(ctx, s)
}

// holdOvershoot raises the desired size to cover heavy replacements, where AWS would
// otherwise terminate a lighter instance, undrained. That launches nothing.
func (c *capacity) holdOvershoot(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	b, g := c.Batch, s.Group
	over := min(g.Capacity()-g.Desired, units(filter(b.New, s.counted)))
	if !b.weighted() || !shrinking(g) || g.Desired < b.Desired+b.Added || (!c.RaiseMax && g.Desired+over > g.Max) || slices.ContainsFunc(b.Old, (*Member).retired) {
		return doneUnless(nil)
	}
	b.want(over)
	return c.raise(ctx, s)
}

func (c *capacity) raise(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	b := c.Batch
	if progress, err := c.maximum.makeRoom(ctx, s, b.Wanted); err != nil || !progress.Done {
		return progress, err
	}

	b.raise(s.Group)
	c.Changed = time.Now()
	var increase asg.Increase
	err := c.journal.commit(ctx)
	if err == nil {
		err = request.Graceful(ctx, func(ctx context.Context) (err error) {
			increase, err = c.Scaler.StartIncrease(ctx, c.GroupName, b.Wanted, func(o *asg.IncreaseOptions) { o.UpTo, o.OnEvent = b.Raising, c.Op.Forward })
			return err
		})
	}
	switch {
	case err == nil:
		if b.raised(increase.To-increase.From, increase.Proven); increase.To > increase.From && !increase.Proven {
			c.emit(ctx, c.unprovenWarning())
		}
	case len(belay.Leftovers(err)) > 0: // it may have been applied, which a later snapshot will show
		return doneUnless(errclass.Transient(CauseOf(err)))
	default:
		b.raised(0, false)
	}
	return c.again(sizesChanged(err))
}

// sizesChanged makes retryable the Scaler's refusal of sizes that the snapshot allowed.
// They have changed since, as the next snapshot will show.
func sizesChanged(err error) error {
	if errors.Is(err, belay.ErrInvalid) {
		return errclass.Transient(err)
	}
	return err
}

func (c *capacity) awaitResize(ctx context.Context) (belay.Progress, error) {
	return c.wait(ctx, "AWS to show whether the desired size is %d", max(c.Batch.Raising, c.Batch.Lowering))
}

// giveBack lowers the desired size by what we added and no old member has used up. It
// terminates drained replacements, and lowers the number itself only by what never
// launched: otherwise AWS would choose what to terminate.
func (c *capacity) giveBack(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	b := c.Batch
	if progress, err := c.remover.forget(ctx, s, b.New); err != nil || !progress.Done {
		return progress, err
	}
	switch {
	case b.resizing():
		return c.awaitResize(ctx)
	case b.Added <= 0:
		return doneUnless(nil)
	case b.Unproven:
		return doneUnless(errUnproven)
	}
	s, err := c.reader.allHosts(ctx, s)
	if err != nil {
		return doneUnless(err)
	}

	owed, overshoot := b.owed(s), max(s.Group.Capacity()-s.Group.Desired, 0)
	spares, heavy := b.spares(s, owed), b.spares(s, owed+overshoot)
	switch {
	case len(spares) > 0:
		return c.remover.removeSpares(ctx, s, spares)
	case s.recent(c.Changed):
		return c.wait(ctx, "AWS to show the capacity that was added")
	case owed <= 0:
		c.emit(ctx, c.takenBackWarning(b.writeOff())...)
		return doneUnless(nil)
	case len(heavy) > 0 && heavy[0].Units > 1 && (c.RaiseMax || s.Group.Desired+heavy[0].Units-owed <= s.Group.Max):
		// Its termination lowers the size by its whole weight. It covers the difference, so this launches nothing.
		b.want(heavy[0].Units - owed)
		return c.raise(ctx, s)
	case s.Group.Unlaunched() > 0:
		return c.giveUp(ctx, s, min(owed, s.Group.Unlaunched()))
	}
	return doneUnless(errNoSpare)
}

// giveUp makes one try at dropping capacity that never launched.
func (c *capacity) giveUp(ctx context.Context, s *Snapshot, units int) (belay.Progress, error) {
	kept := fmt.Errorf("%w: %d of the desired size never launched", errNoSpare, s.Group.Unlaunched())
	if c.KeepUnlaunched {
		return doneUnless(kept)
	}
	c.Batch.lower(s.Group, units)
	changed := c.Changed
	c.Changed = time.Now()
	var resize asg.Resize
	err := c.journal.commit(ctx)
	if err == nil {
		err = OneTry(ctx, c.Op.Forward, func(ctx context.Context, onEvent func(belay.Event)) (err error) {
			resize, err = c.Scaler.GiveUp(ctx, c.GroupName, units, func(o *asg.GiveUpOptions) { o.OnEvent = onEvent })
			return err
		})
	}
	switch {
	case err == nil:
		c.Batch.lowered(resize.From - resize.To)
		return c.again(nil)
	case len(belay.Leftovers(err)) > 0: // it may have been applied, which a later snapshot will show
		c.Op.Warn(ctx, "giving up capacity that never launched", err)
		return c.again(nil)
	}
	c.Batch.lowered(0)
	c.Changed = changed
	if !belay.Retryable(err) {
		err = fmt.Errorf("%w: %w", kept, err)
	}
	return doneUnless(err)
}

// giveBackSurplus gives back what was added for old members that were lost before their turn.
func (c *capacity) giveBackSurplus(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	progress, err := c.giveBack(ctx, s)
	if errors.Is(err, errUnproven) || errors.Is(err, errNoSpare) || errors.Is(err, ErrRefused) || errors.Is(err, recovery.ErrFailed) {
		c.Op.Warn(ctx, fmt.Sprintf("the desired size stays %d higher", c.Batch.Added), err)
		c.Surplus += c.Batch.writeOff()
		return doneUnless(nil)
	}
	return progress, err
}

// surplus names the capacity that finished batches have left, if any.
func (c *capacity) surplus() []belay.Leftover {
	if c.Surplus == 0 {
		return nil
	}
	return []belay.Leftover{c.kept(belay.KindCapacity, fmt.Errorf("finished batches left the desired size %d higher", c.Surplus))}
}

func (c *capacity) undo() undo.Plan {
	b := c.Batch
	giveBack := c.reader.undoSize(belay.KindCapacity, b.adding, c.giveBack)
	var outage error // of the last try
	return undo.Plan{{
		Resource: c.resource(belay.KindCapacity), Remedy: ShowCommand(c.GroupName),
		Do: func(ctx context.Context) (belay.Progress, error) {
			if limit := c.UndoTimeout / 3; b.Added > 0 && time.Since(c.Since) > limit {
				return doneUnless(errclass.FinalTimeout(limit, c.awaited, outage))
			}
			progress, err := giveBack(ctx)
			if outage = nil; belay.Retryable(err) && !errors.Is(err, belay.ErrConflict) {
				outage = err
			}
			b.Outage = outage != nil || errors.Is(err, belay.ErrDenied)
			return progress, err
		},
		Explain: func(left *belay.Leftover) {
			switch {
			case b.Unproven || b.resizing():
				left.State = belay.LeftUnknown
			case b.Outage: // it stays failed, so that a later undo tries again
			case errors.Is(left.Reason, errNoSpare), errors.Is(left.Reason, belay.ErrTimeout), errors.Is(left.Reason, ErrRefused):
				left.State = belay.LeftKept
			}
			if b.Added > 0 {
				left.Reason = fmt.Errorf("the desired size stays %d higher: %w", b.Added, left.Reason)
			}
		},
	}}
}
