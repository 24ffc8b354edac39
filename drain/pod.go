package drain

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/internal/kubenode"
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
	// late is a pod that landed after evictions began, and returned one that landed after such a pod was evicted.
	late, returned bool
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

// pinned reports whether p keeps coming back and yet is awaited, so that evicting it again is no use.
func (p *trackedPod) pinned() bool { return p.returned && !p.leaving() && !kubenode.PodFinished(p.pod) }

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
