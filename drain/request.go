package drain

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/poll"
)

// watchLead is how many removals a drain may be ahead of its watch.
const watchLead = 64

// requestKind is a way of asking a pod to go.
type requestKind int

const (
	requestEvict   requestKind = iota // within its budget
	requestDelete                     // in place of an eviction
	requestForce                      // past whatever refused the eviction
	requestShorten                    // again, with a grace period that fits the deadline
	requestKill                       // again, with none
)

// room reports whether another request may start. It lets a watch that has fallen
// behind catch up, since that of client-go's fake panics when its buffer is full.
func (r *run) room() bool {
	return r.inFlight < requestsPerNode && (r.single || r.unseen < watchLead || r.due(r.lastAccepted.Add(echoWithin)))
}

// send starts a request for p, if there is room for one, and returns what p now waits for.
// The pdb, if any, is the budget at which p has been given its turn.
func (r *run) send(p *trackedPod, kind requestKind, g *pdb) *Blocker {
	if r.o.DryRun {
		r.tracker.release(g, false, nil)
		if r.pods.stateless { // a step says why it is not done, but a plan lists only obstacles
			return &Blocker{Reason: BlockedTurn, Message: "it has not been asked to leave"}
		}
		return nil
	}
	if !r.room() {
		return &r.queued
	}
	pod, o := p.pod, r.o
	p.inFlight, r.pods.asked = true, true
	r.inFlight++
	if owner := daemonSet(pod); owner != "" {
		r.pods.daemons[owner] = true
	}
	outcome := OutcomeEvicted
	switch {
	case kind == requestForce, kind == requestKill, p.Outcome == OutcomeForced:
		outcome = OutcomeForced
	case p.Action == ActionDelete:
		outcome = OutcomeDeleted
	}
	r.group.Go(func() {
		// A budget's turn is not spent in this queue: the budget bounds its requests as it is.
		if g == nil {
			if r.m.requests.Acquire(r.ctx, 1) != nil {
				r.inbox.post(func() { r.landed(p) })
				return
			}
			defer r.m.requests.Release(1)
		}
		options := metav1.DeleteOptions{GracePeriodSeconds: o.grace(pod)}
		if kind == requestKill {
			options.GracePeriodSeconds = new(int64)
		}
		err := r.m.remove(r.ctx, pod, outcome == OutcomeEvicted, options)
		r.tracker.release(g, apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause), err)
		r.inbox.post(func() { r.answered(p, kind, outcome, err) })
	})
	if p.lastBlocker != nil {
		return p.lastBlocker
	}
	return &Blocker{Reason: BlockedStopping, Message: "it is being asked to stop"}
}

// remove evicts or deletes the very pod given, and no later one of the same name.
func (m *Manager) remove(ctx context.Context, pod *corev1.Pod, evict bool, options metav1.DeleteOptions) error {
	if pod.UID != "" {
		options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	}
	if !evict {
		return kubeerr.Wrap("delete pods", m.core().Pods(pod.Namespace).Delete(ctx, pod.Name, options))
	}
	const action = "create pods/eviction"
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &options}
	raw, ok := m.client.PolicyV1().RESTClient().(*rest.RESTClient)
	if !ok || raw == nil { // client-go's fake
		return kubeerr.Wrap(action, m.client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction))
	}
	// The typed call would sleep through up to ten Retry-After hints, of 10 s each.
	return kubeerr.Wrap(action, raw.Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("eviction").Body(eviction).MaxRetries(0).Timeout(requestTimeout).Do(ctx).Error())
}

func (r *run) landed(p *trackedPod) {
	p.inFlight = false
	r.inFlight--
}

// answered records how a request for p ended.
func (r *run) answered(p *trackedPod, kind requestKind, outcome Outcome, err error) {
	r.landed(p)
	if err == nil {
		p.accepted, p.Outcome, p.lastBlocker, p.notBefore = append(p.accepted, kind), outcome, nil, time.Time{}
		r.lastAccepted = time.Now()
		if !r.single {
			r.trouble = nil
		}
		r.emit(r.ctx, belay.Event{Step: StepEvict, Resource: p.resource(), Message: string(outcome), Detail: p.Pod})
		return
	}
	if !p.Gone && !p.leaving() { // it may have changed while the request was in flight
		p.set(r.o.classify(p.pod, p.replacement))
	}
	lastBlocker, foreseen := explain(p.Namespace, err)
	if !kubeerr.Rejected(err) && !foreseen && p.Outcome == OutcomeUntouched {
		p.Outcome, p.unanswered = OutcomeUnknown, outcome
		if p.Gone || p.leaving() {
			p.Outcome = outcome
		}
	}
	switch {
	case r.ctx.Err() != nil && errors.Is(err, r.ctx.Err()):
		return
	case foreseen:
	case belay.Retryable(err):
		r.retrying(p.resource(), err)
	case r.fatal == nil:
		r.fatal = fmt.Errorf("%s: %w", p.resource(), err)
	}
	if !p.Gone {
		p.lastBlocker = lastBlocker
		r.postpone(p, kind, err)
	}
}

// postpone sets when p may be asked again.
func (r *run) postpone(p *trackedPod, kind requestKind, err error) {
	if p.pauses == nil {
		p.pauses = poll.NewBackoff(p.resource().Name(), time.Second, 15*time.Second)
	}
	pause := p.pauses.Next()
	if hint, ok := apierrors.SuggestsClientDelay(err); ok {
		pause = max(pause, time.Duration(hint)*time.Second)
	}
	switch {
	case r.single, p.lastBlocker.is(BlockedNamespace):
		pause = longest
	case p.lastBlocker.is(BlockedBudget) && r.tracker.paces(p):
		pause = 0
	}
	p.notBefore = time.Now().Add(pause)
	if kind == requestEvict && p.lastBlocker != nil {
		p.notBefore = earliest(p.notBefore, r.forceAt(p))
	}
}

// budgetCause reads the API server's account of a refusal, for when budgets can't be read.
var budgetCause = regexp.MustCompile(`disruption budget (\S+)(?: needs (\d+) healthy pods and has (\d+))?`)

// explain says what a failed request means for its pod, and whether it is an
// answer that drains meet in the ordinary course of things.
func explain(namespace string, err error) (_ *Blocker, foreseen bool) {
	cause, budgeted := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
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
	case strings.Contains(err.Error(), "more than one PodDisruptionBudget"):
		return &Blocker{Reason: BlockedOverlap, Message: "more than one budget selects it"}, true
	}
	return &Blocker{Reason: BlockedRequest, Message: err.Error()}, false
}
