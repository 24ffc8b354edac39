package kube

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/request/kubereq"
	"github.com/belay/belay/termination"
)

// Handler cordons and drains the Nodes of instances that AWS takes away. Several
// can share one queue, with no leader.
type Handler struct {
	client   kubernetes.Interface
	options  Options
	observer observe.Observer
	onEvent  func(belay.Event) // calls OnEvent, one at a time
	notices  *termination.Handler
	drainer  *drain.Manager
	nodes    *nodes
	groups   *groups

	advising chan struct{} // held while advice is counted and followed
	draining atomic.Int32  // the drains under way, other than that of our own Node
}

// New returns a handler, or an error that matches [belay.ErrInvalid]. It makes no
// call and starts no goroutine.
//
// Raise the client's rate limit: at client-go's default of 5 requests a second, a
// Spot warning's two minutes are enough for about 15 nodes.
func New(client kubernetes.Interface, source termination.Source, scope termination.Scope, opts ...func(*Options)) (*Handler, error) {
	o := check.Options(opts)
	if client == nil {
		return nil, errclass.Invalid("client", "must not be nil")
	}
	if err := o.clean(); err != nil {
		return nil, err
	}
	client, observer := kubereq.Client(client), observe.New(o.Logger, o.MeterProvider, o.TracerProvider)
	h := &Handler{
		client: client, options: o, nodes: newNodes(client, o.NodeName), groups: newGroups(o.EC2), advising: make(chan struct{}, 1),
		observer: observer, onEvent: observer.Reporter("", belay.Resource{}, o.OnEvent).Forward,
		drainer: drain.New(client, func(d *drain.Options) {
			d.Logger, d.MeterProvider, d.TracerProvider = o.Logger, o.MeterProvider, o.TracerProvider
		}),
	}
	var err error
	h.notices, err = termination.New(source, scope, termination.Funcs{Arrive: h.arrive, Work: h.work}, func(t *termination.Options) {
		*t = o.Options
		t.OnEvent = h.onEvent
		// Maintenance that comes due, or advice that expires, is a notice like any other:
		// checked against the scope, merged with the instance's others, and bounded with them.
		t.MoreSources = append(slices.Clone(o.MoreSources), termination.NewPoller(h.dueOnNodes))
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Run is [termination.Handler.Run], with a watch on Nodes beside it. It also fails
// at the start if it may not list or watch them. While the API server is down it
// goes on holding hooks.
func (h *Handler) Run(ctx context.Context) error {
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return h.notices.Run(ctx) })
	parts.Go(func() (err error) {
		ctx, op := h.observer.Begin(ctx, "follow nodes", belay.Resource{}, h.onEvent)
		defer op.End(ctx, &err)
		return h.nodes.follow(ctx, op)
	})
	return parts.Wait()
}

// Health is [termination.Handler.Health], and also needs the watch on Nodes to be open.
func (h *Handler) Health() error {
	return cmp.Or(h.notices.Health(), errclass.WithJSON("", h.nodes.health()))
}
