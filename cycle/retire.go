package cycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
)

// retireOld is done when every old node is removed or lost.
func (j *job) retireOld(ctx context.Context) (belay.Progress, error) {
	deleted, err := j.deleteNodes(ctx, j.Batch.Old)
	left := filter(j.Batch.Old, func(m *member) bool { return m.alive() && m.Sent == "" })
	if err != nil || len(left) == 0 {
		return deleted, err
	}
	return j.retire(ctx, left)
}

// retire cordons the members, evicts what it can, and terminates those that are empty.
func (j *job) retire(ctx context.Context, members []*member) (belay.Progress, error) {
	record := j.save
	if slices.ContainsFunc(members, func(m *member) bool { return j.uncordoned(j.nodes[m.InstanceID]) }) {
		record = j.commit // whoever has lifted our cordon may have taken the cycle over
	}
	if err := record(ctx); err != nil {
		return next(err)
	}
	// All are cordoned first, so that no pod moves to a node that is about to be drained.
	if err := each(members, func(_ int, m *member) error { return j.cordon(ctx, m) }); err != nil {
		return next(err)
	}
	statuses := make([]drain.Status, len(members))
	err := each(members, func(i int, m *member) (err error) {
		statuses[i], err = j.evict(ctx, m)
		return err
	})
	if err != nil {
		return next(err)
	}

	var cleared []*member
	var awaited string
	for i, m := range members {
		if status := statuses[i]; !status.Done {
			awaited = cmp.Or(awaited, fmt.Sprintf("%s to drain: %s", m, status.Blockers))
		} else if passed, err := j.gate(ctx, m); err != nil {
			return next(err)
		} else if passed {
			cleared = append(cleared, m)
		} else {
			awaited = cmp.Or(awaited, fmt.Sprintf("the gate before terminating %s", m))
		}
	}
	if len(cleared) > 0 {
		return j.again(j.terminate(ctx, cleared))
	}
	return j.wait(ctx, "%s", awaited)
}

func (j *job) evict(ctx context.Context, m *member) (drain.Status, error) {
	if m.Name == "" { // a replacement that has not joined
		return drain.Status{Progress: belay.Progress{Done: true}}, nil
	}
	o := j.o.drainOf(m.Node)
	if err := checkDryRun(m.String(), o, false); err != nil {
		return drain.Status{}, err
	}
	status, err := j.m.drainer.Evict(ctx, m.Name, j.pinned(m, o))
	since := drain.ReadMark(j.nodes[m.InstanceID]).Since
	if err == nil && !status.Done && o.Timeout > 0 && !since.IsZero() && time.Since(latest(since, j.Since)) > o.Timeout {
		err = timedOut(o.Timeout, fmt.Sprintf("waiting for %s to drain: %s", m, status.Blockers), nil)
	}
	return status, causeOf(err)
}

// gate asks the caller whether a drained old node may be terminated.
func (j *job) gate(ctx context.Context, m *member) (bool, error) {
	if j.o.BeforeTerminate == nil || !slices.Contains(j.Batch.Old, m) {
		return true, nil
	}
	passed, err := j.o.BeforeTerminate(ctx, m.Node)
	if err != nil {
		return false, fmt.Errorf("gate before terminating %s: %w", m, err)
	}
	return passed, nil
}

func (j *job) drainKey() string { return "cycle " + j.Attempt }

// draining returns the options of every drain call about the member.
func (j *job) draining(m *member) func(*drain.DrainOptions) {
	return j.pinned(m, j.o.drainOf(m.Node))
}

// pinned returns the caller's options, overwritten with those that are the cycle's to set.
func (j *job) pinned(m *member, asked drain.DrainOptions) func(*drain.DrainOptions) {
	return func(o *drain.DrainOptions) {
		*o = asked
		o.UID, o.ProviderID, o.Key, o.ExpireAfter = "", m.ProviderID, j.drainKey(), j.o.ExpireAfter
		if j.Phase == phaseHeld {
			o.ExpireAfter = 0
		}
		// A termination handler may have doomed the node, and its cordon is as good as ours.
		o.Doomed = drain.ReadMark(j.nodes[m.InstanceID]).Doomed
		o.DryRun, o.KeepOnFailure = false, false
		o.OnEvent = func(e belay.Event) {
			if e.Step != belay.StepWait { // the cycle reports one wait for the whole batch
				j.op.Forward(e)
			}
		}
	}
}

// cordoned reports whether the Node, which may be nil, carries the mark of our cordon.
func (j *job) cordoned(node *corev1.Node) bool {
	found := drain.ReadMark(node)
	return found.HasKey(j.drainKey()) && !found.Doomed
}

// uncordoned reports whether there is a Node, and it is yet to be cordoned for us.
func (j *job) uncordoned(node *corev1.Node) bool {
	return node != nil && !j.cordoned(node) && !drain.ReadMark(node).Doomed
}

// cordon makes or renews our cordon. One that somebody has lifted is not made again: the drain fails.
func (j *job) cordon(ctx context.Context, m *member) error {
	node := j.nodes[m.InstanceID]
	found := drain.ReadMark(node)
	if node == nil || found.Doomed || (j.cordoned(node) && (!found.Cordoned || !j.renewable(found.Mark))) {
		return nil
	}
	err := change(ctx, func(ctx context.Context) error {
		_, err := j.m.drainer.Cordon(ctx, m.Name, j.draining(m))
		return causeOf(err)
	})
	if errors.Is(err, belay.ErrNotFound) { // its pods are still drained
		return nil
	}
	return err
}

// uncordon lifts our cordon, unless the instance is known to be on its way down.
func (j *job) uncordon(ctx context.Context, m *member) error {
	step := j.m.drainer.Uncordon
	doomed := m.Fate == fateLost && j.listed[m.InstanceID].Leaving() && j.shuttingDown(m)
	if doomed {
		step = j.m.drainer.Cordon
	}
	err := change(ctx, func(ctx context.Context) error {
		_, err := step(ctx, m.Name, j.draining(m), func(o *drain.DrainOptions) { o.Doomed = doomed })
		return causeOf(err)
	})
	if errors.Is(err, belay.ErrNotFound) || errors.Is(err, drain.ErrDoomed) || errors.Is(err, drain.ErrReplaced) {
		return nil
	}
	return err
}
