package asg_test

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func TestChangesShowUntilThereIsANewerListing(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 3}, func(t *testing.T, w scaling) {
		_, err := w.scaler.Terminate(t.Context(), "web", w.ids[:1], decrement)
		require.NoError(t, err)
		_, err = w.scaler.Protect(t.Context(), "web", w.ids[1:2])
		require.NoError(t, err)
		young := w.ScaleOut("web")
		requireConfirmed(t, w.cache, young, asg.Present)

		time.Sleep(10 * time.Minute)
		_, err = w.scaler.Protect(t.Context(), "web", w.ids[2:])
		require.NoError(t, err)
		requirePresence(t, w.cache, w.ids[0], asg.Leaving)
		requirePresence(t, w.cache, young, asg.Present)
		require.Equal(t, 2, w.cached().Desired)
		require.True(t, w.cached().Instances[1].Protected)

		require.NoError(t, w.cache.Refresh(t.Context()))
		requirePresence(t, w.cache, w.ids[0], asg.Departed)
		require.Equal(t, 3, w.cached().Desired)
	})
}

func TestCacheThatIsNeverRefreshedDoesNotGrowForEver(t *testing.T) {
	withScaler(t, belaytest.Group{Max: 2000}, func(t *testing.T, w scaling) {
		w.SetDesired("web", 1001)
		var callers sync.WaitGroup
		for _, id := range w.Group("web").Instances {
			callers.Go(func() {
				_, err := w.cache.Confirm(t.Context(), id)
				assert.NoError(t, err)
			})
		}
		callers.Wait()
		require.Len(t, w.cached().Instances, 1001)

		time.Sleep(5 * time.Minute)
		requireConfirmed(t, w.cache, w.ScaleOut("web"), asg.Present)
		require.Len(t, w.cached().Instances, 1)
	})
}
