package asg_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

// kubernetes/autoscaler#10149
func TestTerminatingInstanceStopsCountingAndIsNeverRevived(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		refresh := func(faults ...belaytest.Fault) {
			defer cloud.Inject(faults...)()
			require.NoError(t, cache.Refresh(t.Context()))
		}
		cloud.ScaleIn(ids[0])
		refresh()
		requirePresence(t, cache, ids[0], asg.Leaving)
		refresh(belaytest.Stale("*", time.Hour))
		requirePresence(t, cache, ids[0], asg.Leaving)

		time.Sleep(time.Minute)
		refresh()
		requirePresence(t, cache, ids[0], asg.Departed)
		refresh(belaytest.Stale("*", time.Hour))
		require.False(t, cache.HasInstance(ids[0]))

		refresh()
		time.Sleep(time.Hour)
		refresh()
		requirePresence(t, cache, ids[0], asg.Unknown)
	})
}

func TestInstanceThatGoesBetweenRefreshesHasDeparted(t *testing.T) {
	for _, faults := range [][]belaytest.Fault{nil, {belaytest.Deny(listMembers)}} {
		watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
			cloud.Inject(faults...)
			cloud.ScaleIn(ids[0])
			time.Sleep(time.Minute)
			require.NoError(t, cache.Refresh(t.Context()))
			requirePresence(t, cache, ids[0], asg.Departed)
		})
	}
}

func TestStaleListingDoesNotMakeANewInstanceDepart(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, _ []string) {
		young := cloud.ScaleOut("web")
		require.NoError(t, cache.Refresh(t.Context()))
		cloud.Inject(belaytest.Stale(listGroups, time.Minute))
		require.NoError(t, cache.Refresh(t.Context()))
		requirePresence(t, cache, young, asg.Present)
		cloud.Inject(belaytest.Stale(listMembers, time.Minute))
		require.NoError(t, cache.Refresh(t.Context()))
		requirePresence(t, cache, young, asg.Unknown)
	})
}

func TestUntaggedGroupIsUnknownButDeletedGroupHasDeparted(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.UpdateGroup("web", func(g *belaytest.Group) { g.Tags = nil })
		require.NoError(t, cache.Refresh(t.Context()))
		requirePresence(t, cache, ids[0], asg.Unknown)
	})
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.DeleteGroup("web")
		require.NoError(t, cache.Refresh(t.Context()))
		requirePresence(t, cache, ids[0], asg.Departed)
	})
}

func TestTombstonesAreBounded(t *testing.T) {
	const instances = 10_050
	client := fleet(instances, instances)
	cache, err := asg.NewCache(t.Context(), client, fleetSelector())
	require.NoError(t, err)
	client.pages[0][0].Instances = nil
	require.NoError(t, cache.Refresh(t.Context()))

	remembered := 0
	for n := range instances {
		if cache.Lookup(fleetID(n)) == asg.Departed {
			remembered++
		}
	}
	require.Equal(t, 10_000, remembered)
}
