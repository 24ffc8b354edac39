package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestUndosAndLeftoversReachPrometheus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, registry := belaytest.New(), prometheus.NewRegistry()
		meter, err := newMeterProvider(registry)
		require.NoError(t, err)
		for _, keep := range []bool{false, true} {
			cloud.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
			groups := nodegroup.New(eks.NewFromConfig(cloud.Config()), func(o *nodegroup.Options) { o.MeterProvider = meter })
			_, err := groups.CreateNodegroup(t.Context(), gpuPool().input("prod"), func(o *nodegroup.CreateOptions) { o.KeepOnFailure = keep })
			require.Error(t, err)
		}

		require.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP belay_leftovers_total Changes named as left behind
# TYPE belay_leftovers_total counter
belay_leftovers_total{kind="node-group",op="create node group",state="kept"} 1
# HELP belay_undos_total Changes confirmed taken back
# TYPE belay_undos_total counter
belay_undos_total{kind="node-group",op="create node group"} 1
`), "belay_leftovers_total", "belay_undos_total"))
	})
}

func TestCacheAgeIsServedOnlyWhileTheCacheRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		meter, err := newMeterProvider(registry)
		require.NoError(t, err)
		cache, err := asg.NewCache(t.Context(), autoscaling.NewFromConfig(belaytest.New().Config()), asg.Selector{Names: []string{"web"}},
			func(o *asg.CacheOptions) { o.MeterProvider = meter })
		require.NoError(t, err)
		served := func() int {
			n, err := testutil.GatherAndCount(registry, "belay_cache_age_seconds")
			require.NoError(t, err)
			return n
		}

		ctx, stop := context.WithCancel(t.Context())
		ran := make(chan error)
		go func() { ran <- cache.Run(ctx) }()
		time.Sleep(time.Second)
		require.Equal(t, 1, served())
		stop()
		require.NoError(t, <-ran)
		require.Zero(t, served())
	})
}
