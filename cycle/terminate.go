package cycle

import (
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
)

// terminate terminates those of the members that live reads still show cordoned and empty.
func (j *job) terminate(ctx context.Context, members []*member) error {
	empty := make([]bool, len(members))
	err := each(members, func(i int, m *member) error {
		if empty[i] = m.Name == ""; empty[i] {
			return nil
		}
		status, err := j.m.drainer.Check(ctx, m.Name, j.draining(m))
		empty[i] = status.Done
		return err
	})
	if err != nil {
		return err
	}

	var shrinking, replacing []*member
	room := min(j.Batch.Added, j.group.Desired-j.group.Min)
	for i, m := range members {
		switch {
		case !empty[i]:
		case m.Out:
			if err := j.terminateOutside(ctx, m); err != nil {
				return err
			}
		case m.Units <= room:
			shrinking, room = append(shrinking, m), room-m.Units
		default: // somebody has lowered the size for us
			replacing = append(replacing, m)
		}
	}
	if err := j.terminateInside(ctx, requestShrink, shrinking); err != nil {
		return err
	}
	return j.terminateInside(ctx, requestTerminate, replacing)
}

// terminateOutside takes one instance to a call, since EC2 can apply part of a call that fails.
func (j *job) terminateOutside(ctx context.Context, m *member) error {
	return j.send(ctx, requestTerminate, []*member{m}, func(ctx context.Context) error {
		_, err := j.m.instances.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{m.InstanceID}},
			func(o *ec2.Options) { o.RetryMaxAttempts = 1 })
		return awserr.Wrap("ec2:TerminateInstances", err)
	})
}

func (j *job) terminateInside(ctx context.Context, r request, members []*member) error {
	if len(members) == 0 {
		return nil
	}
	if err := j.intend(ctx, r, members); err != nil {
		return err
	}
	var answer asg.Termination
	err := change(ctx, func(ctx context.Context) (err error) {
		answer, err = j.m.scaler.StartTerminate(ctx, j.name, ids(members), func(o *asg.TerminateOptions) {
			o.Decrement, o.IgnoreNotFound = r == requestShrink, true
		})
		return causeOf(err)
	})
	outcomes := map[string]asg.Outcome{}
	for _, result := range answer.Results {
		outcomes[result.ID] = result.Outcome
	}
	for _, m := range members {
		switch outcomes[m.InstanceID] {
		case asg.OutcomeTerminating:
			j.applied(ctx, m)
		case asg.OutcomeUnknown: // observe will see
		default:
			withdraw(m)
		}
	}
	// ErrInvalid is a size that has been lowered since the poll, as the next will show.
	if err != nil && (slices.ContainsFunc(members, (*member).terminating) || errors.Is(err, belay.ErrInvalid)) {
		return errclass.Transient(err)
	}
	return err
}

// deleteNodes deletes the Nodes of those members that AWS shows terminating at our request.
// It is done when no termination is in doubt, or yet to show.
func (j *job) deleteNodes(ctx context.Context, members []*member) (belay.Progress, error) {
	dead := filter(members, func(m *member) bool { return m.Fate == fateTerminated && j.shuttingDown(m) })
	err := each(dead, func(_ int, m *member) error {
		err := j.m.deleteNode(ctx, m)
		if err == nil {
			m.Fate = fateRemoved
		}
		return err
	})
	for _, m := range dead {
		if m.Fate == fateRemoved {
			j.emit(ctx, belay.Event{Step: StepRemoved, Resource: j.instance(m), Message: "terminated", Detail: m.Node})
		}
	}
	if unseen := filter(members, func(m *member) bool { return m.Fate == fateTerminated || m.terminating() }); err == nil && len(unseen) > 0 {
		return j.wait(ctx, "AWS to show %v terminating", ids(unseen))
	}
	return next(err)
}

func (m *Manager) deleteNode(ctx context.Context, of *member) error {
	if of.Name == "" {
		return nil
	}
	node, err := m.node(ctx, of)
	if node == nil {
		return err
	}
	err = m.cluster.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &node.UID}})
	if err = kubeerr.Wrap("delete nodes", err); !errors.Is(err, belay.ErrNotFound) {
		return err
	}
	return nil
}
