package cycle_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
)

// requireNoRebalance requires that AWS has had no cause to rebalance the group, and has none.
func (w *world) requireNoRebalance() {
	time.Sleep(5 * time.Minute)
	in := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: aws.String(group)}
	out, err := autoscaling.NewFromConfig(w.NewProcess().Config()).DescribeScalingActivities(context.Background(), in)
	require.NoError(w.t, err)
	for _, activity := range out.Activities {
		require.NotContains(w.t, aws.ToString(activity.Cause), "balancing")
	}
}

// freelawproject/courtlistener#3245
func TestPodWithAZonalVolumeEndsRunning(t *testing.T) {
	for seed := range *seeds / 2 {
		for name, spec := range map[string]belaytest.Group{"room": {Desired: 3}, "room for one": {Desired: 3, Max: 4}, "one node": {Desired: 1}} {
			t.Run(fmt.Sprint(name, " seed ", seed), func(t *testing.T) {
				inEveryForm(t, spec, func(t *testing.T, w *world, roll roller) {
					chosen, zones := len(w.old)/2, w.zones()
					w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: true, Node: w.name(chosen)})
					report, err := roll(cycle.Selector{Nodes: w.old[chosen : chosen+1]})
					require.NoError(t, err)
					require.Contains(t, reasons(report), cycle.WarnZone)
					require.Len(t, w.podsOf("db"), 1)
					require.Len(t, w.Calls(evict), 2, "no pod was moved to a replacement that was then given back")
					w.requireTidy()
					require.Equal(t, zones, w.zones())
					w.requireNoRebalance()
				}, seeded(seed))
			})
		}
	}
}

func TestZonesEndAsTheyBeganWhicheverWayAWSBreaksTies(t *testing.T) {
	for seed := range *seeds {
		batch, room := 1+int(seed%3), []int{0, 100}[seed%2]
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inEveryForm(t, belaytest.Group{Desired: 6, Max: 6 + batch + room}, func(t *testing.T, w *world, roll roller) {
				zones := w.zones()
				_, err := roll(all, batchOf(batch))
				require.NoError(t, err)
				require.Equal(t, zones, w.zones())
				w.requireNoRebalance()
				w.requireTidy()
				require.Empty(t, w.survivors())
			}, seeded(seed))
		})
	}
}

func TestNodesOfOneZoneAreReplacedInIt(t *testing.T) {
	for _, room := range []int{2, 100} {
		inEveryForm(t, belaytest.Group{Desired: 6, Max: 6 + room}, func(t *testing.T, w *world, roll roller) {
			zones := w.zones()
			report, err := roll(cycle.Selector{Nodes: []string{w.old[1], w.old[4]}}, batchOf(2))
			require.NoError(t, err)
			require.Len(t, report.Replaced, 2)
			require.Equal(t, zones, w.zones())
			require.Len(t, w.Calls(evict), 2)
			w.requireNoRebalance()
			w.requireTidy()
		})
	}
}

func TestZoneWithNoCapacityKeepsItsNode(t *testing.T) {
	for _, most := range []int{4, 100} {
		inEveryForm(t, belaytest.Group{Desired: 3, Max: most}, func(t *testing.T, w *world, roll roller) {
			zone := w.Instance(w.old[1]).Zone
			w.ExhaustZone(zone)
			_, err := roll(cycle.Selector{Nodes: w.old[1:2]})
			require.ErrorIs(t, err, belay.ErrConflict)
			require.ErrorContains(t, err, "in its zone, "+zone)
			require.Empty(t, belay.Leftovers(err))
			require.Empty(t, w.Calls(evict))
			w.requireTidy()
			require.Equal(t, w.old, w.survivors())
		})
	}
}

func TestLoneNodeMovesToAnotherZoneOnlyIfNoPodMinds(t *testing.T) {
	for _, volume := range []bool{false, true} {
		inWorld(t, belaytest.Group{Desired: 1, Max: 2}, func(t *testing.T, w *world) {
			w.cluster.AddWorkload(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Volume: volume})
			_, err := w.Cycle(t.Context(), group, all)
			if w.requireTidy(); volume {
				require.ErrorContains(t, err, "takes more launches, but workers is full")
				require.Empty(t, w.Calls(evict))
			} else {
				require.NoError(t, err)
			}
		})
	}
}

func TestMixedWeightsCostNoNodeUndrained(t *testing.T) {
	spec := belaytest.Group{
		Desired: 12, Template: belaytest.Template{Name: "t"},
		Overrides: []belaytest.Override{{Type: "m5.large", Weight: 2}, {Type: "m5.xlarge", Weight: 3}},
	}
	for seed := range *seeds / 2 {
		for _, bad := range []bool{false, true} {
			t.Run(fmt.Sprint("seed ", seed, " bad ", bad), func(t *testing.T) {
				inEveryForm(t, spec, func(t *testing.T, w *world, roll roller) {
					w.floor = 0 // it counts instances, not their weights
					if bad {
						w.cluster.CrashPods(cluster.Crash{})
					}
					before := w.cluster.Baseline()
					_, err := roll(all)
					w.requireNoMarks()
					require.NoError(t, before.Check())
					if bad {
						require.ErrorIs(t, err, cycle.ErrNotRecovered)
						require.Equal(t, w.old, w.survivors())
					} else {
						require.Empty(t, w.survivors(), "%v", err)
					}
					// The last replacement can overshoot by a whole instance, which AWS would take undrained.
					if w.Group(group).Desired != 12 {
						require.False(t, bad)
						require.Equal(t, []belay.Kind{belay.KindCapacity}, leftKinds(err))
					}
				}, seeded(seed))
			})
		}
	}
}

func TestNodeThatTheFirstReleaseHadCordonedStaysInItsBatch(t *testing.T) {
	for seed := range *seeds {
		inWorld(t, belaytest.Group{Desired: 3}, func(t *testing.T, w *world) {
			w.crash(belaytest.Crash(evict), keyed, without(cycle.FeatureZones, cycle.FeatureTaint, cycle.FeatureWorkloads))
			w.setNote(t, strings.ReplaceAll(w.lease(t).Annotations["belay/note"], `,"draining":true`, ""))
			_, err := w.CheckCycle(t.Context(), group, keyed)
			require.NoError(t, err)
			_, err = w.drive((*cycle.Manager).AbortCycle)
			require.NoError(t, err)
			w.requireTidy()
		}, seeded(seed))
	}
}
