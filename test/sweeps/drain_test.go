package sweeps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/drain"
)

func thorough(o *drain.DrainOptions) {
	o.Timeout, o.UndoTimeout, o.Taint, o.ExcludeFromLoadBalancers = 2*time.Minute, time.Minute, true, true
}

// threeNodes has pods under a budget on n1, an admin's cordon on n2, and room on a third.
func threeNodes(cloud *belaytest.Cloud, minAvailable string) *cluster.Cluster {
	cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Tags: prod()})
	c := cluster.New(cloud, cluster.Strict)
	c.AddNode("n1")
	c.AddNode("n2", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	c.AddWorkload(cluster.Workload{Name: "web", Node: "n1", Replicas: 2})
	c.AddBudget(cluster.Budget{Workload: "web", MinAvailable: minAvailable})
	c.AddWorkload(cluster.Workload{Name: "job", Node: "n2"})
	c.AddWorkload(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
	return c
}

// emptied fails if a drain succeeded while a node had any pod but its DaemonSet's.
func emptied(c *cluster.Cluster, nodes ...string) func(error) error {
	return func(err error) error {
		for _, node := range nodes {
			if pods := c.PodsOn(node); err == nil && len(pods) != 1 {
				return fmt.Errorf("%s has %d pods after a successful drain", node, len(pods))
			}
		}
		return nil
	}
}

func TestDrain(t *testing.T) {
	for name, minAvailable := range map[string]string{"plain": "1", "blocked": "2"} {
		run(t, name, func(cloud *belaytest.Cloud) sweep.Operation {
			c := threeNodes(cloud, minAvailable)
			return sweep.Operation{
				Cluster: c, KeepsWorkloads: true, Recover: janitor(c), Check: emptied(c, "n1"),
				Run: func(ctx context.Context, p *belaytest.Process) error {
					_, err := drain.New(c.ClientFor(p)).Drain(ctx, "n1", thorough)
					return err
				},
			}
		})
	}

	run(t, "many", func(cloud *belaytest.Cloud) sweep.Operation {
		c := threeNodes(cloud, "1")
		var results []drain.Result
		return sweep.Operation{
			Cluster: c, KeepsWorkloads: true, Recover: janitor(c),
			Run: func(ctx context.Context, p *belaytest.Process) (err error) {
				results, err = drain.New(c.ClientFor(p)).DrainAll(ctx, []string{"n1", "n2"}, thorough)
				return err
			},
			Finished: func(r belay.Resource) bool {
				return slices.ContainsFunc(results, func(res drain.Result) bool { return res.Node == r.ID && res.Err == nil })
			},
			Check: func(err error) error {
				if !c.Node("n2").Spec.Unschedulable {
					return errors.New("the admin's cordon was lifted")
				}
				return emptied(c, "n1", "n2")(err)
			},
		}
	})

	run(t, "steps", func(cloud *belaytest.Cloud) sweep.Operation {
		c := threeNodes(cloud, "1")
		return sweep.Operation{
			Cluster: c, KeepsWorkloads: true, Recover: janitor(c), Check: emptied(c, "n1"),
			Run: func(ctx context.Context, p *belaytest.Process) error {
				m := drain.New(c.ClientFor(p))
				repeat := func(step func(context.Context, string, ...func(*drain.DrainOptions)) (drain.Status, error)) error {
					return reconcile(ctx, func(ctx context.Context) (belay.Progress, error) {
						status, err := step(ctx, "n1", thorough, func(o *drain.DrainOptions) { o.Key, o.ExpireAfter = "task", time.Hour })
						return status.Progress, err
					})
				}
				if err := repeat(m.Cordon); err != nil {
					return err
				}
				return having(belay.Resource{Kind: belay.KindCordon, ID: "n1"}, errors.Join(repeat(m.Evict), repeat(m.Uncordon)))
			},
		}
	})
}
