package main

import (
	"context"
	"errors"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
)

// cordonKey marks the cordons that are this program's.
const cordonKey = "autoscaler"

// scaleDown removes the emptiest node, once the cluster has long had one to spare.
func (a *autoscaler) scaleDown(ctx context.Context, c clusterState) error {
	var emptiest *node
	room := 0
	for _, n := range c.nodes {
		if !n.takesPods() {
			continue
		}
		room += a.podsPerNode - n.pods
		_, failed := a.failed[n.Name]
		shielded := n.Annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
		if !failed && !shielded && n.group.TargetSize() > n.group.MinSize() && (emptiest == nil || n.pods < emptiest.pods) {
			emptiest = &n
		}
	}
	if c.unschedulable > 0 || room < a.podsPerNode {
		a.needed = time.Now()
	}
	if emptiest == nil || time.Since(a.needed) < a.patience {
		return nil
	}
	a.log.Info("removing node", "group", emptiest.group.ID(), "node", emptiest.Name, "pods", emptiest.pods)
	err := a.remove(ctx, *emptiest)
	if err != nil {
		a.failed[emptiest.Name] = time.Now()
	}
	return err
}

// remove drains a node and terminates its instance, or puts it back to work.
func (a *autoscaler) remove(ctx context.Context, n node) error {
	ours := func(o *drain.DrainOptions) {
		o.Key, o.UID, o.ProviderID = cordonKey, n.UID, n.Spec.ProviderID
		o.Timeout, o.ExpireAfter, o.WaitFor = a.patience, 30*time.Minute, drain.DoNotDisrupt
	}
	if _, err := a.drainer.Drain(ctx, n.Name, ours); err != nil {
		return err // Drain has lifted its cordon, or named it
	}
	status, err := a.drainer.Check(ctx, n.Name, ours)
	if err == nil && !status.Done {
		err = errors.New("a pod landed on " + n.Name + " after its drain")
	}
	if err == nil {
		err = n.group.DeleteNodes(ctx, n.Spec.ProviderID)
	}
	if err == nil || len(belay.Leftovers(err)) > 0 {
		return err // the instance is going, or may be, so it stays cordoned
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	_, undoErr := a.drainer.Uncordon(ctx, n.Name, ours)
	return errors.Join(err, undoErr)
}

// liftAbandonedCordons gives back the nodes that an earlier run began to remove and did not.
func (a *autoscaler) liftAbandonedCordons(ctx context.Context, c clusterState) error {
	var errs []error
	for _, n := range c.nodes {
		if mark := drain.ReadMark(n.Node); mark.State == belay.MarkAbandoned && mark.HasKey(cordonKey) {
			_, err := a.drainer.Recover(ctx, n.Name)
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
