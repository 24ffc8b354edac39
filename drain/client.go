package drain

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// requestTimeout bounds one request. Unlike a context's deadline, it does not
// count the wait at the client's rate limiter.
const requestTimeout = 30 * time.Second

// core returns the client for requests about one object. One that is not
// client-go's own, such as its fake, is used as it is.
func (m *Manager) core() typedcorev1.CoreV1Interface {
	core := m.client.CoreV1()
	if own, ok := core.(*typedcorev1.CoreV1Client); ok {
		return typedcorev1.New(bounded{own.RESTClient()})
	}
	return core
}

// bounded gives each request a timeout, and sends a write only once. By itself client-go
// resends one after a server error, and the refusal of the second hides that the first was applied.
type bounded struct{ rest.Interface }

func (b bounded) Get() *rest.Request { return b.Interface.Get().Timeout(requestTimeout) }

func (b bounded) Patch(kind types.PatchType) *rest.Request {
	return b.Interface.Patch(kind).Timeout(requestTimeout).MaxRetries(0)
}

func (b bounded) Delete() *rest.Request {
	return b.Interface.Delete().Timeout(requestTimeout).MaxRetries(0)
}
