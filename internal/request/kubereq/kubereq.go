// Package kubereq bounds the requests of a Kubernetes client.
package kubereq

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/internal/request"
)

// Client returns a client whose requests about one object end within [request.Timeout],
// and whose writes are sent once, so that [request.OutcomeOf] is true of their errors.
// Lists and watches get their limits from package kubewatch.
//
// Unlike a context's deadline, the limit does not count the wait at the client's rate
// limiter. A client that is not client-go's own, such as its fake, is used as it is.
func Client(client kubernetes.Interface) kubernetes.Interface {
	if _, done := client.(clientset); done || client == nil {
		return client
	}
	return clientset{client}
}

type clientset struct{ kubernetes.Interface }

func (c clientset) CoreV1() corev1.CoreV1Interface {
	if own, ok := c.Interface.CoreV1().(*corev1.CoreV1Client); ok {
		return corev1.New(bounded{own.RESTClient()})
	}
	return c.Interface.CoreV1()
}

func (c clientset) CoordinationV1() coordinationv1.CoordinationV1Interface {
	if own, ok := c.Interface.CoordinationV1().(*coordinationv1.CoordinationV1Client); ok {
		return coordinationv1.New(bounded{own.RESTClient()})
	}
	return c.Interface.CoordinationV1()
}

func (c clientset) StorageV1() storagev1.StorageV1Interface {
	if own, ok := c.Interface.StorageV1().(*storagev1.StorageV1Client); ok {
		return storagev1.New(bounded{own.RESTClient()})
	}
	return c.Interface.StorageV1()
}

type bounded struct{ rest.Interface }

func (b bounded) Get() *rest.Request    { return b.Interface.Get().Timeout(request.Timeout) }
func (b bounded) Post() *rest.Request   { return Once(b.Interface.Post()) }
func (b bounded) Put() *rest.Request    { return Once(b.Interface.Put()) }
func (b bounded) Delete() *rest.Request { return Once(b.Interface.Delete()) }

func (b bounded) Patch(kind types.PatchType) *rest.Request { return Once(b.Interface.Patch(kind)) }

// Once bounds a write, and has it sent one time. By itself client-go resends one after
// a server error, and the refusal of the second hides that the first was applied.
func Once(write *rest.Request) *rest.Request { return write.Timeout(request.Timeout).MaxRetries(0) }
