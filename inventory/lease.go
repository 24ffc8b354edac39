package inventory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

const (
	// leaseName is the same for every scope of a cluster, since scopes can overlap.
	leaseName = "belay-inventory"
	// leaseLasts is how long a dead process keeps others from repairing.
	leaseLasts = 2 * time.Minute
	// leaseRenewal is both the pause between renewals and the time allowed for one, so
	// a holder that can't renew stops a third of the way before its Lease lapses.
	leaseRenewal = leaseLasts / 3
)

// exclusively runs work under the cluster's Lease, if there is a cluster. Losing the
// Lease ends work's context.
func (m *Manager) exclusively(ctx context.Context, op *observe.Op, work func(context.Context) error) error {
	if m.options.Kubernetes == nil {
		return work(ctx)
	}
	var held *lease.Lease
	err := poll.Retry(ctx, op, func(ctx context.Context) (err error) {
		held, err = lease.Read(ctx, m.options.Kubernetes.CoordinationV1().Leases(m.options.Namespace), leaseName)
		return err
	})
	if err != nil {
		return err
	}
	if held.Live() {
		return errclass.Transient(fmt.Errorf("%w %s/%s", lease.ErrTaken, m.options.Namespace, leaseName), belay.ErrConflict)
	}
	write := func(ctx context.Context, change func(context.Context) error) error {
		ctx, cancel := poll.WithTimeout(ctx, leaseRenewal)
		defer cancel()
		err := poll.Retry(ctx, op, change)
		if errors.Is(err, lease.ErrTaken) {
			return errclass.Transient(err)
		}
		return err
	}
	take := func(ctx context.Context) error { return held.Take(ctx, leaseLasts, "") }
	if err := write(ctx, take); err != nil {
		return err
	}

	working, stop := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for poll.Sleep(working, leaseRenewal) {
			if err := write(working, take); err != nil {
				stop(fmt.Errorf("renewing the lease: %w", err))
			}
		}
	})
	defer func() {
		stop(nil)
		renewing.Wait()
		if err := write(context.WithoutCancel(ctx), func(ctx context.Context) error { return held.Release(ctx, "") }); err != nil {
			op.Warn(ctx, "can't release the lease, which will lapse", err)
		}
	}()
	return work(working)
}
