package drain

import (
	"cmp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var decideNow = time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)

func fromNow(d time.Duration) time.Time { return decideNow.Add(d) }

// running returns a Ready pod of the app "web", which is to be evicted.
func running(edits ...func(*trackedPod)) *trackedPod {
	p := &trackedPod{Pod: Pod{Namespace: "shop", Action: ActionEvict, Outcome: OutcomeUntouched}, pod: &corev1.Pod{}}
	p.pod.Labels = map[string]string{"app": "web"}
	p.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func graceEnds(in time.Duration) func(*trackedPod) {
	return func(p *trackedPod) { p.pod.DeletionTimestamp = &metav1.Time{Time: fromNow(in)} }
}

// budgets returns a list of budgets over "web" that allow so many disruptions each.
func budgets(allowed ...int32) pdbSet {
	t := newPDBTracker()
	t.listed["shop"] = true
	for i, n := range allowed {
		g := t.get("shop", strconv.Itoa(i))
		g.update(&policyv1.PodDisruptionBudget{
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}},
			Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: n},
		})
		g.last = decideNow
	}
	return t.pdbSet
}

func TestDecide(t *testing.T) {
	type fate struct {
		request requestKind
		blocker BlockReason
	}
	type pods = []*trackedPod
	evicted, waits := fate{requestEvict, BlockedStopping}, fate{blocker: BlockedTurn}
	critical := func(p *trackedPod) { p.pod.Spec.PriorityClassName = "system-cluster-critical" }
	protected := func(p *trackedPod) { p.waitFor = true }
	failed := func(p *trackedPod) {
		p.lastRequest, p.lastBlocker, p.notBefore = requestEvict, &Blocker{Reason: BlockedRequest}, fromNow(time.Second)
	}
	force := DrainOptions{Force: ForceAll, ForceAfter: time.Minute}

	for name, c := range map[string]struct {
		options         DrainOptions
		snapshot        snapshot
		want            []fate
		wakeIn, retryIn time.Duration
		unlisted        []string
	}{
		"pods with no budget go at once":    {snapshot: snapshot{pods: pods{running(), running()}}, want: []fate{evicted, evicted}},
		"only as many as there is room for": {snapshot: snapshot{pods: pods{running(), running()}, room: 1}, want: []fate{evicted, waits}},
		"skipped, refused and asked pods are left": {
			snapshot: snapshot{pods: pods{
				running(func(p *trackedPod) { p.Action = ActionSkip }),
				running(func(p *trackedPod) { p.Action = ActionRefuse }),
				running(func(p *trackedPod) { p.inFlight = true }),
			}},
			want: []fate{{}, {}, {}},
		},
		"critical pods go after the others": {snapshot: snapshot{pods: pods{running(critical), running()}}, want: []fate{waits, evicted}},
		"an overdue pod holds up no other": {
			snapshot: snapshot{pods: pods{running(critical), running(graceEnds(-time.Minute))}},
			want:     []fate{evicted, {blocker: BlockedOverdue}},
		},
		"load balancers let go first": {snapshot: snapshot{pods: pods{running()}, deregisteredAt: fromNow(time.Minute)}, want: []fate{waits}, wakeIn: time.Minute},
		"a protected pod waits while the deadline allows": {
			options: DrainOptions{Deadline: fromNow(time.Minute)}, snapshot: snapshot{pods: pods{running(protected)}},
			want: []fate{{blocker: BlockedDoNotDisrupt}}, wakeIn: 25 * time.Second,
		},
		"and no longer": {options: DrainOptions{Deadline: fromNow(35 * time.Second)}, snapshot: snapshot{pods: pods{running(protected)}}, want: []fate{evicted}},
		"budgets are listed first": {
			snapshot: snapshot{pods: pods{running(), running()}, pdbs: newPDBTracker().pdbSet}, want: []fate{waits, waits}, unlisted: []string{"shop"},
		},
		"a budget takes one eviction at a time": {
			snapshot: snapshot{pods: pods{running(), running()}, pdbs: budgets(2)}, want: []fate{evicted, waits}, retryIn: stallAfter,
		},
		"its last disruption goes to one pod": {
			snapshot: snapshot{pods: pods{running(), running()}, pdbs: budgets(1)}, want: []fate{evicted, {blocker: BlockedBudget}},
		},
		"two budgets block": {snapshot: snapshot{pods: pods{running()}, pdbs: budgets(1, 1)}, want: []fate{{blocker: BlockedOverlap}}},
		"a spent budget holds until ForceAfter": {
			options: force, snapshot: snapshot{pods: pods{running()}, pdbs: budgets(0), began: decideNow},
			want: []fate{{blocker: BlockedBudget}}, wakeIn: time.Minute, retryIn: retryQuiet,
		},
		"and is then passed": {
			options: force, snapshot: snapshot{pods: pods{running()}, pdbs: budgets(0), began: fromNow(-time.Minute)},
			want: []fate{{requestForce, BlockedStopping}}, retryIn: retryQuiet,
		},
		"a failed request is not repeated at once": {snapshot: snapshot{pods: pods{running(failed)}}, want: []fate{{blocker: BlockedRequest}}, retryIn: time.Second},
		"but does not put off force": {
			options: force, snapshot: snapshot{pods: pods{running(failed)}, began: fromNow(-time.Minute)}, want: []fate{{requestForce, BlockedRequest}},
		},
		"a deletion is shortened to fit the deadline": {
			options: DrainOptions{Deadline: fromNow(time.Minute)}, snapshot: snapshot{pods: pods{running(graceEnds(time.Hour))}},
			want: []fate{{requestShorten, BlockedStopping}}, wakeIn: time.Hour + overdueAfter,
		},
		"a dead kubelet's pod is not killed unasked": {
			snapshot: snapshot{pods: pods{running(graceEnds(-time.Hour))}, unreachable: true}, want: []fate{{blocker: BlockedKubelet}},
		},
		"force kills it": {
			options: force, snapshot: snapshot{pods: pods{running(graceEnds(-time.Hour))}, unreachable: true, began: fromNow(-time.Hour)},
			want: []fate{{requestKill, BlockedKubelet}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := c.snapshot
			s.now, s.options, s.room = decideNow, &settings{DrainOptions: c.options}, cmp.Or(s.room, requestsPerNode)
			if s.pdbs.listed == nil {
				s.pdbs = budgets()
			}

			d := decide(s, nil)

			got := make([]fate, len(s.pods))
			for i, b := range d.blockers {
				if b != nil {
					got[i].blocker = b.Reason
				}
			}
			for _, r := range d.removals {
				got[slices.Index(s.pods, r.pod)].request = r.kind
			}
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.wakeIn, cmp.Or(d.wakeAt, decideNow).Sub(decideNow), "wake")
			assert.Equal(t, c.retryIn, cmp.Or(d.retryAt, decideNow).Sub(decideNow), "retry")
			assert.Equal(t, c.unlisted, d.unlisted)
			assert.Equal(t, d, decide(s, nil), "deciding changes nothing")
		})
	}
}
