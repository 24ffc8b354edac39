package main

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/inventory"
	"github.com/belay/belay/nodegroup"
)

// steps moves pools along without waiting, from any process: a pool's UID is its key.
type steps struct {
	cluster string
	groups  *nodegroup.Manager
	cache   *asg.Cache
}

// newSteps also has add run the cache and the inventory, on the leader alone.
func newSteps(ctx context.Context, s settings, c clients, add func(manager.Runnable) error) (*steps, error) {
	eksClient, scaling := eks.NewFromConfig(c.aws), autoscaling.NewFromConfig(c.aws)
	groups := nodegroup.New(eksClient, func(o *nodegroup.Options) { o.PollInterval, o.Logger, o.MeterProvider = s.poll, c.log, c.meter })
	managed := asg.Selector{TagSets: []map[string]string{{"eks:cluster-name": s.cluster}}}
	cache, err := asg.NewCache(ctx, scaling, managed, func(o *asg.CacheOptions) { o.Logger, o.MeterProvider = c.log, c.meter })
	if err != nil {
		return nil, err
	}
	leaks, err := inventory.New(scaling, ec2.NewFromConfig(c.aws), inventory.Scope{Cluster: s.cluster}, func(o *inventory.Options) {
		o.Kubernetes, o.EKS, o.Logger, o.MeterProvider = c.kubernetes, eksClient, c.log, c.meter
		o.Run.OnReport = func(report *inventory.Report, err error) { c.log.Info("inventory", "report", report, "error", err) }
	})
	if err != nil {
		return nil, err
	}
	return &steps{s.cluster, groups, cache}, errors.Join(add(manager.RunnableFunc(cache.Run)), add(manager.RunnableFunc(leaks.Run)))
}

// next takes one step, and updates the pool's status in memory.
func (s *steps) next(ctx context.Context, pool *NodePool) (belay.Progress, error) {
	status, key := &pool.Status, func(o *nodegroup.CreateOptions) { o.Key = string(pool.UID) }
	switch {
	case pool.DeletionTimestamp != nil:
		in := &eks.DeleteNodegroupInput{ClusterName: &s.cluster, NodegroupName: &pool.Name}
		return s.groups.StartDelete(ctx, in, func(o *nodegroup.DeleteOptions) {
			if o.Key, o.Started = string(pool.UID), pool.CreationTimestamp.Time; status.Phase == Creating {
				o.Started = pool.DeletionTimestamp.Time // reads may not show the group yet
			}
		})
	case status.Phase == Creating:
		created, err := s.groups.CheckCreate(ctx, s.cluster, pool.Name, key)
		if err == nil && !created.Seen {
			created, err = s.groups.StartCreate(ctx, pool.input(s.cluster), key)
		}
		if stuck := (*nodegroup.StatusError)(nil); errors.As(err, &stuck) && stuck.Status == types.NodegroupStatusDegraded {
			return belay.Progress{}, err // it is never rolled back, and may yet be mended
		}
		if err != nil && created.Seen { // the phase is stored first, or a restart would create it again
			status.Phase, status.Failure = RollingBack, problem(err)
			return belay.Progress{RetryAfter: time.Second}, nil
		}
		if !created.Done {
			return created.Progress, err
		}
		status.Phase = Ready
	case status.Phase == RollingBack:
		progress, err := s.groups.AbortCreate(ctx, s.cluster, pool.Name, key, func(o *nodegroup.CreateOptions) { o.Started = pool.CreationTimestamp.Time })
		if progress.Done {
			status.Phase = Failed
		} else if errors.Is(err, belay.ErrConflict) && !belay.Retryable(err) { // it was late, but is ACTIVE now
			status.Phase, status.Failure = Creating, Problem{}
		}
		return progress, err
	case status.Phase == Failed:
		return belay.Progress{Done: true}, nil
	}
	status.Instances = 0
	for _, group := range s.cache.Snapshot().Groups() {
		if group.Tags["eks:nodegroup-name"] == pool.Name {
			status.Instances += group.Capacity()
		}
	}
	return belay.Progress{RetryAfter: time.Minute}, nil
}

func problem(err error) Problem {
	if err == nil {
		return Problem{}
	}
	return Problem{Reason: belay.Code(err), Message: err.Error()}
}
