package sweeps

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/nodegroup"
)

func TestUpdateNodegroup(t *testing.T) {
	quickly := func(o *nodegroup.UpdateOptions) { o.Timeout = 10 * time.Minute }
	for name, update := range map[string]func(context.Context, *nodegroup.Updater) (nodegroup.Update, error){
		"scale": func(ctx context.Context, u *nodegroup.Updater) (nodegroup.Update, error) {
			return u.Scale(ctx, "prod", "gpu", types.NodegroupScalingConfig{MinSize: aws.Int32(3), MaxSize: aws.Int32(4)}, quickly)
		},
		"version": func(ctx context.Context, u *nodegroup.Updater) (nodegroup.Update, error) {
			in := &eks.UpdateNodegroupVersionInput{ClusterName: &gpu.Scope, NodegroupName: &gpu.ID, Version: aws.String("1.35")}
			return u.UpdateNodegroupVersion(ctx, in, quickly)
		},
	} {
		run(t, name, func(cloud *belaytest.Cloud) sweep.Operation {
			cloud.Configure(func(o *belaytest.Options) { o.NodegroupUpdateTime = 3 * time.Minute })
			cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "theirs"})
			cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
			return sweep.Operation{Run: func(ctx context.Context, p *belaytest.Process) error {
				_, err := update(ctx, nodegroup.NewUpdater(eks.NewFromConfig(p.Config()), func(o *nodegroup.Options) { o.PollInterval = time.Minute }))
				return err
			}}
		})
	}
}
