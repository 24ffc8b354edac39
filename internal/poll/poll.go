// Package poll is the one way that belay waits and retries.
package poll

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
)

// Until calls step until it is done, pausing as long as it asks. An error for
// which [belay.Retryable] holds is reported to op and retried after a growing
// pause, within the limit of [Credentials]; any other is returned at once. When ctx ends, the error says why and
// carries the last real error. Step is never called under an ended context.
func Until(ctx context.Context, op *observe.Op, step func(context.Context) (belay.Progress, error)) error {
	pauses := NewBackoff(op.String(), 500*time.Millisecond, 15*time.Second)
	var last error
	var credentials Credentials
	for ctx.Err() == nil {
		progress, err := step(ctx)
		switch err = credentials.Check(err); {
		case err == nil && progress.Done:
			return nil
		case err == nil:
			last = nil
			pauses.Reset()
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			// Cut short by the context: this says less than the error before it.
		case !belay.Retryable(err):
			return err
		default:
			last = err
			progress.RetryAfter = 0
			op.Emit(ctx, belay.Event{Step: belay.StepRetry, Message: "will try again", Err: err})
		}
		if progress.RetryAfter <= 0 {
			progress.RetryAfter = pauses.Next()
		}
		Sleep(ctx, progress.RetryAfter)
	}
	return errclass.Stopped(ctx, last)
}

// Retry is [Until] for a call that is done when it succeeds.
func Retry(ctx context.Context, op *observe.Op, call func(context.Context) error) error {
	return Until(ctx, op, func(ctx context.Context) (belay.Progress, error) {
		return belay.Progress{Done: true}, call(ctx)
	})
}

// Pages fetches page after page, retrying each, until one comes without a token.
// An empty page is not the end.
func Pages(ctx context.Context, op *observe.Op, fetch func(ctx context.Context, token *string) (next *string, err error)) error {
	var token *string
	for {
		var next *string
		err := Retry(ctx, op, func(ctx context.Context) (err error) {
			next, err = fetch(ctx, token)
			return err
		})
		if err != nil || next == nil || *next == "" {
			return err
		}
		token = next
	}
}

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// WithTimeout is [context.WithTimeout] with a cause that reads "timed out after 5m0s".
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	cause := errclass.New("timed out after "+d.String(), true, belay.ErrTimeout, context.DeadlineExceeded)
	return context.WithTimeoutCause(ctx, d, cause)
}
