package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
)

// overdueAfter is how long a healthy kubelet may take, after the grace period, to report a pod gone.
const overdueAfter = 10 * time.Second

// advance sends every request that is due, works out what holds up each other pod, and sets the alarm.
func (r *run) advance() {
	r.alarm = time.Time{}
	r.dropStoppedPods()
	if r.fatal == nil {
		r.fatal = r.pods.refusal()
	}
	if r.fatal == nil && !r.single {
		r.abort(r.verifyCordon())
	}
	if r.fatal != nil || r.opening > 0 {
		return
	}
	if r.ctx.Err() != nil {
		r.fatal = errclass.Stopped(r.ctx, r.trouble)
		return
	}
	if err := r.tracker.failure(); err != nil && r.pods.needBudgets() {
		r.warnOfBudgets(err)
	}
	r.due(r.deregisteredAt())

	current := waveCriticalDaemon
	r.unseen = 0
	for _, p := range r.pods.all {
		if p.awaited() && p.leaving() && p.pod.DeletionTimestamp == nil {
			r.unseen++
		}
		if p.awaited() && !finished(p.pod) && !r.overdue(p) {
			current = min(current, waveOf(p.pod))
		}
	}
	for _, p := range r.pods.all {
		switch {
		case !p.awaited() || p.inFlight:
		case p.leaving():
			r.block(p, r.shortenGrace(p))
		default:
			r.block(p, r.evictPod(p, current))
		}
	}
}

// due reports whether t has come, and otherwise sets the alarm for it. Zero never comes.
func (r *run) due(t time.Time) bool {
	if t.IsZero() || time.Now().Before(t) {
		r.alarm = earliest(r.alarm, t)
		return false
	}
	return true
}

// block records what holds p up, and reports it if that is news.
func (r *run) block(p *trackedPod, b *Blocker) {
	if p.blocker = b; b == nil {
		return
	}
	if !b.routine() && p.reported != b.Reason {
		p.reported = b.Reason
		r.emit(r.ctx, belay.Event{Step: StepBlocked, Resource: p.resource(), Message: b.Message, Detail: p.blockage()})
	}
}

// evictPod asks a pod to leave, or says why it can't be asked now.
func (r *run) evictPod(p *trackedPod, current wave) *Blocker {
	if !finished(p.pod) && !r.due(r.o.evictBy(p.pod)) {
		switch {
		case r.o.WaitFor != nil && r.o.WaitFor(p.pod):
			return &Blocker{Reason: BlockedDoNotDisrupt, Message: "it asks not to be disrupted"}
		case time.Now().Before(r.deregisteredAt()), waveOf(p.pod) > current:
			return &r.queued
		}
	}
	switch {
	case r.backingOff(p) && p.lastBlocker == nil:
		return &Blocker{Reason: BlockedRequest, Message: "the request to remove it found it missing or changed, but it has not been seen to go"}
	case r.backingOff(p):
		return p.lastBlocker
	case p.Action == ActionDelete:
		return r.send(p, requestDelete, nil)
	case p.lastBlocker.is(BlockedRequest, BlockedOverlap, BlockedNamespace) && r.due(r.forceAt(p)):
		return r.send(p, requestForce, nil)
	}
	a := r.tracker.ask(p, r.inbox.wakeup, r.room())
	r.due(a.retryAt)
	// A refusal that the tracker could not foresee is as good as one that it did.
	stuck := a.pdb == nil && (a.blocker != nil || (a.open && p.lastBlocker.is(BlockedBudget)))
	switch {
	case stuck && r.due(r.forceAt(p)):
		return r.send(p, requestForce, nil)
	case a.open:
		return cmp.Or(a.blocker, r.send(p, requestEvict, a.pdb))
	}
	return cmp.Or(a.blocker, p.lastBlocker, &r.queued)
}

// backingOff reports whether p must be left alone after a failed request.
func (r *run) backingOff(p *trackedPod) bool { return !p.notBefore.IsZero() && !r.due(p.notBefore) }

// shortenGrace says what keeps a pod that is on its way out, and cuts its time short if the options say so.
func (r *run) shortenGrace(p *trackedPod) *Blocker {
	pod := p.pod
	if pod.DeletionTimestamp == nil { // the watch has yet to show it
		return &Blocker{Reason: BlockedStopping, Message: "it is stopping"}
	}
	if r.o.SkipTerminatingAfter > 0 {
		r.due(pod.DeletionTimestamp.Add(r.o.SkipTerminatingAfter))
	}
	overdue := r.overdue(p)
	switch {
	case noGraceLeft(pod) || r.backingOff(p):
	case overdue && !slices.Contains(p.accepted, requestKill) && r.due(r.forceAt(p)):
		r.send(p, requestKill, nil)
	case r.o.overruns(pod) && !slices.Contains(p.accepted, requestShorten) && !overdue:
		r.send(p, requestShorten, nil)
	}

	ends := pod.DeletionTimestamp.UTC().Format(time.RFC3339)
	switch {
	case len(pod.Finalizers) > 0 && (noGraceLeft(pod) || (overdue && !unreachable(r.node))):
		return &Blocker{Reason: BlockedFinalizer, Finalizers: slices.Clone(pod.Finalizers), Message: "kept by finalizer " + strings.Join(pod.Finalizers, ", ")}
	case unreachable(r.node):
		return &Blocker{Reason: BlockedKubelet, Message: "it is terminating, but the node is not Ready, so its kubelet may be dead"}
	case overdue:
		return &Blocker{Reason: BlockedOverdue, Message: fmt.Sprintf("its grace period ended at %s, but the kubelet has not reported it stopped", ends)}
	}
	return &Blocker{Reason: BlockedStopping, Message: "it is stopping, with grace until " + ends}
}

func (r *run) overdue(p *trackedPod) bool {
	return p.pod.DeletionTimestamp != nil && r.due(p.pod.DeletionTimestamp.Add(overdueAfter))
}

// forceAt returns when p is forced if it is stuck, or zero for never.
func (r *run) forceAt(p *trackedPod) time.Time {
	if r.o.Force == ForceNever || (r.o.Force == ForceUnready && ready(p.pod) && !unreachable(r.node)) {
		return time.Time{}
	}
	return earliest(r.began.Add(r.o.ForceAfter), r.o.evictBy(p.pod))
}
