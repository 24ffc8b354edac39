package drain

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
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

	inFlight bool // a request for it is in flight
	// accepted is the kinds of request that were accepted for it.
	accepted []requestKind
	// unanswered is what the last request did, if it got through unseen.
	unanswered Outcome
	// lastBlocker is why the last request failed, or why the first is put off.
	lastBlocker *Blocker
	notBefore   time.Time
	pauses      *poll.Backoff
	// blocker is why it is still there, if that has been worked out.
	blocker *Blocker
	// reported is the reason that the last event gave.
	reported BlockReason
}

// awaited reports whether the drain is not done while p is there.
func (p *trackedPod) awaited() bool { return !p.Gone && p.Action != ActionSkip }

// leaving reports whether p is on its way out.
func (p *trackedPod) leaving() bool { return len(p.accepted) > 0 || p.pod.DeletionTimestamp != nil }

// blockage returns p's blocker, which other pods may share, as the caller's own copy.
func (p *trackedPod) blockage() Blocker {
	b := *p.blocker
	b.Resource, b.Budgets = p.resource(), slices.Clone(b.Budgets)
	return b
}

func (p *trackedPod) set(v verdict) { p.Action, p.Reason, p.Message = v.action, v.reason, v.message }

// podSet is every pod that a job has seen on its node.
type podSet struct {
	// stateless is true in a step, which does not know what earlier steps evicted.
	stateless bool
	// version is the resource version of the last list.
	version string
	all     []*trackedPod // in the order first seen
	present map[podID]*trackedPod
	// asked is true once any pod was asked to leave, and daemons holds the DaemonSets of those that were.
	asked   bool
	daemons map[string]bool
}

// listed brings the podSet up to date with a whole list.
func (j *nodeDrain) listed(ctx context.Context, pods []*corev1.Pod) {
	there := make(map[podID]bool, len(pods))
	for _, pod := range pods {
		there[idOf(pod)] = true
		j.changed(ctx, pod, false)
	}
	for _, p := range j.pods.all {
		if !p.Gone && !there[idOf(p.pod)] {
			j.changed(ctx, p.pod, true)
		}
	}
}

// changed brings the podSet up to date with one pod.
func (j *nodeDrain) changed(ctx context.Context, pod *corev1.Pod, gone bool) {
	p := j.pods.present[idOf(pod)]
	gone = gone || pod.Spec.NodeName != j.name
	switch {
	case p == nil && gone:
		return
	case p == nil:
		p = j.admit(pod)
	case gone:
		delete(j.pods.present, idOf(pod))
		p.Gone, p.pod, p.blocker = true, nil, nil
	default:
		p.pod = pod
		if !p.leaving() && !p.inFlight {
			p.set(j.o.classify(pod, p.replacement))
		} else if p.Action == ActionRefuse {
			p.set(j.o.classifyByLoss(pod))
		}
	}
	if p.Outcome == OutcomeUnknown && (gone || pod.DeletionTimestamp != nil) {
		p.Outcome = p.unanswered
	}
	if gone && p.Action != ActionSkip {
		j.emit(ctx, belay.Event{Step: StepGone, Resource: p.resource(), Message: "gone", Detail: p.Pod})
	}
}

func (j *nodeDrain) admit(pod *corev1.Pod) *trackedPod {
	p := &trackedPod{Pod: Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Outcome: OutcomeUntouched}, pod: pod}
	if owner := daemonSet(pod); owner != "" {
		p.replacement = j.pods.daemons[owner] || (j.pods.stateless && !j.since.IsZero() && pod.CreationTimestamp.After(j.since))
	}
	p.set(j.o.classify(pod, p.replacement))
	if j.pods.asked {
		// It tolerates the cordon or names the node. Evicting each replacement at once would be a storm.
		p.notBefore = time.Now().Add(askLater)
		p.lastBlocker = &Blocker{Reason: BlockedReturning, Message: "it landed despite the cordon, and its controller may keep putting it back"}
	}
	if j.pods.present == nil {
		j.pods.present, j.pods.daemons = map[podID]*trackedPod{}, map[string]bool{}
	}
	j.pods.all, j.pods.present[idOf(pod)] = append(j.pods.all, p), p
	return p
}

// emit reports an event with the count of pods that have gone.
func (j *nodeDrain) emit(ctx context.Context, e belay.Event) {
	e.Done, e.Total = j.pods.progress()
	j.op.Emit(ctx, e)
}

func (r *podSet) progress() (gone, total int) {
	for _, p := range r.all {
		if p.Action != ActionSkip {
			total++
			if p.Gone {
				gone++
			}
		}
	}
	return gone, total
}

func (r *podSet) removed() (n int) {
	for _, p := range r.all {
		if p.Outcome != OutcomeUntouched {
			n++
		}
	}
	return n
}

// spared counts the pods that were to be removed, and that the job did not touch.
func (r *podSet) spared() (n int) {
	for _, p := range r.all {
		if p.Outcome == OutcomeUntouched && p.Action != ActionSkip {
			n++
		}
	}
	return n
}

func (r *podSet) needBudgets() bool {
	return slices.ContainsFunc(r.all, func(p *trackedPod) bool { return p.awaited() && p.Action == ActionEvict && !p.leaving() })
}

// refused is a pod as an error names it.
type refused Pod

func (p refused) String() string { return Pod(p).resource().String() + ": " + p.Message }

// refusal names the pods that the options don't allow to be removed.
func (r *podSet) refusal() error {
	var pods []refused
	for _, p := range r.all {
		if !p.Gone && p.Action == ActionRefuse {
			pods = append(pods, refused(p.Pod))
		}
	}
	if len(pods) == 0 {
		return nil
	}
	return errclass.Conflict("%w: %s", ErrRefused, summary(pods, "; "))
}

func (r *podSet) report() []Pod {
	var pods []Pod
	for _, p := range r.all {
		pods = append(pods, p.Pod)
	}
	slices.SortStableFunc(pods, func(a, b Pod) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return pods
}
