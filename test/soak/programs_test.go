package soak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/inventory"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

// The programs that use belay. They keep its defaults, but for a slower poll.
const (
	pollInterval = 10 * time.Second
	restartTime  = 20 * time.Second
)

// supervise keeps a program running until ctx ends, as a Deployment does.
func (w *world) supervise(ctx context.Context, name string, program func(context.Context, *belaytest.Process, string) error) {
	for live := true; live; live = sleep(ctx, restartTime) {
		_, _ = w.process(ctx, name, func(ctx context.Context, p *belaytest.Process) error { return program(ctx, p, name) })
	}
}

func (w *world) handler(ctx context.Context, p *belaytest.Process, name string) error {
	scope := termination.Scope{Tags: groups()[0].Tags, Hooks: []string{hook}}
	handler, err := kube.New(w.cluster.ClientFor(p), termination.NewQueue(sqs.NewFromConfig(p.Config()), w.queue), scope, func(o *kube.Options) {
		o.AutoScaling, o.EC2, o.Logger = autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.logFor(p, name)
	})
	if err != nil {
		panic(err)
	}
	return handler.Run(ctx)
}

func (w *world) janitor(ctx context.Context, p *belaytest.Process, name string) error {
	m, err := inventory.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), inventory.Scope{Cluster: "prod"}, func(o *inventory.Options) {
		o.Kubernetes, o.PollInterval, o.Logger = w.cluster.ClientFor(p), pollInterval, w.logFor(p, name)
		o.Run.Repair.Kinds = []inventory.Kind{
			inventory.KindAbandonedCycle, inventory.KindAbandonedCordon, inventory.KindInstanceWithoutNode, inventory.KindNodeWithoutInstance,
		}
		o.Run.Repair.Apply = true
		var mu sync.Mutex // the watch reports to OnEvent too, from its own goroutine
		told := w.reader(p, largestBatch)
		o.Run.Repair.OnEvent = func(e belay.Event) {
			mu.Lock()
			defer mu.Unlock()
			told.event(e)
		}
		o.Run.OnReport = func(_ *inventory.Report, err error) {
			mu.Lock()
			defer mu.Unlock()
			told.result(err)
			told = w.reader(p, largestBatch)
		}
	})
	if err != nil {
		panic(err)
	}
	return m.Run(ctx)
}

func (w *world) cycles(p *belaytest.Process, name string) *cycle.Manager {
	return cycle.New(autoscaling.NewFromConfig(p.Config()), ec2.NewFromConfig(p.Config()), w.cluster.ClientFor(p), func(o *cycle.Options) {
		o.PollInterval, o.Logger = pollInterval, w.logFor(p, name)
	})
}

// reader passes on to the oracle what one operation names, while its process lives to say it.
type reader struct {
	process *belaytest.Process
	name    func(left belay.Resource, reason string)
}

func (w *world) reader(p *belaytest.Process, batch int) reader {
	return reader{p, w.oracle.listener(batch)}
}

func (r reader) event(e belay.Event) {
	if dead(r.process) {
		return
	}
	switch detail := e.Detail.(type) {
	case belay.Leftover:
		r.name(detail.Resource, fmt.Sprint(detail.Reason))
	case cycle.Warning: // it is in the report too
		r.name(detail.Resource, detail.Message)
	}
}

func (r reader) result(err error) {
	for _, left := range belay.Leftovers(err) {
		r.event(belay.Event{Detail: left})
	}
}

// form is how a roll is driven.
type form string

const (
	plain form = "plain" // one call; after a crash the janitor undoes it
	keyed form = "keyed" // one call, repeated after a crash as a task is
	steps form = "steps" // a reconciler, which aborts after a lasting error
)

const largestBatch = 2

// roll is a request to replace every node of a group.
type roll struct {
	group  string
	form   form
	detach bool
	batch  int
}

// roll carries a roll out, and reports whether it succeeded.
func (w *world) roll(ctx context.Context, r roll) bool {
	name := fmt.Sprintf("roll%+v", r)
	key, aborting := time.Now().String(), false
	for {
		killed, err := w.process(ctx, name, func(ctx context.Context, p *belaytest.Process) (err error) {
			told, m := w.reader(p, r.batch), w.cycles(p, name)
			options := func(o *cycle.CycleOptions) {
				if o.Detach, o.BatchSize, o.RaiseMax, o.OnEvent = r.detach, r.batch, true, told.event; r.form != plain {
					o.Key = key
				}
			}
			if r.form == steps {
				return reconcile(ctx, m, r.group, options, told, &aborting)
			}
			_, err = m.Cycle(ctx, r.group, cycle.Selector{All: true}, options)
			told.result(err)
			return err
		})
		if !killed || r.form == plain {
			return !killed && err == nil
		}
		time.Sleep(restartTime)
	}
}

// reconcile drives a cycle in steps. Aborting is its status, which outlives the process.
func reconcile(ctx context.Context, m *cycle.Manager, group string, options func(*cycle.CycleOptions), told reader, aborting *bool) error {
	started := false
	for {
		var report cycle.Report
		var err error
		switch {
		case *aborting:
			report, err = m.AbortCycle(ctx, group, options)
		case started:
			report, err = m.CheckCycle(ctx, group, options)
		default:
			report, err = m.StartCycle(ctx, group, cycle.Selector{All: true}, options)
			started = err == nil
		}
		lasting := err != nil && !belay.Retryable(err)
		if lasting {
			told.result(err)
		}
		switch {
		case dead(told.process):
			return err
		case *aborting && (lasting || (err == nil && report.Done)):
			return errors.Join(errors.New("aborted"), err)
		case err == nil && report.Done:
			return nil
		case lasting:
			*aborting = true
		}
		if !sleep(ctx, max(report.RetryAfter, pollInterval)) {
			return ctx.Err()
		}
	}
}

// remove removes one node, and reports whether that succeeded.
func (w *world) remove(ctx context.Context, group, id string, decrement bool) bool {
	name := fmt.Sprintf("remove{%s decrement:%t}", id, decrement)
	killed, err := w.process(ctx, name, func(ctx context.Context, p *belaytest.Process) error {
		told := w.reader(p, 1)
		if decrement {
			defer w.oracle.mayDecrement(p, group, id)()
		}
		_, err := w.cycles(p, name).Remove(ctx, w.cluster.NodeName(id), func(o *cycle.RemoveOptions) { o.Decrement, o.OnEvent = decrement, told.event })
		told.result(err)
		return err
	})
	return !killed && err == nil
}
