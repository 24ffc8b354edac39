package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const finalizer = "belay.example.com/node-group"

// reconciler keeps a pool's finalizer and status, around one step of its node group.
type reconciler struct {
	client client.Client
	steps  *steps
}

// Reconcile implements [reconcile.ObjectReconciler].
func (r *reconciler) Reconcile(ctx context.Context, pool *NodePool) (reconcile.Result, error) {
	deleting := !pool.DeletionTimestamp.IsZero()
	// The finalizer is stored before the first step, so no group is ever without one.
	if !deleting && controllerutil.AddFinalizer(pool, finalizer) {
		if err := r.client.Update(ctx, pool); err != nil {
			return reconcile.Result{}, err
		}
	}

	before := pool.Status
	pool.Status.Phase = cmp.Or(pool.Status.Phase, Creating)
	progress, err := r.steps.next(ctx, pool)
	if deleting && progress.Done {
		controllerutil.RemoveFinalizer(pool, finalizer)
		return reconcile.Result{}, client.IgnoreNotFound(r.client.Update(ctx, pool))
	}
	if pool.Status.LastError = problem(err); pool.Status != before {
		err = errors.Join(err, r.client.Status().Update(ctx, pool))
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: progress.RetryAfter}, nil
}

// input is the node group that the pool asks for.
func (p *NodePool) input(cluster string) *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{
		ClusterName: &cluster, NodegroupName: &p.Name,
		NodeRole: &p.Spec.NodeRole, Subnets: p.Spec.Subnets, InstanceTypes: p.Spec.InstanceTypes,
		ScalingConfig: &types.NodegroupScalingConfig{MinSize: aws.Int32(0), DesiredSize: &p.Spec.Size, MaxSize: &p.Spec.Size},
	}
}
