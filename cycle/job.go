package cycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// job is one call's work on one group's cycle. What outlasts the call is in its record.
type job struct {
	*record // nil if the group has no cycle
	view

	m     *Manager
	op    *observe.Op
	o     CycleOptions
	name  string // of the group
	lease *lease.Lease

	// unreadable is why the Lease's note is no record.
	unreadable error
	// unmarked is true while the group is known not to carry our mark.
	unmarked bool
	// closing is all that remains to do, once the job has begun to give the Lease up.
	closing stage
	// ended is true once the Lease has been given up.
	ended bool
	// awaited says what the last poll was waiting for.
	awaited string

	// strays holds the detached instances that a recovery can only name.
	strays []belay.Leftover

	drains []drain.Report
	undone []belay.Resource
}

// begin checks a call's input and starts reporting. The job is usable for that even on an error.
func (m *Manager) begin(ctx context.Context, name, group string, opts []func(*CycleOptions)) (context.Context, *job, error) {
	j := &job{m: m, o: check.Options(opts), name: strings.TrimSpace(group)}
	ctx, j.op = m.observer.Begin(ctx, name, j.resource(belay.KindGroup), j.o.OnEvent)
	if j.name == "" {
		return ctx, j, errclass.Invalid("group name", "it is empty")
	}
	return ctx, j, cmp.Or(m.invalid, j.o.check(m.interval))
}

func (j *job) resource(kind belay.Kind) belay.Resource { return belay.Resource{Kind: kind, ID: j.name} }

func (j *job) instance(m *member) belay.Resource {
	return belay.Resource{Kind: belay.KindInstance, Scope: j.name, ID: m.InstanceID}
}

func (j *job) leaseName() string { return "belay-cycle-" + mark.Digest(j.name) }

// open reads the group's Lease and its record.
func (j *job) open(ctx context.Context) (err error) {
	if j.lease, err = lease.Read(ctx, j.m.cluster.CoordinationV1().Leases(j.m.namespace), j.leaseName()); err != nil {
		return err
	}
	if j.record, j.unreadable = parseRecord(j.name, j.lease.Note()); j.unreadable != nil {
		return errclass.Conflict("lease %s/%s: %w", j.m.namespace, j.leaseName(), j.unreadable)
	}
	return nil
}

// leaseState says how the cycle stands by its Lease. A lapse needs no margin for clock
// skew: an owner that is taken for dead too soon finds that out before its next change.
func (j *job) leaseState() belay.Mark {
	switch {
	case j.unreadable != nil:
		return belay.Mark{State: belay.MarkUnreadable, Problem: j.unreadable.Error()}
	case j.lease.Note() == "" || !j.unfinished():
		return belay.Mark{}
	case j.lease.Live():
		return belay.Mark{State: belay.MarkLive, Deadline: j.lease.Expiry()}
	case j.Phase == phaseHeld:
		return belay.Mark{State: belay.MarkHeld}
	}
	return belay.Mark{State: belay.MarkAbandoned, Deadline: j.lease.Expiry()}
}

func (j *job) unfinished() bool { return j.record != nil && j.Phase != phaseDone }

// keyed reports whether the recorded cycle was started with the caller's key.
func (j *job) keyed() bool { return j.record != nil && j.o.Key != "" && j.Key == mark.Digest(j.o.Key) }

// available refuses a cycle that somebody else is running.
func (j *job) available() error {
	if j.lease.Live() && !j.keyed() {
		return errclass.Conflict("another cycle holds the group until %s, and longer if it is still running", j.lease.Expiry().Format(time.RFC3339))
	}
	return nil
}

// commit writes the record and renews the Lease, which proves that the cycle is
// still ours. It comes just before each change to AWS. An undo goes on without
// it while the Lease lasts, so that AWS is put right even if the cluster is down.
func (j *job) commit(ctx context.Context) error {
	err := change(ctx, func(ctx context.Context) error {
		if j.mayGoUnrecorded() { // a cluster that doesn't answer must not use that time up
			var cancel context.CancelFunc
			ctx, cancel = poll.WithTimeout(ctx, max(j.o.ExpireAfter/20, 5*time.Second))
			defer cancel()
		}
		return j.lease.Take(ctx, j.o.ExpireAfter, j.String())
	})
	if err != nil && j.mayGoUnrecorded() && ctx.Err() == nil && !errors.Is(err, lease.ErrTaken) {
		j.op.Warn(ctx, "undoing without a record", err)
		return nil
	}
	return err
}

func (j *job) mayGoUnrecorded() bool {
	return j.Phase == phaseUndoing && j.lease.Ours() && j.lease.Live()
}

// save commits if there is news, or the Lease is due for renewal.
func (j *job) save(ctx context.Context) error {
	if j.lease.Ours() && !j.due(j.lease.Expiry()) && j.lease.Note() == j.String() {
		return nil
	}
	return j.commit(ctx)
}

func (j *job) due(deadline time.Time) bool { return time.Until(deadline) < j.o.ExpireAfter/2 }

// release gives the Lease up, and leaves a note on it.
func (j *job) release(ctx context.Context, note string) error {
	err := change(ctx, func(ctx context.Context) error { return j.lease.Release(ctx, note) })
	j.ended = err == nil
	return err
}

// change makes a request, unless ctx has ended. Once made, it outlives ctx by a few
// seconds, since an answer tells undo what happened and a broken connection does not.
func change(ctx context.Context, request func(context.Context) error) error {
	if ctx.Err() != nil {
		return errclass.Stopped(ctx, nil)
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-ctx.Done():
			poll.Sleep(lingering, 5*time.Second)
			cancel()
		case <-lingering.Done():
		}
	})
	defer watching.Wait()
	defer cancel()
	return request(lingering)
}

// each calls do for several members at once. Of their errors it returns the first
// that is not worth retrying, or else the first.
func each(members []*member, do func(int, *member) error) error {
	var group errgroup.Group
	group.SetLimit(10)
	errs := make([]error, len(members))
	for i, m := range members {
		group.Go(func() error { errs[i] = do(i, m); return nil })
	}
	_ = group.Wait() // each error is in errs
	for _, err := range errs {
		if err != nil && !belay.Retryable(err) {
			return err
		}
	}
	return cmp.Or(errs...)
}

// emit reports a step with the cycle's counts.
func (j *job) emit(ctx context.Context, e belay.Event) {
	e.Done, e.Total = j.counts()
	j.op.Emit(ctx, e)
}

// next is the answer of a stage that has nothing to wait for.
func next(err error) (belay.Progress, error) { return belay.Progress{Done: err == nil}, err }

// again is the answer of a stage that has changed something, and needs a fresh poll.
func (j *job) again(err error) (belay.Progress, error) {
	return belay.Progress{RetryAfter: j.m.interval / 25}, err
}

// wait is the answer of a stage that is waiting for something.
func (j *job) wait(ctx context.Context, format string, args ...any) (belay.Progress, error) {
	j.awaited = "waiting for " + fmt.Sprintf(format, args...)
	j.emit(ctx, belay.Event{Step: belay.StepWait, Message: j.awaited})
	return belay.Progress{RetryAfter: poll.Jitter(j.name, j.m.interval)}, nil
}
