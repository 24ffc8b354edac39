package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/poll"
)

const (
	// askAgain is a step's pause while pods are stopping, and askLater while none is.
	askAgain = 2 * time.Second
	askLater = 5 * time.Second
)

// Evict asks each pod to leave that can be asked now, and says what remains. It
// is done when it finds nothing left to wait for. The node must be under the
// caller's cordon, or the error is [ErrNotCordoned]; if the Node was deleted and
// the options pin its identity, Evict carries on with the pods bound to it.
func (m *Manager) Evict(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	return m.step(ctx, "evict from node", node, opts, evict)
}

// Check is [Manager.Evict] without the evictions. It is done only if live reads
// show that the node is the expected one, under the caller's cordon, and empty as
// the options define it. Call it just before destroying the node.
//
// The exception is a Node that is missing while the options pin its identity.
// Done then comes with [Report.NodeGone], and proves only that no pod to wait for
// is bound to the name: not that the name was right, nor that the machine is idle.
func (m *Manager) Check(ctx context.Context, node string, opts ...func(*DrainOptions)) (Status, error) {
	dryRun := func(o *DrainOptions) { o.DryRun = true }
	return m.step(ctx, "check node", node, append(slices.Clip(opts), dryRun), evict)
}

func evict(ctx context.Context, j *nodeDrain) (belay.Progress, error) {
	j.pods.stateless = true
	if err := j.readLive(ctx); err != nil {
		return belay.Progress{}, err
	}
	if err := cmp.Or(j.verifyCordon(), j.pods.refusal()); err != nil {
		return belay.Progress{}, err
	}
	// A deleted Node took the time of its cordon along, so nothing on it is forced.
	return j.once(ctx, cmp.Or(j.since, time.Now()))
}

// once removes the pods that can be removed now, each with one try, and does not wait for them.
func (j *nodeDrain) once(ctx context.Context, began time.Time) (belay.Progress, error) {
	if j.drained() {
		return belay.Progress{Done: true}, nil
	}
	r := j.newRun(ctx, began)
	defer r.stop()
	r.single, r.tracker = true, newPDBTracker()
	r.tracker.frozen = true
	if j.pods.needBudgets() {
		briefly, cancel := poll.WithTimeout(ctx, loadWithin)
		defer cancel()
		budgets, _, err := budgetSource(j.m.client).List(briefly)
		if err != nil {
			r.warnOfBudgets(err)
		}
		r.tracker.replace(budgets)
	}
	for r.advance(); r.inFlight > 0; r.advance() {
		<-r.inbox.wakeup
		r.inbox.deliver()
	}
	if err := cmp.Or(r.fatal, r.trouble); err != nil {
		return belay.Progress{}, err
	}
	r.reportWait()
	pause := askLater
	if slices.ContainsFunc(j.blockers(), func(b Blocker) bool { return b.Reason == BlockedStopping || b.Reason == BlockedVolumes }) {
		pause = askAgain
	}
	if !r.alarm.IsZero() {
		pause = min(pause, max(time.Until(r.alarm), time.Second))
	}
	return belay.Progress{RetryAfter: pause}, nil
}
