package poll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

// Persist is [Retry] for a caller that would lose an instance by giving up. It takes
// the caller's pauses, and retries every error for which final does not hold, even a
// denial or credentials that stay expired.
func Persist(ctx context.Context, op *observe.Op, pause func() time.Duration, final func(error) bool, call func(context.Context) error) error {
	var last error
	for ctx.Err() == nil {
		switch err := call(ctx); {
		case err == nil:
			return nil
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			// Cut short by the context. It may still say what it was waiting for.
			if text := err.Error(); text != ctx.Err().Error() && text != context.Cause(ctx).Error() {
				if last != nil {
					err = fmt.Errorf("%w; before that: %w", err, last)
				}
				last = err
			}
		case final(err):
			return err
		default:
			last = err
			op.Emit(ctx, belay.Event{Step: belay.StepRetry, Message: "will try again", Err: err})
			Sleep(ctx, pause())
		}
	}
	return errclass.Stopped(ctx, last)
}
