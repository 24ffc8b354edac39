package sweeps

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/inventory"
)

// prod returns the tags of what belongs to the cluster "prod".
func prod() map[string]string { return map[string]string{"kubernetes.io/cluster/prod": "owned"} }

func inventoryOf(p *belaytest.Process, c *cluster.Cluster) (*inventory.Manager, error) {
	cfg := p.Config()
	return inventory.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), inventory.Scope{Cluster: "prod"}, func(o *inventory.Options) {
		if o.EKS = eks.NewFromConfig(cfg); c != nil {
			o.Kubernetes = c.ClientFor(p)
		}
	})
}

func repairAll(c *cluster.Cluster) func(*inventory.RepairOptions) {
	return func(o *inventory.RepairOptions) {
		o.Kinds, o.Apply, o.MaxShare, o.Timeout = inventory.RepairableKinds(), true, 1, 20*time.Minute
		if c == nil {
			o.Kinds = []inventory.Kind{inventory.KindAbandonedNodegroup}
		}
	}
}

// janitor is every sweep's recovery: one pass of repairs. It keeps what it only reports.
func janitor(c *cluster.Cluster) func(context.Context, *belaytest.Process) ([]belay.Resource, error) {
	return func(ctx context.Context, p *belaytest.Process) (kept []belay.Resource, err error) {
		m, err := inventoryOf(p, c)
		if err != nil {
			return nil, err
		}
		report, err := m.Repair(ctx, repairAll(c))
		if report == nil {
			return nil, err
		}
		for _, f := range report.Findings {
			if f.Outcome == "" {
				kept = append(kept, f.Resource)
			}
		}
		return kept, err
	}
}

func TestRepair(t *testing.T) {
	run(t, "a deleted Node and a dead drain", func(cloud *belaytest.Cloud) sweep.Operation {
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 3, Tags: prod()})
		c := cluster.New(cloud, cluster.Strict, func(o *cluster.Options) {
			o.Join = func(i belaytest.Instance, _ *corev1.Node) bool { return i.Group == "web" }
		})
		cloud.AddGroup(belaytest.Group{Name: "theirs", Desired: 1, Tags: map[string]string{"kubernetes.io/cluster/prod-2": "owned"}})
		c.DeleteNode(c.NodeName(ids[0]))
		_, arranged := drain.New(c.Admin()).Cordon(context.Background(), c.NodeName(ids[1]), func(o *drain.DrainOptions) { o.Key, o.ExpireAfter = "dead", time.Minute })
		time.Sleep(time.Hour)

		var report *inventory.Report
		return sweep.Operation{
			Cluster: c, Recover: janitor(c),
			Run: func(ctx context.Context, p *belaytest.Process) error {
				m, err := inventoryOf(p, c)
				if err == nil {
					report, err = m.Repair(ctx, repairAll(c))
				}
				return err
			},
			Finished: func(r belay.Resource) bool {
				return report != nil && slices.ContainsFunc(report.Findings, func(f inventory.Finding) bool {
					return f.Resource.ID == r.ID && f.Outcome != inventory.OutcomeFailed && f.Outcome != inventory.OutcomeDeferred
				})
			},
			Check: func(error) error {
				if cloud.Group("web").Desired != 3 {
					return errors.New("the desired size has changed")
				}
				return arranged
			},
		}
	})
}
