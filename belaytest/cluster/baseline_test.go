package cluster_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func TestBaselineNamesOnlyWorkloadsThatAreWorseOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		old := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1})[0]
		c := cluster.New(cloud)
		c.AddWorkload(cluster.Workload{Name: "app", Replicas: 2})
		c.AddWorkload(cluster.Workload{Name: "agent", Kind: cluster.DaemonSet})
		c.AddWorkload(cluster.Workload{Name: "broken", State: cluster.CrashLooping})
		c.AddWorkload(cluster.Workload{Name: "bare", Kind: cluster.Unmanaged})
		c.AddWorkload(cluster.Workload{Name: "batch", Kind: cluster.Job, RunTime: time.Minute})
		c.AddWorkload(cluster.Workload{Name: "shrunk", Replicas: 3})
		c.AddWorkload(cluster.Workload{Name: "dropped"})
		baseline := c.Baseline()
		require.NoError(t, baseline.Check())

		c.ScaleWorkload("default/shrunk", 1)
		c.DeleteWorkload("default/dropped")
		cloud.Kill(old)
		require.ErrorContains(t, baseline.Check(), "ReplicaSet default/app has 0 Ready pods, not 2")
		time.Sleep(10 * time.Minute)
		require.NoError(t, baseline.Check(), "they run on the replacement")

		c.CrashPods(cluster.Crash{Workload: "agent"})
		cloud.ScaleOut("web")
		time.Sleep(10 * time.Minute)
		require.EqualError(t, baseline.Check(),
			"DaemonSet default/agent has 1 unready pods, not 0 [agent-ip-10-0-0-3.ec2.internal on ip-10-0-0-3.ec2.internal: CrashLoopBackOff]")
	})
}
