package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/mark"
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
	ReasonUncordoned           Reason = "Uncordoned"  // its maintenance is off, over or put back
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
func (h *Handler) notify(ctx context.Context, node *corev1.Node, notice termination.Notice, reason Reason, cause error) {
	n := Notification{Reason: reason, Node: node.Name, Notice: notice, Err: cause, DryRun: h.options.DryRun}
	ctx = context.WithoutCancel(ctx)
	op := h.observer.Reporter("report on node", belay.Resource{Kind: belay.KindNode, ID: node.Name}, h.onEvent)
	op.Emit(ctx, belay.Event{Step: StepNotify, Message: n.String(), Detail: n})
	if err := h.recordEvent(ctx, node, n); err != nil {
		op.Warn(ctx, "cannot record an Event", err)
	}
	if h.options.Notify != nil {
		ctx, cancel := poll.WithTimeout(ctx, notifyTimeout)
		defer cancel()
		h.options.Notify(ctx, n)
	}
}

func (h *Handler) recordEvent(ctx context.Context, node *corev1.Node, n Notification) error {
	if n.DryRun {
		return nil
	}
	// The name is the same for each retry and each replica, which so make one Event.
	identity := fmt.Sprint(node.UID, n.Reason, n.Notice.Kind, n.Notice.ID, n.Notice.Deadline.Unix())
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: n.Notice.InstanceID + "." + mark.Digest(identity)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		Reason:         string(n.Reason), Message: fmt.Sprintf("%.1000s", n), Type: corev1.EventTypeNormal,
		Source: corev1.EventSource{Component: "belay"}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if n.Err != nil {
		event.Type = corev1.EventTypeWarning
	}
	ctx, cancel := poll.WithTimeout(ctx, notifyTimeout)
	defer cancel()
	_, err := h.client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, event, metav1.CreateOptions{})
	if err = kubeerr.Wrap("create events", err); errors.Is(err, belay.ErrExists) {
		return nil
	}
	return err
}
