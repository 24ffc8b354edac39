package termination

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/belay/belay/internal/expiring"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

const (
	// remember is how long a repeat of something finished is known for one.
	remember = 10 * time.Minute
	// staleStop is how late a notice of a stop may be, before the instance may well be serving again.
	staleStop = 10 * time.Minute
)

// responder is the state of one call to Run.
type responder struct {
	*Handler
	op *observe.Op

	responses          singleflight.Group // by the notice's key
	merger             *merger
	stopping, starting *slots
	handled            *expiring.Cache[string, struct{}] // by the notice's key
}

func newResponder(h *Handler, op *observe.Op) *responder {
	return &responder{
		Handler: h, op: op, merger: newMerger(h.options.Lead), handled: expiring.NewCache[string, struct{}](remember),
		stopping: newSlots(h.options.Concurrency), starting: newSlots(h.options.Concurrency),
	}
}

// respond is the way of one notice. Its source has parsed it, and its message is kept
// hidden until the outcome says whether to delete that.
func (r *responder) respond(ctx context.Context, n *Notice, tags tagLookup) outcome {
	switch place, err := r.scope.locate(*n, tags); {
	case err != nil:
		return failed(redeliverAfterVisibility, err)
	case place == foreign:
		return skipped(r.options.discard(r.options.DeleteForeign), "out of scope")
	case place == forgotten:
		return skipped(deleted, "instance is gone")
	}

	arriveAndWork := func(ctx context.Context, n Notice) error {
		ctx, cancel := poll.WithTimeout(ctx, r.options.timeout(n))
		defer cancel()
		err := r.arrive(ctx, n)
		if err == nil && !r.options.deferred(n) {
			err = r.work(ctx, n)
		}
		if errors.Is(err, SkipWork) {
			return nil
		}
		return err
	}

	if n.Hook != "" && !r.options.DryRun {
		// Hold the lifecycle action, arrive and work, and then complete the action.
		return r.underHold(ctx, n, arriveAndWork)
	}
	return r.withoutHold(ctx, *n, arriveAndWork)
}

// withoutHold runs work for a notice that has no action to show whether it still stands.
func (r *responder) withoutHold(ctx context.Context, n Notice, work Func) outcome {
	switch {
	case r.handled.Has(n.key()), n.Kind == KindStateChange && r.merger.worked.Has(n.InstanceID):
		return skipped(deleted, "already handled")
	case n.MayReturn() && !n.Deadline.IsZero() && time.Since(n.Deadline) > staleStop:
		return skipped(deleted, "too old to act on")
	}
	if err := work(ctx, n); err != nil {
		return failed(redeliverAfterVisibility, err)
	}
	if n.Kind != KindMaintenance { // which may be moved, and then moved back
		r.handled.Add(n.key(), struct{}{})
	}
	return done()
}

// arrive calls [Funcs.Arrive] until it succeeds.
func (r *responder) arrive(ctx context.Context, n Notice) error {
	r.report(ctx, n, StepArrive, ": arrived", nil)
	return r.retry(ctx, n, func(ctx context.Context) error { return r.funcs.Arrive(ctx, n) })
}

// work calls [Funcs.Work] until it succeeds, for n or for another notice of its instance.
// A slot is taken for each attempt, so that work that keeps failing blocks no other.
func (r *responder) work(ctx context.Context, n Notice) error {
	attempt := func(ctx context.Context) error {
		r.report(ctx, n, StepWork, ": working", nil)
		return r.funcs.Work(ctx, n)
	}
	if n.Kind == KindLaunch {
		return r.retry(ctx, n, func(ctx context.Context) error { return r.starting.do(ctx, attempt) })
	}
	return r.merger.do(ctx, n, func(ctx context.Context) error {
		return r.retry(ctx, n, func(ctx context.Context) error { return r.stopping.do(ctx, attempt) })
	})
}

// retry takes any error for passing. Even a denial may be put right while the
// instance is held, and giving up would only lose the instance sooner.
func (r *responder) retry(ctx context.Context, n Notice, call func(context.Context) error) error {
	// Its events are to name the instance, which the run's own operation doesn't.
	op := r.observer.Reporter("handle notices", n.resource(), r.op.Forward)
	pauses := poll.NewBackoff(op.String(), 500*time.Millisecond, 15*time.Second)
	return poll.Persist(ctx, op, pauses.Next, func(err error) bool { return errors.Is(err, SkipWork) }, call)
}
