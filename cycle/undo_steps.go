package cycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/undo"
)

// Each step reads only what it needs, so that an outage of AWS at most delays lifting
// a cordon, and one of the cluster keeps no instance detached.

// afterRead runs a stage on a fresh read of the group.
func (j *job) afterRead(ctx context.Context, run stage) (belay.Progress, error) {
	if err := j.save(ctx); err != nil {
		return next(err)
	}
	if err := j.readGroup(ctx); err != nil {
		return next(err)
	}
	return run(ctx)
}

// onNode returns a stage that lifts something from the member's Node, and confirms it gone.
func (j *job) onNode(m *member, has func(*corev1.Node) bool, lift func(context.Context, *corev1.Node) error) stage {
	nothing := undo.ErrNothing
	return func(ctx context.Context) (belay.Progress, error) {
		if err := j.save(ctx); err != nil {
			return next(err)
		}
		node, err := j.m.node(ctx, m)
		if err != nil || !has(node) {
			return next(cmp.Or(err, nothing))
		}
		nothing = nil // if the reply is lost, the next try finds our work done
		return next(lift(ctx, node))
	}
}

// cordonStep uncordons a member or, if we have terminated it, deletes its Node.
func (j *job) cordonStep(m *member) undo.Step {
	uncordon := j.onNode(m, j.cordoned, func(ctx context.Context, _ *corev1.Node) error { return j.uncordon(ctx, m) })
	return undo.Step{
		Resource: belay.Resource{Kind: belay.KindCordon, ID: cmp.Or(m.Name, m.InstanceID)},
		Remedy:   describeCommand(m.Name),
		Do: func(ctx context.Context) (belay.Progress, error) {
			if m.terminating() || m.Fate == fateTerminated {
				progress, err := j.afterRead(ctx, func(ctx context.Context) (belay.Progress, error) { return j.deleteNodes(ctx, []*member{m}) })
				if err != nil || !progress.Done {
					return progress, err
				}
			}
			if m.retired() || m.Name == "" {
				return next(undo.ErrNothing)
			}
			return uncordon(ctx)
		},
		Explain: func(left *belay.Leftover) {
			switch {
			case m.terminating():
				left.Resource, left.State, left.Remedy = j.instance(m), belay.LeftUnknown, showCommand(j.name)
			case m.retired():
				left.Resource, left.State, left.Remedy = j.instance(m), belay.LeftGoing, deleteCommand(m.Name)
			}
		},
	}
}

func (j *job) guardStep(m *member) undo.Step {
	return undo.Step{
		Resource: belay.Resource{Kind: belay.KindGuard, ID: m.Name}, Remedy: unguardCommand(m.Name),
		Do: j.onNode(m, j.guarded, j.unguard),
	}
}

// attachStep reports only a failure. It is attachedStep that confirms the instance back.
func (j *job) attachStep(m *member) undo.Step {
	return undo.Step{
		Resource: j.instance(m), Remedy: attachCommand(j.name, m.InstanceID),
		Do: func(ctx context.Context) (belay.Progress, error) {
			progress, err := j.afterRead(ctx, func(ctx context.Context) (belay.Progress, error) { return j.reattach(ctx, m) })
			if progress.Done {
				err = undo.ErrNothing
			}
			return progress, err
		},
	}
}

func (j *job) attachedStep(m *member) undo.Step {
	return undo.Step{
		Resource: j.instance(m), Remedy: remedy.Command("aws", "autoscaling", "describe-auto-scaling-instances", "--instance-ids", m.InstanceID),
		Do: func(ctx context.Context) (belay.Progress, error) {
			if m.Out || m.Sent != "" || !m.alive() { // the mark stays, for whoever finds the instance
				return next(undo.ErrNothing)
			}
			return j.afterRead(ctx, func(ctx context.Context) (belay.Progress, error) {
				if !m.alive() {
					return next(undo.ErrNothing)
				}
				return j.awaitAttached(ctx, m)
			})
		},
	}
}

func (j *job) capacityStep() undo.Step {
	b, nothing := j.Batch, undo.ErrNothing
	return undo.Step{
		Resource: j.resource(belay.KindCapacity), Remedy: showCommand(j.name),
		Do: func(ctx context.Context) (belay.Progress, error) {
			switch {
			case !b.adding() && nothing != nil:
				return next(nothing)
			case b.Added > 0 && time.Since(j.Since) > j.o.UndoTimeout/3:
				return next(timedOut(j.o.UndoTimeout/3, j.awaited, nil))
			}
			nothing = nil
			return j.afterRead(ctx, j.giveBack)
		},
		Explain: func(left *belay.Leftover) {
			switch {
			case b.Unproven || b.Raising != 0:
				left.State = belay.LeftUnknown
			case errors.Is(left.Reason, errNoSpare), errors.Is(left.Reason, belay.ErrTimeout), errors.Is(left.Reason, drain.ErrRefused):
				left.State = belay.LeftKept
			}
			if b.Added > 0 {
				left.Reason = fmt.Errorf("the desired size stays %d higher: %w", b.Added, left.Reason)
			}
		},
	}
}

func (j *job) maxStep() undo.Step {
	return undo.Step{
		Resource: j.resource(belay.KindMaxSize),
		Do:       func(ctx context.Context) (belay.Progress, error) { return j.afterRead(ctx, j.restoreMax) },
		Explain: func(left *belay.Leftover) {
			if left.Remedy = j.maxCommand(); errors.Is(left.Reason, errMaxInUse) {
				left.State = belay.LeftKept
			}
		},
	}
}

func (j *job) markStep(unfinished bool) undo.Step {
	return undo.Step{
		Resource: j.resource(belay.KindGroup), Remedy: showCommand(j.name),
		Do: undo.Once(func(ctx context.Context) error {
			switch {
			case j.unmarked:
				return undo.ErrNothing
			case unfinished:
				return undo.Leave(belay.LeftKept, errors.New("the cycle's mark stays until the rest is undone"))
			}
			return j.unmarkGroup(ctx)
		}),
	}
}

func (j *job) leaseStep() undo.Step {
	return undo.Step{
		Resource: belay.Resource{Kind: belay.KindLease, Scope: j.m.namespace, ID: j.leaseName()},
		Remedy:   remedy.Command("kubectl", "describe", "lease", "--namespace", j.m.namespace, j.leaseName()),
		Do: undo.Once(func(ctx context.Context) error {
			note := ""
			if !j.unmarked {
				note = j.String()
			}
			return cmp.Or(j.release(ctx, note), undo.ErrNothing)
		}),
	}
}

func describeCommand(node string) string { return remedy.Command("kubectl", "describe", "node", node) }

func deleteCommand(node string) string { return remedy.Command("kubectl", "delete", "node", node) }
