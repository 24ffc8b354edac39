package sweeps

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/nodegroup"
)

var gpu = belay.Resource{Kind: belay.KindNodegroup, Scope: "prod", ID: "gpu"}

func gpuInput() *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{ClusterName: &gpu.Scope, NodegroupName: &gpu.ID, NodeRole: aws.String("role"), Subnets: []string{"subnet-1"}}
}

func short(o *nodegroup.CreateOptions) { o.Timeout, o.UndoTimeout = 3*time.Minute, 3*time.Minute }

func keyed(o *nodegroup.CreateOptions) { o.Key = "task" }

// onNodegroups sweeps do in a quick EKS that has a bystander.
func onNodegroups(t *testing.T, name string, arrange func(*belaytest.Cloud), do func(context.Context, *nodegroup.Manager) error) {
	run(t, name, func(cloud *belaytest.Cloud) sweep.Operation {
		cloud.Configure(func(o *belaytest.Options) {
			o.NodegroupCreateTime, o.NodegroupDeleteTime = 15*time.Second, 15*time.Second
		})
		cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "theirs"})
		if arrange != nil {
			arrange(cloud)
		}
		return sweep.Operation{
			Run: func(ctx context.Context, p *belaytest.Process) error {
				return do(ctx, nodegroup.New(eks.NewFromConfig(p.Config())))
			},
			Recover: janitor(nil),
		}
	})
}

func creating(opts ...func(*nodegroup.CreateOptions)) func(context.Context, *nodegroup.Manager) error {
	return func(ctx context.Context, m *nodegroup.Manager) error {
		_, err := m.CreateNodegroup(ctx, gpuInput(), append(opts, short)...)
		return err
	}
}

func createFails(cloud *belaytest.Cloud) {
	cloud.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "no nodes")
}

func gpuWith(status types.NodegroupStatus, tags map[string]string) func(*belaytest.Cloud) {
	return func(cloud *belaytest.Cloud) {
		cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: status, Tags: tags})
	}
}

func TestCreateNodegroup(t *testing.T) {
	onNodegroups(t, "plain", nil, creating())
	onNodegroups(t, "keyed", nil, creating(keyed))
	onNodegroups(t, "fails", createFails, creating())
	onNodegroups(t, "fails on the harsher EKS", func(cloud *belaytest.Cloud) {
		createFails(cloud)
		cloud.Configure(func(o *belaytest.Options) { o.IgnoreRequestTokens, o.RefuseBusyDelete = true, true })
	}, creating(keyed))
	onNodegroups(t, "fails and is kept", createFails, creating(func(o *nodegroup.CreateOptions) { o.KeepOnFailure = true }))
	onNodegroups(t, "name taken", gpuWith(types.NodegroupStatusCreateFailed, nil), creating())

	run(t, "keyed and retried", func(cloud *belaytest.Cloud) sweep.Operation {
		cloud.Configure(func(o *belaytest.Options) { o.NodegroupCreateTime = 15 * time.Second })
		create := func(ctx context.Context, p *belaytest.Process) error {
			return creating(keyed)(ctx, nodegroup.New(eks.NewFromConfig(p.Config())))
		}
		return sweep.Operation{Run: create, Successor: create, Check: func(err error) error { return err }}
	})

	onNodegroups(t, "steps", createFails, func(ctx context.Context, m *nodegroup.Manager) error {
		began, started := time.Now(), false
		since := func(o *nodegroup.CreateOptions) { o.Started = began }
		err := reconcile(ctx, func(ctx context.Context) (belay.Progress, error) {
			progress, err := m.StartCreate(ctx, gpuInput(), keyed, short, since)
			started = started || progress.Seen
			return progress.Progress, err
		})
		if err == nil {
			return nil
		}
		abortErr := reconcile(context.WithoutCancel(ctx), func(ctx context.Context) (belay.Progress, error) {
			return m.AbortCreate(ctx, "prod", "gpu", keyed, since)
		})
		if abortErr == nil {
			return errors.New("aborted") // which claims that nothing is left
		}
		if started {
			err = having(gpu, err)
		}
		return errors.Join(err, abortErr)
	})
}

func TestDeleteNodegroup(t *testing.T) {
	in := &eks.DeleteNodegroupInput{ClusterName: &gpu.Scope, NodegroupName: &gpu.ID}
	quickly := func(o *nodegroup.DeleteOptions) { o.Timeout = 3 * time.Minute }
	onNodegroups(t, "plain", gpuWith("", nil), func(ctx context.Context, m *nodegroup.Manager) error {
		return m.DeleteNodegroup(ctx, in, quickly)
	})
	onNodegroups(t, "steps", gpuWith("", nil), func(ctx context.Context, m *nodegroup.Manager) error {
		start := func(ctx context.Context) (belay.Progress, error) {
			_, err := m.StartDelete(ctx, in)
			return belay.Progress{Done: true}, err
		}
		if err := reconcile(ctx, start); err != nil {
			return err
		}
		return having(gpu, reconcile(ctx, func(ctx context.Context) (belay.Progress, error) { return m.CheckDelete(ctx, "prod", "gpu") }))
	})
	abandoned := map[string]string{"belay:create": "v1:op=create:attempt=dead:until=19990101T000000Z"}
	onNodegroups(t, "recover", gpuWith(types.NodegroupStatusCreateFailed, abandoned), func(ctx context.Context, m *nodegroup.Manager) error {
		_, err := m.Recover(ctx, "prod", "gpu", quickly)
		return err
	})
}
