// Package kubeevent posts Kubernetes Events on a Node. Give it a client from package kubereq.
package kubeevent

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/poll"
)

// timeout is short, since the work that an Event tells of waits for it.
const timeout = 5 * time.Second

// Event is something that happened to a Node.
type Event struct {
	Node     kubenode.Ref
	Instance string // the id of the Node's, with which the Event's name starts
	// Key tells apart Events of one Reason on one Node. Retries and replicas that give
	// the same key make one Event between them.
	Key             string
	Reason, Message string
	Warning         bool
}

// Post makes one request, and makes it even if ctx has ended, as when a drain has run out of time.
func (e Event) Post(ctx context.Context, client kubernetes.Interface) error {
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: e.Instance + "." + mark.Digest(string(e.Node.UID)+e.Reason+e.Key)},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node.Name, UID: e.Node.UID},
		Reason:         e.Reason, Message: fmt.Sprintf("%.1000s", e.Message), Type: corev1.EventTypeNormal,
		Source: corev1.EventSource{Component: "belay"}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	ctx, cancel := poll.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	_, err := client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, event, metav1.CreateOptions{})
	if err = kubeerr.Wrap("create events", err); errors.Is(err, belay.ErrExists) {
		return nil
	}
	return err
}
