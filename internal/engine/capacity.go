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
	if b.Raising != 0 {
		return c.wait(ctx, "AWS to show whether the desired size is %d", b.Raising)
	}
	if b.want(min(b.Wanted, b.needed())); b.Wanted == 0 {
		return next(nil)
	}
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
		b.raised(increase.To-increase.From, increase.Proven)
	case len(belay.Leftovers(err)) > 0: // it may have been applied, which a later snapshot will show
		return next(errclass.Transient(CauseOf(err)))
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

// giveBack lowers the desired size by what we added and no old member has used up.
// It does so only by terminating drained replacements: lowering the number itself
// would let AWS choose what to terminate.
func (c *capacity) giveBack(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	b := c.Batch
	if progress, err := c.remover.forget(ctx, s, b.New); err != nil || !progress.Done {
		return progress, err
	}
	switch {
	case b.Raising != 0:
		return c.wait(ctx, "AWS to show whether the desired size is %d", b.Raising)
	case b.Added <= 0:
		return next(nil)
	case b.Unproven:
		return next(errUnproven)
	}
	s, err := c.reader.allHosts(ctx, s)
	if err != nil {
		return next(err)
	}

	owed := b.owed(s.Group)
	switch spares := b.spares(s, owed); {
	case slices.ContainsFunc(spares, s.joining):
		return c.wait(ctx, "a replacement to join, so that it can be drained")
	case len(spares) > 0:
		return c.remover.remove(ctx, s, spares)
	case s.recent(c.Changed):
		return c.wait(ctx, "AWS to show the capacity that was added")
	case owed <= 0:
		b.writeOff()
		return next(nil)
	case s.Group.Unlaunched() > 0:
		return next(fmt.Errorf("%w: %d of the desired size never launched, and lowering it could terminate a busy node", errNoSpare, s.Group.Unlaunched()))
	}
	return next(errNoSpare)
}

// giveBackSurplus gives back what was added for old members that were lost before their turn.
func (c *capacity) giveBackSurplus(ctx context.Context, s *Snapshot) (belay.Progress, error) {
	progress, err := c.giveBack(ctx, s)
	if errors.Is(err, errUnproven) || errors.Is(err, errNoSpare) || errors.Is(err, ErrRefused) {
		c.Op.Warn(ctx, fmt.Sprintf("the desired size stays %d higher", c.Batch.Added), err)
		c.Surplus += c.Batch.writeOff()
		return next(nil)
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
	return undo.Plan{{
		Resource: c.resource(belay.KindCapacity), Remedy: ShowCommand(c.GroupName),
		Do: func(ctx context.Context) (belay.Progress, error) {
			if limit := c.UndoTimeout / 3; b.Added > 0 && time.Since(c.Since) > limit {
				return next(errclass.TimedOut(limit, c.awaited, nil))
			}
			return giveBack(ctx)
		},
		Explain: func(left *belay.Leftover) {
			switch {
			case b.Unproven || b.Raising != 0:
				left.State = belay.LeftUnknown
			case errors.Is(left.Reason, errNoSpare), errors.Is(left.Reason, belay.ErrTimeout), errors.Is(left.Reason, ErrRefused):
				left.State = belay.LeftKept
			}
			if b.Added > 0 {
				left.Reason = fmt.Errorf("the desired size stays %d higher: %w", b.Added, left.Reason)
			}
		},
	}}
}
