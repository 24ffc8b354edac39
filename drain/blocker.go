package drain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay/belay"
)

// BlockReason is the kind of a [Blocker]. Later releases may add kinds.
type BlockReason string

// What can hold up a drain.
const (
	BlockedBudget        BlockReason = "budget"         // the pod's budget allows no disruption now
	BlockedOverlap       BlockReason = "overlap"        // several budgets select the pod, so Kubernetes won't evict it
	BlockedFinalizer     BlockReason = "finalizer"      // the pod's finalizers keep it
	BlockedKubelet       BlockReason = "kubelet"        // the pod is terminating on a node that is not Ready
	BlockedOverdue       BlockReason = "overdue"        // the pod has outlived its grace period on a Ready node
	BlockedDoNotDisrupt  BlockReason = "do-not-disrupt" // [DrainOptions.WaitFor] holds for the pod
	BlockedNamespace     BlockReason = "namespace"      // the pod's namespace is being deleted, and will take it along
	BlockedRequest       BlockReason = "request"        // the request to remove the pod failed, and will be repeated
	BlockedAdmission     BlockReason = "admission"      // an admission webhook or policy refused the request, which will be repeated
	BlockedReturning     BlockReason = "returning"      // the pod landed despite the cordon, so its eviction is paced
	BlockedVolumes       BlockReason = "volumes"        // the node still has volumes attached
	BlockedLoadBalancers BlockReason = "load-balancers" // [DrainOptions.LoadBalancerDelay] has not passed
	BlockedStopping      BlockReason = "stopping"       // the pod is within its grace period
	BlockedTurn          BlockReason = "turn"           // the pod has yet to be asked: other pods, or load balancers, may go first
)

// Blocker is one thing that a drain waits for.
type Blocker struct {
	// Resource is the pod or, for volumes and load balancers, the node.
	Resource belay.Resource `json:"resource"`
	Reason   BlockReason    `json:"reason"`
	// Message says it all for people, and may change.
	Message string `json:"message"`
	// Budgets is set for [BlockedBudget] and [BlockedOverlap], as far as they are known.
	Budgets []Budget `json:"budgets,omitempty"`
	// Finalizers is set for [BlockedFinalizer].
	Finalizers []string `json:"finalizers,omitempty"`
	// Volumes is set for [BlockedVolumes].
	Volumes []string `json:"volumes,omitempty"`
}

// String returns the resource and the message.
func (b Blocker) String() string { return b.Resource.String() + ": " + b.Message }

// routine reports whether b is part of any healthy drain.
func (b *Blocker) routine() bool { return b.is(BlockedStopping, BlockedTurn) }

// is reports whether b, which may be nil, has one of the reasons.
func (b *Blocker) is(reasons ...BlockReason) bool {
	return b != nil && slices.Contains(reasons, b.Reason)
}

// The blockers that say the same of every pod. They are never changed: callers get copies.
var (
	queued       = &Blocker{Reason: BlockedTurn, Message: "its turn has not come"}
	notAsked     = &Blocker{Reason: BlockedTurn, Message: "it has not been asked to leave"}
	beingAsked   = &Blocker{Reason: BlockedStopping, Message: "it is being asked to stop"}
	stopping     = &Blocker{Reason: BlockedStopping, Message: "it is stopping"}
	doNotDisrupt = &Blocker{Reason: BlockedDoNotDisrupt, Message: "it asks not to be disrupted"}
	deadKubelet  = &Blocker{Reason: BlockedKubelet, Message: "it is terminating, but the node is not Ready, so its kubelet may be dead"}
	returning    = &Blocker{Reason: BlockedReturning, Message: "it landed despite the cordon, and its controller may keep putting it back"}
	notSeenToGo  = &Blocker{Reason: BlockedRequest, Message: "the request to remove it found it missing or changed, but it has not been seen to go"}
)

func blockedBy(budget Budget) *Blocker {
	return &Blocker{Reason: BlockedBudget, Budgets: []Budget{budget}, Message: "blocked by " + budget.String()}
}

func overlap(pdbs []*pdb) *Blocker {
	var budgets []Budget
	for _, g := range pdbs {
		budgets = append(budgets, g.numbers())
	}
	return &Blocker{Reason: BlockedOverlap, Budgets: budgets, Message: "more than one budget selects it: " + summary(budgets, ", ")}
}

// Blockers is everything that a drain waits for, with routine waits last.
type Blockers []Blocker

// String names the first few, and counts the rest.
func (bs Blockers) String() string { return summary(bs, "; ") }

// Budget is a PodDisruptionBudget and its numbers.
type Budget struct {
	Namespace          string `json:"namespace"`
	Name               string `json:"name"`
	DisruptionsAllowed int32  `json:"disruptionsAllowed"`
	CurrentHealthy     int32  `json:"currentHealthy"`
	DesiredHealthy     int32  `json:"desiredHealthy"`
	// Problem says why the budget's controller can't work out the numbers, and so allows no disruption.
	Problem string `json:"problem,omitempty"`
}

// String returns text such as "budget shop/web (3 healthy, 3 needed, 0 disruptions allowed)".
func (b Budget) String() string {
	if b.Problem != "" {
		return fmt.Sprintf("budget %s/%s (%s)", b.Namespace, b.Name, b.Problem)
	}
	return fmt.Sprintf("budget %s/%s (%d healthy, %d needed, %d disruptions allowed)",
		b.Namespace, b.Name, b.CurrentHealthy, b.DesiredHealthy, b.DisruptionsAllowed)
}

// summary joins the first few items, so that a message stays readable.
func summary[T fmt.Stringer](items []T, separator string) string {
	const most = 10
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, item.String())
	}
	if len(items) > most {
		words = append(words, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(words, separator)
}
