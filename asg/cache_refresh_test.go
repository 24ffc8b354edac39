package asg_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func TestFailedRefreshKeepsTheLastGoodSnapshot(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.Configure(func(o *belaytest.Options) { o.PageSize = 1 })
		cloud.AddGroup(belaytest.Group{Name: "api", Tags: map[string]string{"cluster": "prod"}})
		mend := cloud.Inject(belaytest.Fail(listGroups).Skip(1)) // the page that has web
		ctx, stop := context.WithCancel(t.Context())
		ran := make(chan error)
		go func() { ran <- cache.Run(ctx) }()

		time.Sleep(10 * time.Minute)
		require.ErrorContains(t, cache.Err(), "InternalFailure")
		require.Greater(t, cache.Snapshot().Age(), 10*time.Minute)
		require.Len(t, cache.Snapshot().Groups(), 1)
		requirePresence(t, cache, ids[0], asg.Present)

		mend()
		time.Sleep(2 * time.Minute)
		require.NoError(t, cache.Err())
		require.Less(t, cache.Snapshot().Age(), 70*time.Second)
		require.Len(t, cache.Snapshot().Groups(), 2)
		stop()
		require.NoError(t, <-ran)
	})
}

func TestRunThatStartsLateRefreshesAtOnce(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, _ []string) {
		added := cloud.ScaleOut("web")
		time.Sleep(time.Hour) // as a replica waits to be elected
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		require.NoError(t, cache.Run(ctx))
		requirePresence(t, cache, added, asg.Present)
	})
}

func TestNewCacheFailsOnADenial(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, _ *asg.Cache, _ []string) {
		cloud.Inject(belaytest.Deny(listGroups))
		_, err := asg.NewCache(t.Context(), autoscaling.NewFromConfig(cloud.Config()), asg.Selector{Names: []string{"web"}})
		require.ErrorIs(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, listGroups)
	})
}
