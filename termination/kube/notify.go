package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeevent"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/termination"
)

const notifyTimeout = 5 * time.Second

// Reason is what happened to a Node, and the reason of its Kubernetes Event. Later
// releases may add reasons.
type Reason string

// The reasons.
const (
	ReasonCordoned             Reason = "Cordoned"
	ReasonDrained              Reason = "Drained"
	ReasonDrainFailed          Reason = "DrainFailed" // one attempt did; another follows if there is time
	ReasonUncordoned           Reason = "Uncordoned"  // its maintenance is off, over or put back, or advice has expired
	ReasonReady                Reason = "Ready"       // its launch hook is to be completed
	ReasonMaintenanceScheduled Reason = "MaintenanceScheduled"
	ReasonMaintenanceCancelled Reason = "MaintenanceCancelled"
)

// StepNotify is the step that reports a [Notification], which is its Detail.
const StepNotify belay.Step = "notify"

// Notification says what a notice has led to.
type Notification struct {
	Reason Reason
	Node   string
	Notice termination.Notice
	// Err is why a drain failed.
	Err error
	// DryRun is true if it only would have.
	DryRun bool
}

// String returns one line for people.
func (n Notification) String() string {
	s := fmt.Sprintf("%s: node %s, %s", n.Reason, n.Node, n.Notice)
	if n.Err != nil {
		s += ": " + n.Err.Error()
	}
	if n.DryRun {
		s += " (dry run)"
	}
	return s
}

type notificationJSON struct {
	Reason Reason             `json:"reason"`
	Node   string             `json:"node"`
	Notice termination.Notice `json:"notice"`
	Err    errclass.JSON      `json:"error,omitzero"`
	DryRun bool               `json:"dryRun,omitempty"`
}

// MarshalJSON writes the notification, with Err as "error" in the form of a [belay.Event]'s.
func (n Notification) MarshalJSON() ([]byte, error) {
	return json.Marshal(notificationJSON{n.Reason, n.Node, n.Notice, errclass.JSON{Err: n.Err}, n.DryRun})
}

// UnmarshalJSON reads what MarshalJSON wrote. Err keeps its text, the root package's
// classes and [belay.Retryable], but not its type or its [belay.Leftovers].
func (n *Notification) UnmarshalJSON(data []byte) error {
	var j notificationJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return err
	}
	*n = Notification{j.Reason, j.Node, j.Notice, j.Err.Err, j.DryRun}
	return nil
}

// notify never fails a notice. It goes on after ctx has ended, as when a drain runs out of time.
func (r response) notify(ctx context.Context, reason Reason, cause error) {
	n := Notification{Reason: reason, Node: r.node.Name, Notice: r.notice, Err: cause, DryRun: r.options.DryRun}
	ctx = context.WithoutCancel(ctx)
	op := r.observer.Reporter("report on node", belay.Resource{Kind: belay.KindNode, ID: n.Node}, r.onEvent)
	op.Emit(ctx, belay.Event{Step: StepNotify, Message: n.String(), Detail: n})
	if !n.DryRun {
		event := kubeevent.Event{
			Node: kubenode.RefTo(r.node), Instance: r.notice.InstanceID, Key: fmt.Sprint(r.notice.Kind, r.notice.ID, r.notice.Deadline.Unix()),
			Reason: string(reason), Message: n.String(), Warning: cause != nil,
		}
		if err := event.Post(ctx, r.client); err != nil {
			op.Warn(ctx, "cannot record an Event", err)
		}
	}
	if r.options.Notify != nil {
		ctx, cancel := poll.WithTimeout(ctx, notifyTimeout)
		defer cancel()
		r.options.Notify(ctx, n)
	}
}

// report says why the notice leads to nothing.
func (r response) report(ctx context.Context, step belay.Step, message string, err error) {
	instance := belay.Resource{Kind: belay.KindInstance, Scope: r.notice.Group, ID: r.notice.InstanceID}
	op := r.observer.Reporter("find node of instance", instance, r.onEvent)
	op.Emit(ctx, belay.Event{Step: step, Message: message, Err: err, Detail: r.notice})
}

// skip reports why the notice leads to nothing more, and returns SkipWork.
func (r response) skip(ctx context.Context, why string) error {
	r.report(ctx, termination.StepSkip, why, nil)
	return termination.SkipWork
}
