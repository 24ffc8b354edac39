package cycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/mark"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request/awsreq"
	"github.com/belay/belay/internal/undo"
)

// RemoveOptions configures one call of [Manager.Remove].
type RemoveOptions struct {
	// Decrement lowers the group's desired size. Without it the group replaces the node.
	Decrement bool
	// Drain sets the options of the drain. It is called once. Nil keeps the defaults,
	// with this call's Timeout and UndoTimeout.
	//
	// UID, ProviderID, Key, ExpireAfter, DryRun and OnEvent are overwritten. Setting
	// DryRun, unless this call is a dry run too, fails with [belay.ErrInvalid] before
	// any change.
	Drain func(*drain.DrainOptions)
	// Timeout bounds the call. Zero means 30 minutes.
	Timeout time.Duration
	// UndoTimeout bounds lifting the cordon after a failure. Zero means 2 minutes.
	UndoTimeout time.Duration
	// Key lets a repeat of the call, from any process, take over the cordon of one that died.
	// A cancelled call still lifts its cordon.
	Key string
	// DryRun makes every check and returns the plan, but changes nothing.
	DryRun bool
	// OnEvent is told of each step, poll and retry, during undo too.
	OnEvent func(belay.Event)
}

// Removal reports on [Manager.Remove], as far as it got.
type Removal struct {
	Node
	Group string `json:"group,omitempty"`
	// Drain is nil if the call ended before the drain.
	Drain *drain.Report `json:"drain,omitempty"`
}

// Remove is the safe kubectl delete node: it drains the node, has its group
// terminate the instance, and then deletes the Node. It does not wait for a
// replacement first; [Manager.Cycle] does.
//
// A node that is in no group, or a decrement below the group's minimum, is refused
// before any change. After a failure it lifts the cordon, unless the instance may
// be terminating. If its process dies, [drain.Manager.Recover] lifts it.
func (m *Manager) Remove(ctx context.Context, node string, opts ...func(*RemoveOptions)) (_ Removal, err error) {
	r := &removal{m: m, o: check.Options(opts), Removal: Removal{Node: Node{Name: check.Name(node)}}}
	ctx, r.op = m.observer.Begin(ctx, "remove node", belay.Resource{Kind: belay.KindNode, ID: r.Name}, r.o.OnEvent)
	defer r.op.End(ctx, &err)
	if r.Name == "" {
		return r.Removal, errclass.Invalid("node name", "it is empty")
	}
	err = cmp.Or(m.invalid, check.Default("Timeout", &r.o.Timeout, 30*time.Minute), check.Default("UndoTimeout", &r.o.UndoTimeout, 2*time.Minute))
	if err != nil {
		return r.Removal, err
	}
	r.asked = drain.DrainOptions{Timeout: r.o.Timeout, UndoTimeout: r.o.UndoTimeout}
	if r.o.Drain != nil {
		r.o.Drain(&r.asked)
	}
	if err := checkDryRun(r.Name, r.asked, r.o.DryRun); err != nil {
		return r.Removal, err
	}
	r.o.Key = "remove " + cmp.Or(r.o.Key, mark.New(engine.Op, 0).Attempt)
	ctx, cancel := poll.WithTimeout(ctx, r.o.Timeout)
	defer cancel()
	err = r.run(ctx)
	return r.Removal, err
}

type removal struct {
	Removal
	m          *Manager
	op         *observe.Op
	o          RemoveOptions
	asked      drain.DrainOptions // by o.Drain
	providerID string
	// doubt is the error of a termination that got no clear answer.
	doubt error
}

func (r *removal) run(ctx context.Context) (err error) {
	if err := poll.Retry(ctx, r.op, r.locate); err != nil {
		return err
	}
	err = poll.Retry(ctx, r.op, func(ctx context.Context) error {
		_, err := r.request(ctx, true)
		return err
	})
	if err != nil {
		return err
	}
	if r.Drain, err = r.m.drainer.Drain(ctx, r.Name, r.draining); err != nil || r.o.DryRun {
		return err
	}

	cordon := belay.Resource{Kind: belay.KindCordon, ID: r.Name}
	plan := undo.Plan{{Resource: cordon, Remedy: remedies(r.Name).Describe, Do: undo.Once(r.uncordon)}}
	switch err := poll.Retry(ctx, r.op, r.terminate); {
	case err == nil:
		return r.deleteNode(ctx)
	case r.doubt == nil:
		return plan.Fail(ctx, r.op, r.o.UndoTimeout, err)
	default:
		kept := belay.Leftover{Resource: cordon, State: belay.LeftKept, Reason: errors.New("its instance may be terminating"), Remedy: remedies(r.Name).Describe}
		return &belay.Error{Op: r.op.String(), Cause: errclass.Final(err), Left: append(belay.Leftovers(r.doubt), kept)}
	}
}

// locate finds the Node's instance, and that instance's group.
func (r *removal) locate(ctx context.Context) error {
	node, err := kubenode.Get(ctx, r.m.cluster, kubenode.Ref{Name: r.Name})
	if err != nil {
		return err
	}
	id, ok := asg.ParseProviderID(node.Spec.ProviderID)
	if !ok {
		return errclass.Invalid("node", fmt.Sprintf("its provider ID, %q, names no EC2 instance", node.Spec.ProviderID))
	}
	r.InstanceID, r.providerID = id, node.Spec.ProviderID
	in := &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{id}}
	out, err := awsreq.Read(ctx, "autoscaling:DescribeAutoScalingInstances", r.m.groups.DescribeAutoScalingInstances, in)
	if err != nil {
		return err
	}
	if len(out.AutoScalingInstances) == 0 {
		return errclass.Final(fmt.Errorf("instance %s is in no auto scaling group", id), belay.ErrNotFound)
	}
	r.Group = aws.ToString(out.AutoScalingInstances[0].AutoScalingGroupName)
	return nil
}

func (r *removal) draining(o *drain.DrainOptions) {
	*o = r.asked
	o.UID, o.ProviderID, o.Key, o.ExpireAfter = "", r.providerID, r.o.Key, r.o.Timeout
	o.DryRun, o.OnEvent = r.o.DryRun, r.op.Forward
}

func (r *removal) stillEmpty(ctx context.Context) error {
	status, err := r.m.drainer.Check(ctx, r.Name, r.draining)
	if err == nil && !status.Done {
		return errclass.Conflict("it is no longer empty: %s", status.Blockers)
	}
	return err
}

// terminate makes one try, and only just after seeing the node empty.
func (r *removal) terminate(ctx context.Context) error {
	if r.doubt != nil {
		// The Scaler plans nothing until it has given the doubtful request time to show.
		switch outcome, err := r.request(ctx, true); {
		case belay.Retryable(err):
			return errclass.Transient(engine.CauseOf(r.doubt))
		case err != nil || outcome != asg.OutcomePlanned:
			return err
		case r.o.Decrement: // a second request could lower the size twice
			return errclass.Final(engine.CauseOf(r.doubt))
		}
	}
	if err := r.stillEmpty(ctx); err != nil {
		return err
	}
	outcome, err := r.request(ctx, false)
	if outcome == asg.OutcomeUnknown {
		r.doubt = err
		return errclass.Transient(engine.CauseOf(err))
	}
	return err
}

func (r *removal) request(ctx context.Context, dryRun bool) (asg.Outcome, error) {
	t, err := r.m.scaler.StartTerminate(ctx, r.Group, []string{r.InstanceID}, func(o *asg.TerminateOptions) {
		o.Decrement, o.DryRun, o.IgnoreNotFound, o.OnEvent = r.o.Decrement, dryRun, r.doubt != nil, r.op.Forward
	})
	if len(t.Results) == 0 {
		return asg.OutcomeUntouched, err
	}
	return t.Results[0].Outcome, err
}

func (r *removal) uncordon(ctx context.Context) error {
	_, err := r.m.drainer.Uncordon(ctx, r.Name, r.draining)
	return engine.CauseOf(err)
}

// deleteNode goes on after a cancellation, since there is no longer a way back.
func (r *removal) deleteNode(ctx context.Context) error {
	ctx, cancel := poll.WithTimeout(context.WithoutCancel(ctx), r.o.UndoTimeout)
	defer cancel()
	instance := belay.Resource{Kind: belay.KindInstance, Scope: r.Group, ID: r.InstanceID}
	err := poll.Retry(ctx, r.op, func(ctx context.Context) error {
		return deleteNode(ctx, r.m.cluster, kubenode.Ref{Name: r.Name, ProviderID: r.providerID})
	})
	if err == nil {
		r.op.Emit(ctx, belay.Event{Step: StepRemoved, Resource: instance, Message: "terminated", Detail: r.Node})
		return nil
	}
	left := []belay.Leftover{
		{Resource: instance, State: belay.LeftGoing, Reason: errors.New("a termination can't be undone"), Remedy: engine.ShowCommand(r.Group)},
		{Resource: belay.Resource{Kind: belay.KindNode, ID: r.Name}, State: belay.LeftFailed, Remedy: remedies(r.Name).Forget},
	}
	if r.o.Decrement {
		left = append(left, belay.Leftover{Resource: belay.Resource{Kind: belay.KindCapacity, ID: r.Group}, State: belay.LeftKept, Remedy: engine.ShowCommand(r.Group)})
	}
	return &belay.Error{Op: r.op.String(), Cause: err, Left: left}
}
