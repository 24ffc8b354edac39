package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/nodegroup"
)

const (
	podPoll = 5 * time.Second
	// changeTimeout keeps one change that is always throttled from using up the pass.
	changeTimeout = 5 * time.Minute
)

// repair makes the change for one finding, and reports whether it was still needed.
// A mark's recovery reads its resource afresh by itself.
func (p *pass) repair(ctx context.Context, f Finding) (bool, error) {
	var undone []belay.Resource
	switch f.Kind {
	case InstanceWithoutNode:
		return p.terminate(ctx, f)
	case NodeWithoutInstance:
		return p.deleteNode(ctx, f)
	case AbandonedCycle:
		report, err := p.cycles.Recover(ctx, p.first.cycleOf[f.Resource], func(o *cycle.CycleOptions) { o.OnEvent = p.op.Forward })
		if err != nil {
			return false, err
		}
		undone = report.Undone
	case AbandonedCordon:
		status, err := p.drains.Recover(ctx, f.Resource.ID, func(o *drain.DrainOptions) { o.OnEvent = p.op.Forward })
		if errors.Is(err, belay.ErrNotFound) {
			return false, nil // as when undoing a cycle has just removed the Node
		}
		if err != nil || !status.Changed {
			return false, err
		}
		undone = append(undone, f.Resource)
	case AbandonedNodegroup:
		if err := p.nodegroups.Recover(ctx, f.Resource.Scope, f.Resource.ID, func(o *nodegroup.DeleteOptions) { o.OnEvent = p.op.Forward }); err != nil {
			return false, err
		}
		undone = append(undone, f.Resource)
	default:
	}
	p.undone = append(p.undone, undone...)
	return len(undone) > 0, nil
}

func (p *pass) terminate(ctx context.Context, f Finding) (bool, error) {
	group, id := f.Resource.Scope, f.Resource.ID
	if err := p.awaitPods(ctx, f); err != nil {
		return false, fmt.Errorf("waiting for the pods of %s: %w", f.Resource, err)
	}
	return p.destroy(ctx, f, destruction{
		look: describeInstanceCommand(id),
		send: func(ctx context.Context) (sent, error) {
			t, err := p.scaler.StartTerminate(ctx, group, []string{id}, func(o *asg.TerminateOptions) { o.IgnoreNotFound, o.OnEvent = true, p.op.Forward })
			if changed := (*belay.Error)(nil); errors.As(err, &changed) {
				return perhaps, changed.Cause
			}
			if err == nil && t.Results[0].Outcome == asg.OutcomeTerminating {
				return applied, nil
			}
			return unsent, err
		},
		seen: func(s *survey) bool {
			member, listed := s.members.Instance(id)
			return !listed || member.Leaving() || s.instances[id].dying()
		},
	})
}

func (p *pass) deleteNode(ctx context.Context, f Finding) (bool, error) {
	name := f.Resource.ID
	return p.destroy(ctx, f, destruction{
		look: describeNodeCommand(name),
		send: func(ctx context.Context) (sent, error) {
			n := p.latest.node(name)
			unchanged := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &n.uid, ResourceVersion: &n.version}}
			switch err := kubeerr.Wrap("delete nodes", p.options.Kubernetes.CoreV1().Nodes().Delete(ctx, name, unchanged)); {
			case err == nil:
				return applied, nil
			case errors.Is(err, belay.ErrNotFound):
				return unsent, nil
			case kubeerr.Rejected(err):
				return unsent, err
			default:
				return perhaps, err
			}
		},
		seen: func(s *survey) bool { return s.identity(f) != p.first.identity(f) },
	})
}

// sent is what became of a request.
type sent int

const (
	unsent sent = iota // or refused, or not needed
	perhaps
	applied
)

// destruction is a repair that can't be undone, and that does no harm if repeated.
type destruction struct {
	send func(context.Context) (sent, error)
	// seen reports whether a scan shows its effect.
	seen func(*survey) bool
	// look is a command that shows the same.
	look string
}

// destroy scans before every try, so that no retry acts on an old judgement.
func (p *pass) destroy(ctx context.Context, f Finding, d destruction) (bool, error) {
	ctx, cancel := poll.WithTimeout(ctx, changeTimeout)
	defer cancel()
	state := unsent
	err := poll.Retry(ctx, p.op, func(ctx context.Context) error {
		if err := p.look(ctx); err != nil {
			return err
		}
		p.fresh = false
		if p.confirmed(f) {
			now, err := d.send(ctx)
			if state = max(state, now); err != nil || state != perhaps {
				return err
			}
		} else if state == perhaps && !d.seen(p.latest) {
			return errors.New("the finding has cleared, and the earlier request may still be applied")
		}
		if state == perhaps {
			state = applied
		}
		return nil
	})
	left := belay.Leftover{Resource: f.Resource, Remedy: d.look}
	switch {
	case err == nil && state == applied:
		left.State, left.Reason = belay.LeftGoing, errors.New("its repair can't be undone")
		p.left = append(p.left, left)
		return true, nil
	case err == nil:
		return false, nil
	case state == unsent:
		return false, fmt.Errorf("%s: %w", f.Resource, err)
	}
	left.State, left.Reason = belay.LeftUnknown, errors.New("it may have been removed")
	return false, &belay.Error{Op: "remove " + f.Resource.String(), Cause: err, Left: []belay.Leftover{left}}
}

// awaitPods gives the pods of an instance's missing Node time to go. Only a watched
// deletion tells the Node's name: a guess at it would find no pods, and prove nothing.
func (p *pass) awaitPods(ctx context.Context, f Finding) error {
	deleted, watched := p.deletions.of(f.Resource.ID)
	deadline := p.sighted.Add(p.o.PodGrace)
	if watched {
		deadline = deleted.at.Add(p.o.PodGrace)
	}
	return poll.Until(ctx, p.op, func(ctx context.Context) (belay.Progress, error) {
		if !time.Now().Before(deadline) {
			return belay.Progress{Done: true}, nil
		}
		p.fresh = false
		if watched {
			if running, err := p.hasPods(ctx, deleted.node); err != nil || !running {
				return belay.Progress{Done: true}, err
			}
		}
		p.op.Emit(ctx, belay.Event{Step: belay.StepWait, Resource: f.Resource, Message: "giving its pods until " + stamp(deadline) + " to go"})
		return belay.Progress{RetryAfter: min(podPoll, time.Until(deadline))}, nil
	})
}

func (p *pass) hasPods(ctx context.Context, node string) (bool, error) {
	bound := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()}
	pods, err := p.options.Kubernetes.CoreV1().Pods(metav1.NamespaceAll).List(ctx, bound)
	if err != nil {
		return false, kubeerr.Wrap("list pods", err)
	}
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Spec.NodeName == node && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	}), nil
}

// identity tells the object of a finding from others that have had its name. It is
// empty where the id alone does that.
func (s *survey) identity(f Finding) string {
	switch f.Resource.Kind {
	case belay.KindNode, belay.KindCordon:
		return string(s.node(f.Resource.ID).uid)
	case belay.KindNodegroup:
		for _, n := range s.managed {
			if aws.ToString(n.NodegroupName) == f.Resource.ID {
				return aws.ToString(n.NodegroupArn)
			}
		}
	default:
	}
	return ""
}

// node returns the Node with this name, or zero.
func (s *survey) node(name string) node {
	if i := slices.IndexFunc(s.nodes, func(n node) bool { return n.name == name }); i >= 0 {
		return s.nodes[i]
	}
	return node{}
}
