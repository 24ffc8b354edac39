package kube

import (
	"cmp"
	"context"
	"errors"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/termination"
)

// The owners of cordons that can be lifted again. They are stored on Nodes, as digests.
const (
	keyNotice      = "belay/termination"
	keyMaintenance = "belay/termination/maintenance"
)

// cordon returns SkipWork for advice that is not followed.
func (r response) cordon(ctx context.Context) error {
	o, err := r.drainOptions(ctx)
	if err != nil {
		return err
	}
	cordon := func() error {
		_, err := r.drainer.Cordon(ctx, r.node.Name, with(o))
		return err
	}
	if o.Advice {
		err = r.withinShare(ctx, o.Key, cordon)
	} else {
		err = cordon()
	}
	claimed := errors.Is(err, drain.ErrClaimed) || (errors.Is(err, belay.ErrConflict) && foreignCordon(drain.ReadMark(r.node)))
	switch {
	case err == nil:
		r.notify(ctx, ReasonCordoned, nil)
	case claimed && r.action == ActionCordon:
		r.report(ctx, termination.StepSkip, "its node is cordoned by another owner", nil)
		return nil
	case claimed && o.Advice:
		return r.skip(ctx, "its node is cordoned by another owner")
	}
	return err
}

// uncordon lifts the cordon that has the given key, if there is a Node and it has that.
func (r response) uncordon(ctx context.Context, key string) error {
	if m := drain.ReadMark(r.node); !m.HasKey(key) || m.Doomed {
		return nil
	}
	_, err := r.drainer.Uncordon(ctx, r.node.Name, func(o *drain.DrainOptions) { r.pin(o, key) })
	return err
}

// pin says which Node is meant, since a new instance can inherit its name.
func (r response) pin(o *drain.DrainOptions, key string) {
	o.UID, o.ProviderID, o.Key = r.node.UID, r.node.Spec.ProviderID, key
	o.DryRun, o.OnEvent = r.options.DryRun, r.onEvent
}

// chooseCordon says whose a notice's cordon is, and of what rank. A doomed node's takes
// over any other and is never lifted, so it is kept for instances that won't be back, and
// for drains that can't wait for somebody else's cordon. The rest share a cordon of ours
// that they find and don't outrank, since one key can't take over from its equal.
func chooseCordon(found drain.Mark, n termination.Notice, action Action) (key string, _ drain.Rank) {
	maintenance, rebalance := n.Kind == termination.KindMaintenance, n.Kind == termination.KindRebalance
	earlyWarning, shared := maintenance || rebalance, ""
	if found.Cordoned {
		shared = ownKey(found)
	}
	// Nothing but a doomed node's cordon can replace a mark that is unreadable.
	unreadable := found.State == belay.MarkUnreadable && !found.Cordoned
	switch {
	case found.Doomed && found.Cordoned, !earlyWarning && !n.MayReturn(): // a Spot reclaim, or a hook's termination
		return keyNotice, drain.RankDoomed
	case shared != "" && found.Rank == drain.RankRemoval, shared == keyMaintenance && rebalance && action == ActionDrain:
		return shared, drain.RankRemoval
	case rebalance:
		return keyNotice, drain.RankAdvice
	case maintenance && action == ActionCordon:
		return cmp.Or(shared, keyMaintenance), drain.RankAdvice
	case maintenance:
		return keyMaintenance, drain.RankRemoval
	case unreadable, action == ActionDrain && foreignCordon(found) && found.Rank != drain.RankAdvice:
		return keyNotice, drain.RankDoomed
	}
	return keyNotice, drain.RankRemoval
}

// ownKey returns which of our keys the mark has, or "".
func ownKey(m drain.Mark) string {
	for _, key := range []string{keyNotice, keyMaintenance} {
		if m.HasKey(key) {
			return key
		}
	}
	return ""
}

// foreignCordon reports whether the Node is under a cordon that another owner answers for.
func foreignCordon(found drain.Mark) bool {
	return found.Cordoned && found.State != belay.MarkAbandoned && ownKey(found) == ""
}
