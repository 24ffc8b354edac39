// Package program is a user's program from before an upgrade. It may use only
// what the oldest release has, since the upgrade test links it to each release.
package program

import (
	"context"
	"reflect"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/nodegroup"
)

// Linked returns the import path of the belay that the program is linked to.
func Linked() string { return reflect.TypeFor[belay.Error]().PkgPath() }

// Cycle replaces every node of a group, and may raise its maximum.
func Cycle(ctx context.Context, cfg aws.Config, client kubernetes.Interface, group, key string, detach bool) error {
	cycles := cycle.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), client)
	_, err := cycles.Cycle(ctx, group, cycle.Selector{All: true}, func(o *cycle.CycleOptions) {
		o.Key, o.Detach, o.RaiseMax = key, detach, true
	})
	return err
}

// Create creates a node group.
func Create(ctx context.Context, cfg aws.Config, in *eks.CreateNodegroupInput, key string) error {
	_, err := nodegroup.New(eks.NewFromConfig(cfg)).CreateNodegroup(ctx, in, func(o *nodegroup.CreateOptions) { o.Key = key })
	return err
}

// Drain drains a node, with all that a cordon can add.
func Drain(ctx context.Context, client kubernetes.Interface, node, key string) error {
	_, err := drain.New(client).Drain(ctx, node, func(o *drain.DrainOptions) {
		o.Key, o.Taint, o.ExcludeFromLoadBalancers = key, true, true
	})
	return err
}
