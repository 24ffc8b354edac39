package drain

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/belay/belay/internal/kubenode"
)

// overdueAfter is how long a healthy kubelet may take, after the grace period, to report a pod gone.
const overdueAfter = 10 * time.Second

var errNoList = errors.New("list poddisruptionbudgets: no answer yet")

// snapshot is all that [decide] knows.
type snapshot struct {
	now time.Time
	// began is what ForceAfter counts from, and deregisteredAt is when LoadBalancerDelay ends.
	began, deregisteredAt time.Time
	// changesAt is when time alone next changes what is awaited.
	changesAt time.Time
	options   *settings
	pods      []*trackedPod
	pdbs      pdbSet
	// unreachable is true if the Node is deleted, or not Ready.
	unreachable bool
	// room is how many requests may start.
	room int
}

// decision is what to do now, and when to decide again.
type decision struct {
	removals []removal
	// blockers says what each of the snapshot's pods waits for. It has nil for those not awaited, or in flight.
	blockers []*Blocker
	// awaits is the budgets whose change calls for a new decision, and unlisted the namespaces whose budgets are needed.
	awaits   []types.NamespacedName
	unlisted []string
	// pdbErr says why budgets that were needed are not known.
	pdbErr error
	// wakeAt is when an option's wait next ends, and retryAt when a request is next worth repeating. Zero is never.
	wakeAt, retryAt time.Time
}

// requestKind is a way of asking a pod to go.
type requestKind int

const (
	requestNone    requestKind = iota
	requestEvict               // within its budget
	requestDelete              // in place of an eviction
	requestForce               // past whatever refused the eviction
	requestShorten             // again, with a grace period that fits the deadline
	requestKill                // again, with none
)

// removal is a request to send.
type removal struct {
	pod  *trackedPod
	kind requestKind
	pdb  *pdb // the budget whose turn it takes, if any
}

func (r removal) outcome() Outcome {
	switch {
	case r.kind == requestForce, r.kind == requestKill, r.pod.Outcome == OutcomeForced:
		return OutcomeForced
	case r.pod.Action == ActionDelete:
		return OutcomeDeleted
	}
	return OutcomeEvicted
}

// decide says which pods to ask to leave, and what holds up the others. It makes no
// request, reads no clock and changes nothing. Both forms of a drain rest on it.
// The decision's blockers are appended to buffer, which may be nil.
func decide(s snapshot, buffer []*Blocker) decision {
	d := decider{snapshot: s, decision: decision{blockers: append(buffer, make([]*Blocker, len(s.pods))...)}, wave: waveOwn}
	d.due(s.deregisteredAt)
	d.due(s.changesAt)
	for _, p := range s.pods {
		if p.awaited() && !p.pinned() && !kubenode.PodFinished(p.pod) && !d.overdue(p) {
			d.wave = min(d.wave, d.options.waveOf(p.pod))
		}
	}
	for i, p := range s.pods {
		switch {
		case !p.awaited(), p.inFlight, p.Action == ActionRefuse:
		case p.leaving():
			d.blockers[i] = d.awaitStop(p)
		case p.pinned():
			d.blockers[i] = returning
		default:
			d.blockers[i] = d.evictPod(p)
		}
	}
	return d.decision
}

// decider builds one decision. Its methods on a pod return what the pod waits for.
type decider struct {
	snapshot
	decision
	wave wave // the first that still has pods
	// spent holds the blocker of each budget that this decision has found spent.
	spent map[*pdb]*Blocker
}

// evictPod asks a pod to leave, if it can be asked now.
func (d *decider) evictPod(p *trackedPod) *Blocker {
	if !kubenode.PodFinished(p.pod) && !d.due(d.options.evictBy(p.pod)) {
		switch {
		case p.waitFor && !d.due(after(d.began, d.options.WaitForTimeout)):
			return doNotDisrupt
		case d.now.Before(d.deregisteredAt), d.options.waveOf(p.pod) > d.wave:
			return queued
		}
	}
	failed := p.lastRequest == requestEvict && p.lastBlocker != nil
	switch {
	case (!failed || !d.forceDue(p)) && d.backingOff(p):
		return cmp.Or(p.lastBlocker, notSeenToGo)
	case p.Action == ActionDelete:
		return d.ask(p, requestDelete, nil)
	case p.lastBlocker.is(BlockedRequest, BlockedAdmission, BlockedOverlap, BlockedNamespace) && d.forceDue(p):
		return d.ask(p, requestForce, nil)
	case kubenode.PodFinished(p.pod), p.pod.Status.Phase == corev1.PodPending: // no budget applies
		return d.ask(p, requestEvict, nil)
	case d.pdbs.listed[p.Namespace], d.pdbs.listed[metav1.NamespaceAll]:
		d.pdbErr = d.pdbs.err
	case d.reached(d.pdbs.dueBy, &d.retryAt):
		d.pdbErr = errNoList
	default:
		d.unlisted, d.awaits = include(d.unlisted, p.Namespace), include(d.awaits, types.NamespacedName{})
		return cmp.Or(p.lastBlocker, queued)
	}
	return d.evictWithinBudget(p)
}

// evictWithinBudget evicts p if its budget has a disruption for it, and forces it if that is stuck.
func (d *decider) evictWithinBudget(p *trackedPod) *Blocker {
	pdbs := d.pdbs.covering(p)
	var blocker *Blocker
	switch {
	case len(pdbs) == 0, len(pdbs) > 1 && d.pdbErr != nil: // only the API server can tell
		if p.lastBlocker.is(BlockedBudget) && d.forceDue(p) {
			return d.ask(p, requestForce, nil)
		}
		return d.ask(p, requestEvict, nil)
	case len(pdbs) > 1:
		blocker = overlap(pdbs)
	default:
		var open bool
		if open, blocker = d.turnAt(pdbs[0], p); open {
			return cmp.Or(blocker, d.ask(p, requestEvict, pdbs[0]))
		}
	}
	if blocker != nil && d.forceDue(p) {
		return d.ask(p, requestForce, nil)
	}
	for _, g := range pdbs {
		d.awaits = include(d.awaits, g.key)
	}
	return cmp.Or(blocker, p.lastBlocker, queued)
}

// turnAt says whether p may be evicted under g now. With a blocker as well, the eviction is a probe.
func (d *decider) turnAt(g *pdb, p *trackedPod) (open bool, blocker *Blocker) {
	state := *g
	if slices.ContainsFunc(d.removals, func(r removal) bool { return r.pdb == g }) {
		state = g.withEviction(d.now)
	}
	switch {
	case !state.spent():
	case g.budget == nil:
		blocker = p.lastBlocker
	default:
		if d.spent == nil {
			d.spent = map[*pdb]*Blocker{}
		}
		if d.spent[g] == nil {
			d.spent[g] = blockedBy(state.numbers())
		}
		blocker = d.spent[g]
	}
	retry := d.reached(state.retryAt(d.pdbErr != nil), &d.retryAt)
	return len(d.removals) < d.room && (retry || (blocker == nil && state.inFlight == 0)), blocker
}

// awaitStop waits for a pod that is on its way out, and cuts its time short if the options say so.
func (d *decider) awaitStop(p *trackedPod) *Blocker {
	pod := p.pod
	if pod.DeletionTimestamp == nil { // the watch has yet to show it
		return stopping
	}
	d.due(after(pod.DeletionTimestamp.Time, d.options.SkipTerminatingAfter))
	overdue := d.overdue(p)
	switch {
	case noGraceLeft(pod) || d.backingOff(p):
	case overdue && !slices.Contains(p.accepted, requestKill) && d.forceDue(p):
		d.ask(p, requestKill, nil)
	case d.options.overruns(pod) && !slices.Contains(p.accepted, requestShorten) && !overdue:
		d.ask(p, requestShorten, nil)
	}

	switch {
	case len(pod.Finalizers) > 0 && (noGraceLeft(pod) || (overdue && !d.unreachable)):
		return &Blocker{Reason: BlockedFinalizer, Finalizers: slices.Clone(pod.Finalizers), Message: "kept by finalizer " + strings.Join(pod.Finalizers, ", ")}
	case d.unreachable:
		return deadKubelet
	case overdue:
		ended := timestamp(pod.DeletionTimestamp.Time)
		return &Blocker{Reason: BlockedOverdue, Message: "its grace period ended at " + ended + ", but the kubelet has not reported it stopped"}
	}
	return stopping
}

// ask adds a request for p, if there is room for one.
func (d *decider) ask(p *trackedPod, kind requestKind, g *pdb) *Blocker {
	if len(d.removals) >= d.room {
		return cmp.Or(p.lastBlocker, queued)
	}
	d.removals = append(d.removals, removal{p, kind, g})
	if d.options.DryRun {
		return notAsked
	}
	return cmp.Or(p.lastBlocker, beingAsked)
}

// backingOff reports whether p must be left alone after a failed request.
func (d *decider) backingOff(p *trackedPod) bool {
	return !p.notBefore.IsZero() && !d.reached(p.notBefore, &d.retryAt)
}

func (d *decider) overdue(p *trackedPod) bool {
	return p.pod.DeletionTimestamp != nil && d.due(p.pod.DeletionTimestamp.Add(overdueAfter))
}

// forceDue reports whether p is to be forced now, if it is stuck.
func (d *decider) forceDue(p *trackedPod) bool {
	if force := d.options.Force; force == ForceNever || (force == ForceUnready && kubenode.PodReady(p.pod) && !d.unreachable) {
		return false
	}
	return d.due(earliest(d.began.Add(d.options.ForceAfter), d.options.evictBy(p.pod)))
}

// due reports whether t has come, and otherwise has the drain wake for it.
func (d *decider) due(t time.Time) bool { return d.reached(t, &d.wakeAt) }

// reached reports whether t has come, and otherwise brings alarm forward to it. Zero never comes.
func (d *decider) reached(t time.Time, alarm *time.Time) bool {
	if t.IsZero() || d.now.Before(t) {
		*alarm = earliest(*alarm, t)
		return false
	}
	return true
}

func include[T comparable](set []T, item T) []T {
	if slices.Contains(set, item) {
		return set
	}
	return append(set, item)
}
