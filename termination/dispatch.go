package termination

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/belay/belay"
)

// outcome is how the response to a notice ended.
type outcome struct {
	disposition disposition // of its message
	step        belay.Step
	message     string
	err         error
}

func done() outcome                             { return outcome{deleted, StepDone, ": handled", nil} }
func skipped(d disposition, why string) outcome { return outcome{d, StepSkip, ": " + why, nil} }
func failed(d disposition, err error) outcome   { return outcome{d, belay.StepWarn, " not handled", err} }

// dispatch responds to a message's notices side by side.
func (r *responder) dispatch(ctx context.Context, m Message, tags tagLookup) disposition {
	if m.Err != nil {
		r.op.Warn(ctx, fmt.Sprintf("cannot understand message %s", m.ID), m.Err)
		return r.options.discard(r.options.DeleteUnreadable)
	}
	if len(m.Notices) == 0 {
		r.op.Step(ctx, StepIgnore, fmt.Sprintf("message %s takes no instance away", m.ID))
	}
	dispositions := make([]disposition, len(m.Notices), len(m.Notices)+1)
	var notices sync.WaitGroup
	for i, n := range m.Notices {
		notices.Go(func() { dispositions[i] = r.respondOnce(ctx, n, tags) })
	}
	notices.Wait()
	// The least that becomes of a message, even one with no notices: deletion, except in a dry run.
	return slices.Max(append(dispositions, r.options.discard(true)))
}

// respondOnce has a duplicate share the response to the first copy, and so its hold.
func (r *responder) respondOnce(ctx context.Context, n Notice, tags tagLookup) disposition {
	shared, _, _ := r.responses.Do(n.Group+" "+n.key(), func() (any, error) {
		end := r.respond(ctx, &n, tags)
		if end.err != nil && ctx.Err() != nil {
			return redeliverNow, nil // Run is ending, which is no failure
		}
		r.report(ctx, n, end.step, end.message, end.err)
		return end.disposition, nil
	})
	return shared.(disposition)
}

func (r *responder) report(ctx context.Context, n Notice, step belay.Step, suffix string, err error) {
	r.op.Emit(ctx, belay.Event{Step: step, Resource: n.resource(), Message: string(n.Kind) + " notice" + suffix, Err: err, Detail: n})
}
