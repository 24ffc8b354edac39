package inventory_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/inventory"
)

// aws/containers-roadmap#1811
func TestWatchedDeletionRepairsANewGroupOfOne(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.AddGroup(belaytest.Group{Name: "workers", Desired: 1, Tags: owned("prod")})[0]
		w.run()
		w.deleteNodes(id)
		time.Sleep(time.Hour)
		require.False(t, w.running(id))
		require.Equal(t, []string{terminate}, w.writes(time.Time{}))
		require.Equal(t, 1, w.Group("workers").Desired)
		require.Len(t, w.kube.Nodes(), 1)
	})
}

func TestInstanceOutlivesThePodsOfItsMissingNode(t *testing.T) {
	setUp := func(w *world, grace time.Duration) string {
		id := w.workers(2)[0]
		w.run(func(o *inventory.Options) { o.Run.Repair.PodGrace = grace })
		w.deleteNodes(id)
		time.Sleep(70 * time.Second)
		w.lingerPod(w.kube.NodeName(id))
		time.Sleep(230 * time.Second)
		require.True(w.t, w.running(id))
		return id
	}
	inCase(t, "until they are gone", func(t *testing.T, w *world) {
		id := setUp(w, 20*time.Minute)
		require.NoError(t, w.kube.Admin().CoreV1().Pods("default").Delete(t.Context(), "lingering", *metav1.NewDeleteOptions(0)))
		time.Sleep(10 * time.Second)
		require.False(t, w.running(id))
	})
	inCase(t, "or the grace has passed", func(t *testing.T, w *world) {
		id := setUp(w, 6*time.Minute)
		time.Sleep(70 * time.Second)
		require.False(t, w.running(id))
	})
}

func TestUnnamedNodesPodsGetTheWholeGrace(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.deleteNodes(w.workers(2)[0])
		began := time.Now()
		w.repair(func(o *inventory.RepairOptions) { o.PodGrace = 10 * time.Minute })
		require.WithinRange(t, w.Calls(terminate)[0].At, began.Add(10*time.Minute), began.Add(11*time.Minute))
	})
}

func TestDeletionDuringABrokenWatchIsStillSeen(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(1)[0]
		w.run()
		mend := w.Inject(belaytest.Fail("kube:watch nodes"))
		w.kube.CloseWatches()
		time.Sleep(time.Second)
		w.deleteNodes(id)
		w.kube.Compact()
		time.Sleep(10 * time.Second)
		mend()
		time.Sleep(3 * time.Minute)
		require.False(t, w.running(id))
	})
}

func TestKubeletThatRegistersAgainKeepsItsInstance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(1)[0]
		w.run()
		w.deleteNodes(id)
		time.Sleep(time.Minute)
		w.register(id)
		time.Sleep(time.Hour)
		require.Empty(t, w.writes(time.Time{}))
	})
}

func TestStreamOfDeletionsDoesNotLiftTheCap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		ids := w.workers(10)
		w.run(func(o *inventory.Options) { o.Run.Interval = time.Hour })
		for _, id := range ids {
			w.deleteNodes(id)
			time.Sleep(10 * time.Second)
		}
		time.Sleep(30 * time.Minute)
		require.Len(t, w.Calls(terminate), 1)
	})
}

func TestTrickleOfDeletionsDoesNotLiftTheCap(t *testing.T) {
	for _, most := range []int{1, 3} {
		inWorld(t, func(t *testing.T, w *world) {
			ids := w.workers(10)
			w.run(func(o *inventory.Options) {
				o.Run.Interval, o.Run.Repair.MaxRepairs, o.Run.Repair.MaxShare = time.Hour, most, 1
			})
			for _, id := range ids[:8] {
				w.deleteNodes(id)
				time.Sleep(3 * time.Minute)
			}
			require.Len(t, w.Calls(terminate), most)
			time.Sleep(time.Hour)
			require.Len(t, w.Calls(terminate), 2*most, "an interval later there is room again")
		})
	}
}

func TestPassThatRepairedNothingLeavesRunWatchful(t *testing.T) {
	inCase(t, "a dry run over its cap", func(t *testing.T, w *world) {
		ids := w.workers(4)
		w.deleteNodes(ids[0], ids[1])
		reports := make(chan *inventory.Report, 100)
		w.run(func(o *inventory.Options) {
			o.Run.Interval, o.Run.Repair.Apply = time.Hour, false
			o.Run.OnReport = func(r *inventory.Report, _ error) { reports <- r }
		})
		require.Equal(t, 1, outcomes(<-reports)[inventory.OutcomeDeferred])
		w.deleteNodes(ids[2])
		time.Sleep(time.Minute)
		require.Len(t, reports, 1)
	})
	inCase(t, "another process had the Lease", func(t *testing.T, w *world) {
		ids := w.workers(4)
		w.deleteNodes(ids[0])
		w.Inject(belaytest.CrashAfter("kube:create leases").Once())
		_, err := w.manager().Repair(t.Context(), everything)
		require.Error(t, err)
		w.run(func(o *inventory.Options) { o.Run.Interval = time.Hour })
		time.Sleep(3 * time.Minute)
		require.Empty(t, w.Calls(terminate))

		w.deleteNodes(ids[1])
		time.Sleep(3 * time.Minute)
		require.Len(t, w.Calls(terminate), 1)
	})
}

func TestRunOutlastsAnOutage(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		failures := make(chan error, 100)
		w.run(func(o *inventory.Options) {
			o.Run.OnReport = func(r *inventory.Report, err error) {
				if r == nil {
					failures <- err
				}
			}
		})
		mend := w.Inject(belaytest.Deny("ec2:*"))
		w.deleteNodes(id)
		time.Sleep(10 * time.Minute)
		require.ErrorIs(t, <-failures, belay.ErrDenied)
		require.True(t, w.running(id))

		mend()
		time.Sleep(10 * time.Minute)
		require.False(t, w.running(id))
	})
}

func TestRunFailsAtOnceWithoutItsPermissions(t *testing.T) {
	for _, action := range []string{"kube:watch nodes", "ec2:DescribeInstances"} {
		inCase(t, action, func(t *testing.T, w *world) {
			w.Inject(belaytest.Deny(action))
			require.ErrorIs(t, w.manager().Run(t.Context()), belay.ErrDenied)
		})
	}
}

func TestRunOnlyScansByDefault(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.workers(2)[0]
		reports := make(chan *inventory.Report, 100)
		w.run(func(o *inventory.Options) {
			o.Run = inventory.RunOptions{OnReport: func(r *inventory.Report, _ error) { reports <- r }}
		})
		require.Empty(t, (<-reports).Findings)
		w.deleteNodes(id)
		require.Equal(t, []string{"instance-without-node " + id}, summary(<-reports))
		time.Sleep(time.Hour)
		require.Empty(t, w.writes(time.Time{}))
	})
}
