package termination

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

const (
	// lastChance is the time given to a notice that arrives after its deadline.
	lastChance = time.Minute
	// staleStop is how late a notice of a stop may be, before the instance may well be serving again.
	staleStop = 10 * time.Minute
)

// respond sees one notice through, and returns the disposition of its message.
func (r *responder) respond(ctx context.Context, n Notice) disposition {
	switch {
	case n.Hook != "" && !r.options.DryRun:
		return r.respondUnderHold(ctx, n)
	case r.handled.has(n.key()), n.Kind == KindStateChange && r.worked.has(n.InstanceID):
		r.report(ctx, StepSkip, n, "already handled")
		return deleted
	case n.MayReturn() && !n.Deadline.IsZero() && time.Since(n.Deadline) > staleStop:
		r.report(ctx, StepSkip, n, "too old to act on")
		return deleted
	}
	if err := r.arriveAndWork(ctx, n); err != nil {
		return r.fail(ctx, n, left, err)
	}
	if n.Kind != KindMaintenance { // which may be moved, and then moved back
		r.handled.add(n.key())
	}
	r.report(ctx, StepDone, n, "handled")
	return deleted
}

// arriveAndWork calls the caller's two functions, and retries each until n's time is up.
func (r *responder) arriveAndWork(ctx context.Context, n Notice) error {
	ctx, cancel := poll.WithTimeout(ctx, r.timeout(n))
	defer cancel()

	r.report(ctx, StepArrive, n, "arrived")
	err := r.retry(ctx, n, func(ctx context.Context) error { return r.arrive(ctx, n) })
	if err == nil && !r.deferred(n) {
		err = r.doWork(ctx, n)
	}
	if errors.Is(err, SkipWork) {
		return nil
	}
	return err
}

func (r *responder) doWork(ctx context.Context, n Notice) error {
	// A slot is taken for each attempt, so that work that keeps failing blocks no other.
	attempts := func(ctx context.Context, pool *slots) error {
		return r.retry(ctx, n, func(ctx context.Context) error {
			return pool.do(ctx, func(ctx context.Context) error {
				r.report(ctx, StepWork, n, "working")
				return r.work(ctx, n)
			})
		})
	}
	if n.Kind == KindLaunch {
		return attempts(ctx, &r.starting)
	}
	err := r.merger.do(ctx, n, func(ctx context.Context) error { return attempts(ctx, &r.stopping) })
	if err == nil {
		r.worked.add(n.InstanceID)
	}
	return err
}

// retry takes any error for passing. Even a denial may be put right while the
// instance is held, and giving up would only lose the instance sooner.
func (r *responder) retry(ctx context.Context, n Notice, call func(context.Context) error) error {
	// Its events are to name the instance, which the run's own operation doesn't.
	op := r.observer.Reporter("handle notices", n.resource(), r.op.Forward)
	return poll.Retry(ctx, op, func(ctx context.Context) error {
		switch err := call(ctx); {
		case err == nil:
			return nil
		case errors.Is(err, SkipWork):
			return SkipWork
		default:
			return errclass.Transient(err)
		}
	})
}

// deferred reports whether n is only to be handed over: SQS can't hold it for weeks.
func (r *responder) deferred(n Notice) bool {
	return n.Cancelled || (n.Kind == KindMaintenance && time.Until(n.Deadline) > r.options.Lead)
}

// timeout is how long the response to n may take from now.
func (r *responder) timeout(n Notice) time.Duration {
	switch left := time.Until(n.Deadline); {
	case n.Kind == KindLaunch:
		return r.options.LaunchTimeout
	case r.deferred(n):
		return lastChance
	case n.Hook != "" || n.Deadline.IsZero():
		return r.options.Timeout
	case left <= 0:
		return lastChance
	default:
		return left
	}
}
