package permissions

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

func terminationUses() []Use {
	const queue, instances, hold, hooks = "termination.Queue", "termination.ReadInstances", "termination.Hold", "termination.ReadHooks"
	return []Use{
		{Name: "termination/queue", Needs: []string{queue}, Run: func(w *World) {
			ids := w.hooked()
			w.respond(w.queue(), termination.Scope{AllInstances: true}, func() { w.Cloud.Interrupt(ids[0]) })
		}},
		{Name: "termination/scope", Needs: []string{queue, instances}, Run: func(w *World) {
			ids := w.hooked()
			w.respond(w.queue(), termination.Scope{Groups: []string{"web"}}, func() { w.Cloud.Interrupt(ids[0]) })
		}},
		{Name: "termination/metadata", Run: func(w *World) {
			id := w.hooked()[0]
			w.respond(termination.NewMetadata(w.Cloud.Metadata(id)), termination.Scope{AllInstances: true}, func() { w.Cloud.Interrupt(id) })
		}},
		{Name: "termination/hooks", Needs: []string{queue, hold, hooks}, Run: func(w *World) {
			ids := w.hooked()
			w.respond(w.queue(), termination.Scope{AllInstances: true, Hooks: []string{"drain"}}, func() { w.Cloud.ScaleIn(ids[0]) })
			w.awaitCompletion()
		}},
		{
			Name: "termination/kube", Run: drainUnderAHook, Slow: []func(*World){followMaintenance, awaitALaunch},
			Needs: []string{queue, instances, hold, hooks, "belay-termination", "belay-termination-events"},
		},
	}
}

func (w *World) queue() termination.Source {
	return termination.NewQueue(sqs.NewFromConfig(w.Cloud.Config()), w.Cloud.AddQueue(belaytest.Queue{Name: "events"}))
}

// respond runs a handler whose work outlasts a message's visibility, until it has handled a notice.
func (w *World) respond(source termination.Source, scope termination.Scope, notice func()) {
	var done atomic.Bool
	handler, err := termination.New(source, scope, termination.Funcs{Work: func(context.Context, termination.Notice) error {
		time.Sleep(time.Minute)
		done.Store(true)
		return nil
	}}, func(o *termination.Options) { o.AutoScaling, o.EC2 = w.autoScaling(), w.ec2() })
	require.NoError(w.T, err)
	w.start(handler.Run)
	notice()
	w.await("the work", done.Load)
}

func (w *World) awaitCompletion() {
	w.await("the action's completion", func() bool { return w.Cloud.LifecycleActions()[0].State == belaytest.ActionCompleted })
}

func (w *World) startKubeHandler() {
	scope := termination.Scope{Groups: []string{"web"}, Hooks: []string{"drain", "ready"}}
	handler, err := kube.New(w.Client, w.queue(), scope, func(o *kube.Options) {
		o.AutoScaling, o.EC2, o.WaitForReady = w.autoScaling(), w.ec2(), true
	})
	require.NoError(w.T, err)
	w.start(handler.Run)
}

func drainUnderAHook(w *World) {
	id := w.hooked()[0]
	node := w.busy(id, "a")
	w.startKubeHandler()
	w.Cloud.ScaleIn(id)
	w.awaitCompletion()
	require.Zero(w.T, w.podsOn(node))
}

func followMaintenance(w *World) {
	id := w.hooked()[0]
	w.stuck(id)
	w.startKubeHandler()
	event := w.Cloud.ScheduleMaintenance(time.Now().Add(61*time.Minute), id)
	w.await("the cordon", func() bool { return w.cordoned(id) })
	w.Cloud.CancelMaintenance(event)
	w.await("the cordon to be lifted", func() bool { return !w.cordoned(id) })
}

func awaitALaunch(w *World) {
	w.group(belaytest.Group{Desired: 1, Hooks: []belaytest.Hook{{Name: "ready", Transition: belaytest.Launching}}})
	w.startKubeHandler()
	w.Cloud.ScaleOut("web")
	w.await("the launch", func() bool { return len(w.Cloud.LifecycleActions()) > 0 })
	w.awaitCompletion()
}
