package lease

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	client "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// Hold runs work under the named Lease, and then releases it. It fails with a
// retryable [ErrTaken] if another holder is live. A Lease that has lapsed by less than
// [mark.Skew] may be that of a live holder whose clock is slow, so it is watched for a
// renewal until then.
//
// The Lease is renewed until work returns, even after ctx has ended. If it is taken,
// or can't be renewed, work's context ends with that cause, and at least a third of
// lasts before the Lease would lapse.
func Hold(ctx context.Context, op *observe.Op, leases client.LeaseInterface, name string, lasts time.Duration, work func(context.Context) error) error {
	h := &holding{op: op, lasts: lasts}
	if err := h.awaitFree(ctx, leases, name); err != nil {
		return err
	}
	if err := h.retry(ctx, lasts/3, h.take); err != nil {
		return err
	}

	working, stop := context.WithCancelCause(ctx)
	lingering := context.WithoutCancel(ctx)
	running, returned := context.WithCancel(lingering)
	var renewing sync.WaitGroup
	renewing.Go(func() { h.keep(running, stop) })
	defer func() {
		stop(nil)
		returned()
		renewing.Wait()
		if err := h.retry(lingering, lasts/3, h.release); err != nil {
			op.Warn(ctx, "can't release the lease, which will lapse", err)
		}
	}()
	return work(working)
}

// holding is one call of [Hold].
type holding struct {
	lease *Lease
	op    *observe.Op
	lasts time.Duration
}

// awaitFree reads the Lease until it is certain whether anybody holds it.
func (h *holding) awaitFree(ctx context.Context, leases client.LeaseInterface, name string) error {
	var live bool
	err := poll.Until(ctx, h.op, func(ctx context.Context) (belay.Progress, error) {
		now, err := Read(ctx, leases, name)
		if err != nil {
			return belay.Progress{}, err
		}
		renewed := h.lease != nil && !now.Expiry().IsZero() && !now.Expiry().Equal(h.lease.Expiry())
		h.lease, live = now, now.Live() || renewed
		doubt := time.Until(now.Expiry().Add(mark.Skew))
		if live || doubt <= 0 {
			return belay.Progress{Done: true}, nil
		}
		h.op.Step(ctx, belay.StepWait, "the lease has only just lapsed, so its holder may yet renew it")
		return belay.Progress{RetryAfter: min(doubt, h.lasts/12)}, nil
	})
	if live {
		return errclass.Transient(fmt.Errorf("%w %s", ErrTaken, path.Join(h.lease.seen.Namespace, name)), belay.ErrConflict)
	}
	return err
}

func (h *holding) take(ctx context.Context) error { return h.lease.Take(ctx, h.lasts, h.lease.Note()) }

func (h *holding) release(ctx context.Context) error { return h.lease.Release(ctx, h.lease.Note()) }

// keep renews the Lease in the middle third of its time, until ctx ends or it is taken.
// The times come from the expiry, so that a slow reply does not put them off.
func (h *holding) keep(ctx context.Context, stop context.CancelCauseFunc) {
	third := h.lasts / 3
	var err error
	for err == nil {
		if !poll.Sleep(ctx, time.Until(h.lease.Expiry())-2*third) {
			return
		}
		err = h.retry(ctx, max(time.Until(h.lease.Expiry())-third, 0).Round(time.Millisecond), h.take)
	}
	stop(errclass.New("renewing the lease: "+err.Error(), belay.Retryable(err), err, belay.ErrConflict))

	// The work may be slow to stop, and others are to stay out until it has.
	for !errors.Is(err, ErrTaken) && poll.Sleep(ctx, third/2) {
		err = h.retry(ctx, third, h.take)
	}
}

// retry repeats a write for at most limit. It gives up on a Lease that is taken, though its caller need not.
func (h *holding) retry(ctx context.Context, limit time.Duration, write func(context.Context) error) error {
	ctx, cancel := poll.WithTimeout(ctx, limit)
	defer cancel()
	err := poll.Retry(ctx, h.op, write)
	if errors.Is(err, ErrTaken) {
		return errclass.Transient(err)
	}
	return err
}
