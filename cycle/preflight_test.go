package cycle_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/drain"
)

func dryRun(o *cycle.CycleOptions) { o.DryRun = true }

var outdated = cycle.Selector{Outdated: true}

func TestPlanWarnsOfWhatMayGoWrong(t *testing.T) {
	for reason, arrange := range map[cycle.WarningReason]func(*world){
		"":                      func(*world) {},
		cycle.WarnSingleReplica: func(w *world) { w.cluster.AddWorkload(cluster.Workload{Name: "lone"}) },
		cycle.WarnBudget:        func(w *world) { w.cluster.AddBudget(cluster.Budget{Workload: "app0", MinAvailable: "2"}) },
		cycle.WarnZone:          func(w *world) { w.UpdateGroup(group, func(g *belaytest.Group) { g.Max = 7 }) },
		cycle.WarnRefresh:       func(w *world) { w.StartInstanceRefresh(group) },
		cycle.WarnUnknown:       func(w *world) { w.Inject(belaytest.Deny("autoscaling:DescribeInstanceRefreshes")) },
		cycle.WarnSuspended: func(w *world) {
			w.UpdateGroup(group, func(g *belaytest.Group) { g.Suspended = []string{"AddToLoadBalancer", "ScheduledActions"} })
		},
		cycle.WarnDoNotDisrupt: func(w *world) {
			w.cluster.AddWorkload(cluster.Workload{Name: "shy", Replicas: 2, Edit: annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")})
		},
	} {
		inWorld(t, belaytest.Group{Desired: 6}, func(t *testing.T, w *world) {
			for _, app := range []string{"app0", "app1", "app2", "app3", "app4", "app5"} {
				w.cluster.ScaleWorkload("default/"+app, 2)
			}
			time.Sleep(time.Minute)
			arrange(w)
			plan, err := w.Cycle(t.Context(), group, all, dryRun)
			require.NoError(t, err)
			require.Subset(t, []cycle.WarningReason{reason}, reasons(plan), "%v", plan.Warnings)
			require.Equal(t, reason == "", len(plan.Warnings) == 0, reason)
			w.requireUnchanged()
		})
	}
}

func TestBudgetThatCanNeverAllowAnEvictionIsRefused(t *testing.T) {
	for _, never := range []cluster.Budget{{MaxUnavailable: "0"}, {MaxUnavailable: "0%"}, {MinAvailable: "100%"}} {
		inEveryForm(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, roll roller) {
			never.Workload = "app2"
			w.cluster.AddBudget(never)
			_, err := roll(all)
			require.ErrorIs(t, err, belay.ErrConflict)
			require.ErrorContains(t, err, "PodDisruptionBudget default/app2 allows no eviction")

			deleting := func(o *cycle.CycleOptions) { o.Drain = func(_ cycle.Node, d *drain.DrainOptions) { d.Delete = true } }
			for _, way := range []option{without(cycle.FeatureRefusals), deleting} {
				plan, err := roll(all, dryRun, way)
				require.NoError(t, err)
				require.Contains(t, reasons(plan), cycle.WarnBudget)
			}
			_, err = roll(cycle.Selector{Nodes: w.old[:2]}, dryRun)
			require.NoError(t, err)
			w.requireUnchanged()
		})
	}
}

func TestOldWarmPoolIsRefused(t *testing.T) {
	spec := belaytest.Group{Desired: 1, WarmPool: 2, Template: belaytest.Template{Name: "t", Version: "$Latest"}}
	inEveryForm(t, spec, func(t *testing.T, w *world, roll roller) {
		w.AddTemplateVersion("t", false)
		_, err := roll(outdated)
		require.ErrorIs(t, err, belay.ErrConflict)
		require.ErrorContains(t, err, "warm pool holds outdated instances")
		plan, err := roll(all, dryRun)
		require.NoError(t, err)
		require.Contains(t, reasons(plan), cycle.WarnWarmPool)
		w.requireUnchanged()
	})
}

func TestOutdatedFollowsAParameterOrSaysThatItCannotTell(t *testing.T) {
	template := belaytest.Template{Name: "t", Version: "1"}
	inEveryForm(t, belaytest.Group{Template: template}, func(t *testing.T, w *world, roll roller) {
		w.SetParameter("/image", "ami-1")
		w.SetImage(template, "resolve:ssm:/image")
		w.SetDesired(group, 1)
		time.Sleep(3 * time.Minute)
		w.SetParameter("/image", "ami-2")

		allow := w.Inject(belaytest.Deny("ec2:DescribeLaunchTemplateVersions"))
		report, err := roll(outdated)
		require.NoError(t, err)
		require.Contains(t, reasons(report), cycle.WarnUnknown)
		allow()
		report, err = roll(outdated)
		require.NoError(t, err)
		require.Len(t, report.Replaced, 1)
		time.Sleep(3 * time.Minute)
		require.Equal(t, "ami-2", w.Instance(w.Group(group).Instances[0]).Image)
	})
}

func TestUnknownFeatureAndImpossibleRecoveryAreRefused(t *testing.T) {
	inWorld(t, belaytest.Group{Desired: 2}, func(t *testing.T, w *world) {
		_, err := w.Cycle(t.Context(), group, all, without("zonez"))
		require.ErrorContains(t, err, `invalid Disable: "zonez"`)
		_, err = w.Remove(t.Context(), w.name(0), func(o *cycle.RemoveOptions) { o.MinReadyTime = time.Hour })
		require.ErrorContains(t, err, "invalid RecoveryTimeout")
		w.requireUnchanged()
	})
}

func TestReleasedRoleCompletesARollWithOneWarningForEachLack(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.name(0)})
		w.Inject(belaytest.AllowOnly(
			"kube:get nodes", "kube:list nodes", "kube:patch nodes", "kube:delete nodes", "kube:list pods", evict,
			"kube:list poddisruptionbudgets", "kube:get leases", "kube:create leases", writeLease,
			"autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeScalingActivities",
			"autoscaling:CreateOrUpdateTags", "autoscaling:DeleteTags", resize, terminate, detach, attach,
			"ec2:DescribeInstances", "ec2:CreateTags", "ec2:DeleteTags", "ec2:TerminateInstances",
		))
		w.sameProcess = true
		warnings := map[string]int{}
		_, err := roll(all, func(o *cycle.CycleOptions) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == belay.StepWarn && e.Err != nil {
					warnings[e.Message]++
				}
			}
		})
		require.NoError(t, err)
		require.Empty(t, w.survivors())
		require.Contains(t, warnings, "can't post Kubernetes Events")
		for message, times := range warnings {
			require.Equal(t, 1, times, message)
		}
	})
}

func TestPodThatMayNotBeRemovedFailsALaterBatchBeforeItBegins(t *testing.T) {
	inEveryForm(t, belaytest.Group{Desired: 2, Zones: oneZone}, func(t *testing.T, w *world, roll roller) {
		w.cluster.AddWorkload(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged, Node: w.name(1)})
		_, err := roll(all)
		require.ErrorIs(t, err, drain.ErrRefused)
		require.Equal(t, 1, len(w.Calls(resize))+len(w.Calls(detach)), "nothing was launched for the second node")
	})
}
