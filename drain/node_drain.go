package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/request"
)

// nodeDrain is one call's work on one node. Only one goroutine uses it at a time.
type nodeDrain struct {
	manager *Manager
	op      *observe.Op
	options *settings

	node     liveNode
	cordoner cordoner
	pods     podSet
	volumes  volumeWait
}

// begin checks a call's input and starts reporting. The result is usable for that even on an error.
func (m *Manager) begin(ctx context.Context, name, node string, o DrainOptions) (context.Context, *nodeDrain, error) {
	s, err := newSettings(o)
	d := &nodeDrain{manager: m, options: s}
	d.node = liveNode{Ref: kubenode.Ref{Name: check.Name(node), UID: s.UID, ProviderID: s.ProviderID}, client: m.client}
	ctx, d.op = m.observer.Begin(ctx, name, d.node.resource(belay.KindNode), o.OnEvent)
	d.cordoner = cordoner{op: d.op, options: s, node: &d.node, attempt: mark.New(opCordon, 0).Attempt}
	d.pods = podSet{op: d.op, options: s, node: d.node.Name, present: map[podID]*trackedPod{}, daemonSets: map[string]bool{}}
	d.volumes = volumeWait{manager: m, op: d.op, options: s, node: &d.node, pods: &d.pods}
	return ctx, d, cmp.Or(m.validate(d.node.Name), err)
}

func (m *Manager) validate(node string) error {
	switch problems := validation.IsDNS1123Subdomain(node); {
	case m.client == nil:
		return errclass.Invalid("client", "it is nil")
	case node == "":
		return errclass.Invalid("node name", "it is empty")
	case len(problems) > 0:
		return errclass.Invalid("node name", fmt.Sprintf("%.260q: %s", node, strings.Join(problems, "; ")))
	}
	return nil
}

// step runs do as a call of its own that undoes nothing, and names what a failure leaves.
func (m *Manager) step(ctx context.Context, name, node string, opts []func(*DrainOptions), do func(context.Context, *nodeDrain) (belay.Progress, error)) (_ Status, err error) {
	ctx, d, err := m.begin(ctx, name, node, check.Options(opts))
	defer d.op.End(ctx, &err)
	var progress belay.Progress
	if err == nil {
		progress, err = do(ctx, d)
	}
	status := Status{Report: d.report(), Changed: d.cordoner.patched == request.Applied || d.pods.count((*trackedPod).touched) > 0}
	switch {
	case err == nil:
		status.Progress = progress
	case d.cordoner.patched != request.NotApplied:
		err = &belay.Error{Op: d.op.String(), Cause: err, Left: []belay.Leftover{{
			Resource: d.node.resource(belay.KindCordon), State: belay.LeftUnknown,
			Reason: errors.New("a patch of the node got no clear answer"), Remedy: describeCommand(d.node.Name),
		}}}
	case status.Changed:
		err = &belay.Error{Op: d.op.String(), Cause: err}
	}
	return status, err
}

// cordonStep is a step that needs only the cordoner, and is done when it succeeds.
func (m *Manager) cordonStep(ctx context.Context, name, node string, opts []func(*DrainOptions), do func(context.Context, *cordoner) error) (Status, error) {
	return m.step(ctx, name, node, opts, func(ctx context.Context, d *nodeDrain) (belay.Progress, error) {
		return belay.Progress{Done: true}, do(ctx, &d.cordoner)
	})
}

// list reads the live pods and then the live Node. In that order, pods of a
// later node with the same name can't pass for this one's.
func (d *nodeDrain) list(ctx context.Context) (pods []*corev1.Pod, err error) {
	if pods, d.pods.version, err = kubenode.Pods(d.manager.client, d.node.Name).List(ctx); err != nil {
		return nil, err
	}
	return pods, d.node.read(ctx)
}

// record takes in a list of the pods, and reads what it needs of volumes.
func (d *nodeDrain) record(ctx context.Context, pods []*corev1.Pod) error {
	d.pods.listed(ctx, pods)
	kubelet, _ := d.node.kubelet(d.options.DeadAfter)
	d.pods.refresh(kubelet)
	defer d.volumes.refresh()
	return d.volumes.read(ctx)
}

func (d *nodeDrain) readLive(ctx context.Context) error {
	pods, err := d.list(ctx)
	if err != nil {
		return err
	}
	return d.record(ctx, pods)
}

// snapshot returns what [decide] needs, but for the PodDisruptionBudgets.
func (d *nodeDrain) snapshot(began time.Time) snapshot {
	kubelet, deadAt := d.node.kubelet(d.options.DeadAfter)
	d.pods.refresh(kubelet)
	d.volumes.refresh()
	return snapshot{
		now: time.Now(), began: began, deregisteredAt: d.options.deregisteredAt(d.cordoner.since),
		changesAt: earliest(deadAt, d.volumes.ends()),
		options:   d.options, pods: d.pods.all, unreachable: d.node.unreachable(), room: requestsPerNode,
	}
}

// drained reports whether nothing is left to wait for, as last seen.
func (d *nodeDrain) drained() bool { return d.pods.empty() && len(d.blockers()) == 0 }

// progress returns what a later call needs to know of this one.
func (d *nodeDrain) progress() progress { return progress{d.volumes.since, d.pods.lateSince} }

// warnOfRemains names what a drain that is done has given up on.
func (d *nodeDrain) warnOfRemains(ctx context.Context) {
	if b := d.volumes.attached(); b != nil {
		d.op.Warn(ctx, "going on, though "+b.Message, nil)
	}
	for _, p := range d.pods.all {
		if !p.Gone && p.Reason == ReasonReturning {
			d.op.Warn(ctx, "leaving "+p.resource().String()+": "+p.Message, nil)
		}
	}
}

func (d *nodeDrain) blockers() (blockers Blockers) {
	node := d.node.resource(belay.KindNode)
	if until := d.options.deregisteredAt(d.cordoner.since); time.Now().Before(until) {
		message := "leaving load balancers until " + timestamp(until)
		blockers = append(blockers, Blocker{Resource: node, Reason: BlockedLoadBalancers, Message: message})
	}
	if b := d.volumes.blocker(); b != nil {
		blockers = append(blockers, *b)
	}
	return append(blockers, d.pods.blockers()...)
}

// reportWait reports what the drain waits for, and returns it.
func (d *nodeDrain) reportWait(ctx context.Context) Blockers {
	blockers, message := d.blockers(), "removing pods"
	if len(blockers) > 0 {
		message = "waiting for " + blockers.String()
	}
	d.pods.emit(ctx, belay.Event{Step: belay.StepWait, Message: message, Detail: blockers})
	return blockers
}

func (d *nodeDrain) report() Report {
	return Report{
		Node: d.node.Name, UID: d.node.UID, ProviderID: d.node.ProviderID, NodeGone: d.node.gone, DryRun: d.options.DryRun,
		Pods: d.pods.report(), Blockers: d.blockers(),
	}
}
