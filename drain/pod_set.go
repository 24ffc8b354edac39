package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/observe"
)

// returnsFor is how long pods that land despite the cordon are evicted, which is about twice.
const returnsFor = 8 * time.Second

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
	// lateSince is when the first late pods to be evicted were created.
	lateSince time.Time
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
	created := pod.CreationTimestamp.Time
	afterEarlierCalls := !s.evictingSince.IsZero() && created.After(s.evictingSince)
	if owner := kubenode.DaemonSetOf(pod); owner != "" {
		p.replacement = s.daemonSets[owner] || afterEarlierCalls
	}
	if p.late = s.asked || afterEarlierCalls; p.late {
		// It tolerates the cordon or names the node. Evicting each replacement at once would be a storm.
		p.notBefore, p.lastBlocker = time.Now().Add(askLater), returning
		if !s.asked {
			p.notBefore = created.Add(askLater)
		}
	}
	p.returned = !s.lateSince.IsZero() && created.Sub(s.lateSince) >= returnsFor && metav1.GetControllerOfNoCopy(pod) != nil
	s.classify(p)
	s.all, s.present[idOf(pod)] = append(s.all, p), p
}

func (s *podSet) classify(p *trackedPod) {
	p.set(s.options.classify(p.pod, p.replacement))
	p.DoNotDisrupt = !kubenode.PodFinished(p.pod) && DoNotDisrupt(p.pod)
	// Such a pod runs elsewhere once the node has gone. One that names the node can't.
	if p.awaited() && p.Action != ActionRefuse && p.pinned() && (toleratesCordon(p.pod) || s.options.Doomed) {
		p.set(verdict{ActionSkip, ReasonReturning, "its controller keeps putting it back despite the cordon"})
	}
}

// reassess brings p's plan and outcome in line with the pod as last seen.
func (s *podSet) reassess(p *trackedPod) {
	if p.Outcome == OutcomeUnknown && (p.Gone || p.leaving()) {
		p.Outcome = p.unanswered
	}
	switch {
	case p.Gone:
	case !p.leaving() && !p.inFlight:
		s.classify(p)
	case p.Action == ActionRefuse:
		p.set(s.options.classifyByLoss(p.pod))
	}
}

// refresh does what depends on the clock: it asks WaitFor, and stops waiting for pods that are as gone as they need to be.
func (s *podSet) refresh(kubelet kubeletState) {
	for _, p := range s.all {
		if p.Reason == ReasonDeadNode && !p.Gone && kubelet == kubeletAlive { // the node has come back
			p.set(s.options.classifyByLoss(p.pod))
		}
	}
	limit := s.options.SkipTerminatingAfter
	for p := range s.awaited {
		switch {
		case p.pod.DeletionTimestamp == nil:
			mayEnd := kubelet == kubeletAlive && !kubenode.PodFinished(p.pod) && !s.options.self.Is(p.pod) // ours waits for this drain
			p.waitFor = mayEnd && s.options.WaitFor != nil && s.options.WaitFor(p.pod)
		case p.Reason == ReasonFinished && len(p.pod.Finalizers) > 0:
			p.set(verdict{ActionSkip, ReasonFinished, "it has finished, and only its finalizers keep it"})
		case kubelet == kubeletSilent, kubelet == kubeletBroken && passed(p.pod.DeletionTimestamp.Add(overdueAfter)):
			p.set(verdict{ActionSkip, ReasonDeadNode, "it is terminating, and its dead node won't report it stopped"})
		case passed(after(p.pod.DeletionTimestamp.Time, limit)):
			p.set(verdict{ActionSkip, ReasonTerminating, fmt.Sprintf("its grace period ended over %s ago", limit)})
		}
	}
}

// asking notes that p is being asked to leave, so that what comes in its place is recognised.
func (s *podSet) asking(p *trackedPod) {
	s.asked, s.daemonSets[kubenode.DaemonSetOf(p.pod)] = true, true
	if !p.late || !s.lateSince.IsZero() {
		return
	}
	for other := range s.awaited {
		if other.pod.CreationTimestamp.After(s.lateSince) {
			s.lateSince = other.pod.CreationTimestamp.Time
		}
	}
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

// refusal names the pods that the options don't allow to be removed or, once
// no others are left, those that can't be kept off the node.
func (s *podSet) refusal() error {
	var refused Blockers
	onlyPinned := !slices.ContainsFunc(s.all, func(p *trackedPod) bool { return p.awaited() && !p.pinned() })
	for p := range s.awaited {
		if p.Action == ActionRefuse {
			refused = append(refused, Blocker{Resource: p.resource(), Message: p.Message})
		} else if onlyPinned {
			refused = append(refused, Blocker{Resource: p.resource(), Message: "it names the node, and has landed despite the cordon again and again"})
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
