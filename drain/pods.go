package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
)

// podID tells pods apart. The fake clientset sets no UIDs, so the name is part of it.
type podID struct {
	namespace, name string
	uid             types.UID
}

func idOf(pod *corev1.Pod) podID { return podID{pod.Namespace, pod.Name, pod.UID} }

// trackedPod is a pod that was seen on the node.
type trackedPod struct {
	Pod
	pod *corev1.Pod // nil once gone
	// replacement is a DaemonSet's pod that stands in for one already evicted.
	replacement bool
	// waitFor is whether [DrainOptions.WaitFor] holds for it.
	waitFor bool

	inFlight bool // a request for it has no answer yet
	// accepted is the kinds of request that were accepted for it.
	accepted []requestKind
	// unanswered is what the last request did, if it got through unseen.
	unanswered Outcome
	// lastBlocker is why lastRequest failed, or why the first is put off. The next waits until notBefore.
	lastBlocker *Blocker
	lastRequest requestKind
	notBefore   time.Time
	pauses      *poll.Backoff
	// blocker is why it is still there, if that has been decided.
	blocker *Blocker
	// reported is the reason that the last event gave.
	reported BlockReason
}

// awaited reports whether the drain is not done while p is there.
func (p *trackedPod) awaited() bool { return !p.Gone && p.Action != ActionSkip }

// leaving reports whether p is on its way out.
func (p *trackedPod) leaving() bool { return len(p.accepted) > 0 || p.pod.DeletionTimestamp != nil }

// touched reports whether the call has removed p, or may have.
func (p *trackedPod) touched() bool { return p.Outcome != OutcomeUntouched }

// aheadOfWatch reports whether p's removal was accepted, and does not show yet.
func (p *trackedPod) aheadOfWatch() bool {
	return p.awaited() && p.leaving() && p.pod.DeletionTimestamp == nil
}

// ownBlocker returns p's blocker, which other pods may share, as the caller's own copy.
func (p *trackedPod) ownBlocker() Blocker {
	b := *p.blocker
	b.Resource, b.Budgets = p.resource(), slices.Clone(b.Budgets)
	if p.blocker == stopping && p.pod.DeletionTimestamp != nil {
		b.Message += ", with grace until " + timestamp(p.pod.DeletionTimestamp.Time)
	}
	return b
}

func (p *trackedPod) set(v verdict) { p.Action, p.Reason, p.Message = v.action, v.reason, v.message }

// backOff puts off the next request for p by a growing pause, and at least by hint.
func (p *trackedPod) backOff(hint time.Duration) {
	if p.pauses == nil {
		p.pauses = poll.NewBackoff(p.resource().Name(), time.Second, 15*time.Second)
	}
	p.notBefore = time.Now().Add(max(p.pauses.Next(), hint))
}

// podSet is every pod that a call has seen on its node.
type podSet struct {
	op      *observe.Op
	options *settings
	node    string

	// version is the resource version of the last list.
	version string
	all     []*trackedPod // in the order first seen
	present map[podID]*trackedPod
	// asked is true once the call has asked any pod to leave, and daemonSets holds the owners of those that have one.
	asked      bool
	daemonSets map[string]bool
	// evictingSince is when earlier calls may have begun to evict, or zero if none has.
	evictingSince time.Time
}

// listed takes in a whole list.
func (s *podSet) listed(ctx context.Context, pods []*corev1.Pod) {
	there := make(map[podID]bool, len(pods))
	for _, pod := range pods {
		there[idOf(pod)] = true
		s.changed(ctx, pod, false)
	}
	for _, p := range s.all {
		if !p.Gone && !there[idOf(p.pod)] {
			s.changed(ctx, p.pod, true)
		}
	}
}

// changed takes in one pod.
func (s *podSet) changed(ctx context.Context, pod *corev1.Pod, gone bool) {
	p := s.present[idOf(pod)]
	switch gone = gone || pod.Spec.NodeName != s.node; {
	case p == nil && gone:
	case p == nil:
		s.add(pod)
	case gone:
		delete(s.present, idOf(pod))
		p.Gone, p.pod = true, nil
		if s.reassess(p); p.Action != ActionSkip {
			s.emit(ctx, belay.Event{Step: StepGone, Resource: p.resource(), Message: "gone", Detail: p.Pod})
		}
	default:
		p.pod = pod
		s.reassess(p)
	}
}

func (s *podSet) add(pod *corev1.Pod) {
	p := &trackedPod{Pod: Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Outcome: OutcomeUntouched}, pod: pod}
	if owner := kubenode.DaemonSetOf(pod); owner != "" {
		p.replacement = s.daemonSets[owner] || (!s.evictingSince.IsZero() && pod.CreationTimestamp.After(s.evictingSince))
	}
	p.set(s.options.classify(pod, p.replacement))
	if s.asked {
		// It tolerates the cordon or names the node. Evicting each replacement at once would be a storm.
		p.notBefore, p.lastBlocker = time.Now().Add(askLater), returning
	}
	s.all, s.present[idOf(pod)] = append(s.all, p), p
}

// reassess brings p's plan and outcome in line with the pod as last seen.
func (s *podSet) reassess(p *trackedPod) {
	if p.Outcome == OutcomeUnknown && (p.Gone || p.leaving()) {
		p.Outcome = p.unanswered
	}
	switch {
	case p.Gone:
	case !p.leaving() && !p.inFlight:
		p.set(s.options.classify(p.pod, p.replacement))
	case p.Action == ActionRefuse:
		p.set(s.options.classifyByLoss(p.pod))
	}
}

// refresh does what depends on the clock: it asks WaitFor, and stops waiting for pods that are as gone as they need to be.
func (s *podSet) refresh() {
	limit := s.options.SkipTerminatingAfter
	for p := range s.awaited {
		switch {
		case p.pod.DeletionTimestamp == nil:
			p.waitFor = s.options.WaitFor != nil && !kubenode.PodFinished(p.pod) && s.options.WaitFor(p.pod)
		case p.Reason == ReasonFinished && len(p.pod.Finalizers) > 0:
			p.set(verdict{ActionSkip, ReasonFinished, "it has finished, and only its finalizers keep it"})
		case limit > 0 && time.Since(p.pod.DeletionTimestamp.Time) >= limit:
			p.set(verdict{ActionSkip, ReasonTerminating, fmt.Sprintf("its grace period ended over %s ago", limit)})
		}
	}
}

// asking notes that p is being asked to leave, so that what comes in its place is recognised.
func (s *podSet) asking(p *trackedPod) {
	s.asked, s.daemonSets[kubenode.DaemonSetOf(p.pod)] = true, true
}

// block records a decision's blockers, and reports those that are new.
func (s *podSet) block(ctx context.Context, blockers []*Blocker) {
	for i, b := range blockers {
		if p := s.all[i]; b != nil {
			if p.blocker = b; !b.routine() && p.reported != b.Reason {
				p.reported = b.Reason
				s.emit(ctx, belay.Event{Step: StepBlocked, Resource: p.resource(), Message: b.Message, Detail: p.ownBlocker()})
			}
		}
	}
}

// emit reports an event with the count of pods that have gone.
func (s *podSet) emit(ctx context.Context, e belay.Event) {
	e.Total = s.count(func(p *trackedPod) bool { return p.Action != ActionSkip })
	e.Done = e.Total - s.count((*trackedPod).awaited)
	s.op.Emit(ctx, e)
}

// awaited yields the pods that the drain waits for.
func (s *podSet) awaited(yield func(*trackedPod) bool) {
	for _, p := range s.all {
		if p.awaited() && !yield(p) {
			return
		}
	}
}

func (s *podSet) empty() bool { return !slices.ContainsFunc(s.all, (*trackedPod).awaited) }

func (s *podSet) count(match func(*trackedPod) bool) (n int) {
	for _, p := range s.all {
		if match(p) {
			n++
		}
	}
	return n
}

// stayingClaims returns the PersistentVolumeClaims of the pods that stay.
func (s *podSet) stayingClaims() (claims []types.NamespacedName) {
	for _, p := range s.all {
		if !p.Gone && !p.awaited() {
			claims = append(claims, claimsOf(p.pod)...)
		}
	}
	return claims
}

// blockers returns what holds up each pod, with routine waits last.
func (s *podSet) blockers() Blockers {
	var unusual, routine Blockers
	for p := range s.awaited {
		if p.blocker.routine() {
			routine = append(routine, p.ownBlocker())
		} else if p.blocker != nil {
			unusual = append(unusual, p.ownBlocker())
		}
	}
	return append(unusual, routine...)
}

// refusal names the pods that the options don't allow to be removed.
func (s *podSet) refusal() error {
	var refused Blockers
	for p := range s.awaited {
		if p.Action == ActionRefuse {
			refused = append(refused, Blocker{Resource: p.resource(), Message: p.Message})
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return errclass.Conflict("%w: %s", ErrRefused, refused)
}

func (s *podSet) report() (pods []Pod) {
	for _, p := range s.all {
		pods = append(pods, p.Pod)
	}
	slices.SortStableFunc(pods, func(a, b Pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}
