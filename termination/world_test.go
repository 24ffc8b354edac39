package termination_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/termination"
)

const beat = "autoscaling:RecordLifecycleActionHeartbeat"

var errBroken = errors.New("the API server is down")

// world is a group of five with a hook of one minute, its queue, and a record of
// what the handlers on it did.
type world struct {
	*belaytest.Cloud
	t     *testing.T
	url   string
	ids   []string
	scope termination.Scope
	// arrive and source, if set, are for handlers that start later.
	arrive termination.Func
	source func(*belaytest.Process) termination.Source

	mu       sync.Mutex
	arrivals []termination.Notice
	attempts []termination.Notice
	warnings []belay.Event
}

func inWorld(t *testing.T, test func(*testing.T, *world)) { inWorldWith(t, belaytest.Queue{}, test) }

func inWorldWith(t *testing.T, queue belaytest.Queue, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{Cloud: belaytest.New(belaytest.Strict), t: t, scope: termination.Scope{Groups: []string{"web"}, Hooks: []string{"drain"}}}
		w.ids = w.AddGroup(belaytest.Group{Name: "web", Desired: 5, Hooks: []belaytest.Hook{{Name: "drain", Timeout: time.Minute}}})
		queue.Name = "events"
		w.url = w.AddQueue(queue)
		w.source = func(p *belaytest.Process) termination.Source {
			return termination.NewQueue(sqs.NewFromConfig(p.Config()), w.url)
		}
		test(t, w)
	})
}

type replica struct {
	*termination.Handler
	*belaytest.Process
	stop func()
}

func (w *world) replica(work termination.Func, opts ...func(*termination.Options)) *replica {
	p, arrive := w.NewProcess(), w.arrive
	record := func(list *[]termination.Notice, then termination.Func) termination.Func {
		return func(ctx context.Context, n termination.Notice) error {
			w.mu.Lock()
			*list = append(*list, n)
			w.mu.Unlock()
			if then == nil {
				return nil
			}
			return then(ctx, n)
		}
	}
	funcs := termination.Funcs{Arrive: record(&w.arrivals, arrive), Work: record(&w.attempts, work)}
	h, err := termination.New(w.source(p), w.scope, funcs, append(opts, func(o *termination.Options) {
		o.AutoScaling, o.EC2 = autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config())
		o.OnEvent = func(e belay.Event) {
			w.mu.Lock()
			defer w.mu.Unlock()
			if e.Step == belay.StepWarn {
				w.warnings = append(w.warnings, e)
			}
		}
	})...)
	require.NoError(w.t, err)
	return &replica{Handler: h, Process: p}
}

// start runs a handler until it is stopped or the test ends.
func (w *world) start(work termination.Func, opts ...func(*termination.Options)) *replica {
	r := w.replica(work, opts...)
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w.t, r.Run(ctx)) })
	r.stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(r.stop)
	return r
}

func snapshot[T any](w *world, list *[]T) []T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return append([]T(nil), *list...)
}

func (w *world) arrived() []termination.Notice { return snapshot(w, &w.arrivals) }
func (w *world) worked() []termination.Notice  { return snapshot(w, &w.attempts) }
func (w *world) warned() []belay.Event         { return snapshot(w, &w.warnings) }
func (w *world) queued() []belaytest.Message   { return w.Messages(w.url) }

func (w *world) action() belaytest.LifecycleAction { return w.LifecycleActions()[0] }

func takes(d time.Duration) termination.Func {
	return func(ctx context.Context, _ termination.Notice) error {
		poll.Sleep(ctx, d)
		return ctx.Err()
	}
}

func fails(context.Context, termination.Notice) error { return errBroken }

func failsFor(d time.Duration) termination.Func {
	until := time.Now().Add(d)
	return func(context.Context, termination.Notice) error {
		if time.Now().Before(until) {
			return errBroken
		}
		return nil
	}
}

func kinds(notices []termination.Notice) (all []termination.Kind) {
	for _, n := range notices {
		all = append(all, n.Kind)
	}
	return all
}

func instances(notices []termination.Notice) (all []string) {
	for _, n := range notices {
		all = append(all, n.InstanceID)
	}
	return all
}
