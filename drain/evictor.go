package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
)

// evictor acts on what [decide] says, and records the answers. Its state belongs to
// the calling goroutine: requests and watches run in others, and post to inbox.
type evictor struct {
	manager *Manager
	options *settings
	pods    *podSet
	pdbs    *pdbTracker

	ctx    context.Context
	cancel context.CancelFunc
	// queue ends the wait for one of the manager's request slots.
	queue context.Context
	group sync.WaitGroup
	inbox inbox

	buffer       []*Blocker // saves an allocation a pass
	inFlight     int
	credentials  poll.Credentials
	lastAccepted time.Time
	// fatal ends the evictions. Of the errors worth retrying, firstRetryable is the
	// first, and retrying the latest, until the API server answers again.
	fatal, firstRetryable, retrying error
	warned                          bool
}

func (d *nodeDrain) newEvictor(ctx context.Context, pdbs *pdbTracker) *evictor {
	e := &evictor{manager: d.manager, options: d.options, pods: &d.pods, pdbs: pdbs, inbox: inbox{wakeup: make(chan struct{}, 1)}}
	e.ctx, e.cancel = context.WithCancel(ctx)
	e.queue = e.ctx
	return e
}

// stop ends the evictor's goroutines, and records what its last requests did.
func (e *evictor) stop() {
	e.cancel()
	e.group.Wait()
	e.inbox.deliver()
}

// abort ends the evictions, unless err is nil, without waiting for the requests that are queued.
func (e *evictor) abort(err error) {
	if err != nil && e.fatal == nil {
		e.fatal = err
		e.cancel()
	}
}

// willRetry records an error that will be retried or, with nil, that the API server answers again.
func (e *evictor) willRetry(resource belay.Resource, err error) {
	if e.retrying, e.firstRetryable = err, cmp.Or(e.firstRetryable, err); err != nil {
		e.pods.emit(e.ctx, belay.Event{Step: belay.StepRetry, Resource: resource, Message: "will try again", Err: err})
	}
}

// advance is one pass: it decides, sends the requests that are due, and records what blocks each pod.
func (e *evictor) advance(s snapshot) decision {
	if e.ctx.Err() != nil {
		e.abort(errclass.Stopped(e.ctx, e.retrying))
	}
	if e.fatal != nil {
		return decision{}
	}
	if s.room -= e.inFlight; e.queue.Err() != nil {
		s.room = 0
	}
	next := e.pdbs.decide(s, e.buffer[:0], e.inbox.wakeup)
	e.buffer = next.blockers
	if next.pdbErr != nil && !e.warned {
		e.warned = true
		e.pods.op.Warn(e.ctx, "can't follow disruption budgets, so blocked evictions are retried on a timer", next.pdbErr)
	}
	for _, r := range next.removals {
		e.send(r)
	}
	e.pods.block(e.ctx, next.blockers)
	return next
}

// send starts a request.
func (e *evictor) send(r removal) {
	e.inFlight++
	r.pod.inFlight = true
	if e.options.DryRun { // the pod stays in flight, so that it is planned once
		e.pdbs.release(r.pdb, nil)
		e.inbox.post(func() { e.inFlight-- })
		return
	}
	e.pods.asking(r.pod)
	pod, outcome := r.pod.pod, r.outcome()
	e.group.Go(func() {
		// A budget's turn is not spent in this queue: the budget bounds its requests as it is.
		if r.pdb == nil {
			if e.manager.requests.Acquire(e.queue, 1) != nil {
				e.inbox.post(func() { e.inFlight, r.pod.inFlight = e.inFlight-1, false })
				return
			}
			defer e.manager.requests.Release(1)
		}
		remove, grace := kubenode.DeletePod, e.options.grace(pod)
		if outcome == OutcomeEvicted {
			remove = kubenode.EvictPod
		}
		if r.kind == requestKill {
			grace = new(int64)
		}
		err := remove(e.ctx, e.manager.client, pod, grace)
		e.pdbs.release(r.pdb, err)
		e.inbox.post(func() { e.record(r, outcome, err) })
	})
}

// record takes in how a request ended.
func (e *evictor) record(r removal, outcome Outcome, err error) {
	p := r.pod
	e.inFlight, p.inFlight = e.inFlight-1, false
	if err = e.credentials.Check(err); err == nil {
		p.accepted, p.Outcome, p.lastBlocker, p.notBefore = append(p.accepted, r.kind), outcome, nil, time.Time{}
		e.lastAccepted, e.retrying = time.Now(), nil
		e.pods.emit(e.ctx, belay.Event{Step: StepEvict, Resource: p.resource(), Message: string(outcome), Detail: p.Pod})
		return
	}
	blocker, expected := explain(p.Namespace, err)
	if request.OutcomeOf(err) == request.MaybeApplied && !expected && !p.touched() {
		p.Outcome, p.unanswered = OutcomeUnknown, outcome
	}
	e.pods.reassess(p) // it may have changed while the request was in flight
	switch {
	case e.ctx.Err() != nil && errors.Is(err, e.ctx.Err()):
		return
	case expected:
	case belay.Retryable(err):
		e.willRetry(p.resource(), err)
	case e.fatal == nil:
		e.fatal = fmt.Errorf("%s: %w", p.resource(), err)
	}
	if p.Gone {
		return
	}
	p.lastBlocker, p.lastRequest, p.notBefore = blocker, r.kind, time.Time{}
	switch {
	case blocker.is(BlockedNamespace):
		p.notBefore = time.Now().Add(longest)
	case !blocker.is(BlockedBudget) || !e.pdbs.pace(p):
		hint, _ := apierrors.SuggestsClientDelay(err)
		p.backOff(time.Duration(hint) * time.Second)
	}
}

// budgetCause reads the API server's account of a refusal, for when budgets can't be read.
var budgetCause = regexp.MustCompile(`disruption budget (\S+)(?: needs (\d+) healthy pods and has (\d+))?`)

// explain says what a failed request means for its pod, and whether it is an
// answer that drains meet in the ordinary course of things.
func explain(namespace string, err error) (_ *Blocker, expected bool) {
	cause, budgeted := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case kubeerr.Admission(err):
		return &Blocker{Reason: BlockedAdmission, Message: statusMessage(err)}, true
	case errors.Is(err, belay.ErrNotFound), errors.Is(err, belay.ErrConflict):
		return nil, true // it has gone, or its name is another pod's: the next read will show that
	case budgeted && apierrors.IsTooManyRequests(err):
		b := &Blocker{Reason: BlockedBudget, Message: "blocked by a budget: " + cause.Message}
		if found := budgetCause.FindStringSubmatch(cause.Message); found != nil {
			desired, _ := strconv.ParseInt(found[2], 10, 32) // zero if the server gave no numbers
			current, _ := strconv.ParseInt(found[3], 10, 32)
			b.Budgets = []Budget{{Namespace: namespace, Name: found[1], DesiredHealthy: int32(desired), CurrentHealthy: int32(current)}}
		}
		return b, true
	case apierrors.IsForbidden(err) && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return &Blocker{Reason: BlockedNamespace, Message: "its namespace is being deleted, and will take it along"}, true
	case apierrors.IsForbidden(err) && (budgeted || strings.Contains(err.Error(), "pdb disruptions allowed is negative")):
		return &Blocker{Reason: BlockedBudget, Message: "blocked by a budget: " + statusMessage(err)}, true
	case strings.Contains(err.Error(), "more than one PodDisruptionBudget"):
		return &Blocker{Reason: BlockedOverlap, Message: "more than one budget selects it"}, true
	}
	return &Blocker{Reason: BlockedRequest, Message: err.Error()}, false
}

// statusMessage returns the API server's own words, on one line.
func statusMessage(err error) string {
	var status *apierrors.StatusError
	if errors.As(err, &status) {
		err = status
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}
