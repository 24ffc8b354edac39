package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
)

// Hold runs work under the Lease, renewing it meanwhile, and then releases it. It
// fails with [ErrTaken] if another holder is live. If the Lease is taken, or can't
// be renewed, work's context ends with that cause before the Lease would lapse.
func (l *Lease) Hold(ctx context.Context, lasts time.Duration, work func(context.Context) error) error {
	if l.Live() && !l.Ours() {
		return l.taken()
	}
	if err := l.Take(ctx, lasts, l.Note()); err != nil {
		return err
	}
	held, stop := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { stop(l.keep(held, lasts)) })
	defer func() {
		stop(nil)
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lasts/4)
		defer cancel()
		_ = l.Release(ctx, l.Note()) // otherwise it lapses
	}()
	return work(held)
}

// keep renews the Lease until ctx ends, or until it fails with a quarter of the time to spare.
func (l *Lease) keep(ctx context.Context, lasts time.Duration) error {
	for poll.Sleep(ctx, lasts/4) {
		bounded, cancel := context.WithDeadline(ctx, l.Expiry().Add(-lasts/4))
		err := l.Take(bounded, lasts, l.Note())
		cancel()
		if errors.Is(err, ErrTaken) || (err != nil && time.Until(l.Expiry()) <= lasts/2) {
			return errclass.Final(fmt.Errorf("renewing the lease: %w", err), belay.ErrConflict)
		}
	}
	return nil
}
