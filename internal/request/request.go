// Package request is the one way that belay makes a request: under a time limit of
// its own and, if it is a change, with an answer to "was it applied?".
//
// Packages awsreq and kubereq fit it to the two kinds of client.
package request

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

const (
	// Timeout bounds one request, the SDK's own retries included.
	Timeout = 30 * time.Second
	// gracePeriod is how long [Graceful] waits for an answer after a cancellation.
	gracePeriod = 5 * time.Second
)

// Outcome is what became of a change. The outcomes are ordered, so that the outcome
// of several tries is their max.
type Outcome int

// The outcomes.
const (
	NotApplied   Outcome = iota // it was never sent, or the service refused it
	MaybeApplied                // there was no clear answer, and it may even be applied later
	Applied                     // the service accepted it
)

// OutcomeOf says what became of a change that was sent once, given its error as
// awserr or kubeerr wrapped it.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Applied
	case errclass.IsRejected(err):
		return NotApplied
	}
	return MaybeApplied
}

// Do makes a request under [Timeout], or under the deadline of ctx if that is sooner.
// A request that runs out of time fails with a retryable [belay.ErrTimeout].
func Do(ctx context.Context, send func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	err := send(limited)
	if ctx.Err() == nil && limited.Err() != nil && errors.Is(err, context.DeadlineExceeded) {
		return errclass.New("no answer in "+Timeout.String(), true, err, belay.ErrTimeout)
	}
	return err
}

// Graceful runs send, unless ctx has ended. Once begun, send outlives ctx by a few
// seconds, since an answer tells undo what happened and a broken connection does not.
func Graceful(ctx context.Context, send func(context.Context) error) error {
	if ctx.Err() != nil {
		return errclass.Rejected(errclass.Stopped(ctx, nil))
	}
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-ctx.Done():
			poll.Sleep(extended, gracePeriod)
			cancel()
		case <-extended.Done():
		}
	})
	defer watching.Wait()
	defer cancel()
	return send(extended)
}
