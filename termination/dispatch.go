package termination

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/poll"
)

// lookup is the one call for the tags that a batch of messages needs. Only the
// notices that need them wait for it.
type lookup struct {
	done  chan struct{}
	known tagsByID
	err   error
}

func (r *responder) lookUp(ctx context.Context, messages []Message, tags *lookup) {
	defer close(tags.done)
	var ids []string
	for _, m := range messages {
		for _, n := range m.Notices {
			if r.scope.place(n) == undecided {
				ids = append(ids, n.InstanceID)
			}
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)

	ctx, cancel := poll.WithTimeout(ctx, r.options.Visibility)
	defer cancel()
	tags.err = poll.Retry(ctx, r.op, func(ctx context.Context) (err error) {
		tags.known, err = describeTags(ctx, r.options.EC2, ids)
		return err
	})
}

// handleMessage handles a message's notices side by side.
func (r *responder) handleMessage(ctx context.Context, m Message, tags *lookup) disposition {
	if m.Err != nil {
		r.op.Warn(ctx, fmt.Sprintf("cannot understand message %s", m.ID), m.Err)
		return r.discard(r.options.DeleteUnreadable)
	}
	dispositions := make([]disposition, len(m.Notices), len(m.Notices)+1)
	var notices sync.WaitGroup
	for i, n := range m.Notices {
		notices.Go(func() { dispositions[i] = r.handleNotice(ctx, n, tags) })
	}
	notices.Wait()
	return slices.Max(append(dispositions, r.discard(true)))
}

// discard is the disposition of a message that the handler has no more use for.
func (r *responder) discard(remove bool) disposition {
	if remove && !r.options.DryRun {
		return deleted
	}
	return left
}

// handleNotice responds to a notice if it is in scope.
func (r *responder) handleNotice(ctx context.Context, n Notice, tags *lookup) disposition {
	place := r.scope.place(n)
	if place == undecided {
		<-tags.done
		err := tags.err
		if err == nil {
			place, err = r.scope.placeByTags(n, tags.known)
		}
		if err != nil {
			return r.fail(ctx, n, left, err)
		}
	}
	switch place {
	case foreign:
		r.report(ctx, StepSkip, n, "out of scope")
		return r.discard(r.options.DeleteForeign)
	case forgotten:
		r.report(ctx, StepSkip, n, "instance is gone")
		return deleted
	default:
		// A duplicate shares the response to the first copy, and so its hold.
		shared, _, _ := r.responses.Do(n.key(), func() (any, error) { return r.respond(ctx, n), nil })
		return shared.(disposition)
	}
}

func (r *responder) report(ctx context.Context, step belay.Step, n Notice, message string) {
	r.op.Emit(ctx, belay.Event{Step: step, Resource: n.resource(), Message: string(n.Kind) + " notice: " + message, Detail: n})
}

// fail reports a notice that was not handled, unless that is because Run is ending.
func (r *responder) fail(ctx context.Context, n Notice, f disposition, err error) disposition {
	if ctx.Err() != nil {
		return released
	}
	r.op.Emit(ctx, belay.Event{Step: belay.StepWarn, Resource: n.resource(), Message: string(n.Kind) + " notice not handled", Err: err, Detail: n})
	return f
}
