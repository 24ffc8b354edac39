package lease_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/internal/lease"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func inCluster(t *testing.T, test func(t *testing.T, cloud *belaytest.Cloud, read func() *lease.Lease)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		leases := cluster.New(cloud).Client().CoordinationV1().Leases("default")
		test(t, cloud, func() *lease.Lease {
			l, err := lease.Read(t.Context(), leases, "work")
			require.NoError(t, err)
			return l
		})
	})
}

func TestOnlyTheFirstOfTwoWritersHolds(t *testing.T) {
	inCluster(t, func(t *testing.T, _ *belaytest.Cloud, read func() *lease.Lease) {
		first, second := read(), read()
		require.NoError(t, first.Take(t.Context(), time.Minute, "one"))
		require.ErrorIs(t, second.Take(t.Context(), time.Minute, "two"), lease.ErrTaken)
		require.True(t, read().Live())

		time.Sleep(time.Minute)
		heir := read()
		require.False(t, heir.Live())
		require.Equal(t, "one", heir.Note())
		require.NoError(t, heir.Take(t.Context(), time.Minute, "three"))
		require.ErrorIs(t, first.Take(t.Context(), time.Minute, "late"), belay.ErrConflict)
		require.NoError(t, first.Release(t.Context(), ""))
		require.Equal(t, "three", read().Note())
	})
}

func TestWritesCanBeRepeatedAfterALostReply(t *testing.T) {
	inCluster(t, func(t *testing.T, cloud *belaytest.Cloud, read func() *lease.Lease) {
		l := read()
		for _, action := range []string{"kube:create leases", "kube:update leases"} {
			cloud.Inject(belaytest.LoseReply(action).Once())
			require.Error(t, l.Take(t.Context(), time.Minute, "lost"))
			require.NoError(t, l.Take(t.Context(), time.Minute, action))
			require.Equal(t, action, read().Note())
		}
	})
}

func TestHoldRenewsExcludesAndReleases(t *testing.T) {
	inCluster(t, func(t *testing.T, _ *belaytest.Cloud, read func() *lease.Lease) {
		require.NoError(t, read().Hold(t.Context(), time.Minute, func(ctx context.Context) error {
			time.Sleep(10 * time.Minute)
			require.ErrorIs(t, read().Hold(ctx, time.Minute, nil), lease.ErrTaken)
			return ctx.Err()
		}))
		require.False(t, read().Live())
	})
}

func TestHoldCancelsItsWorkBeforeTheLeaseLapses(t *testing.T) {
	inCluster(t, func(t *testing.T, cloud *belaytest.Cloud, read func() *lease.Lease) {
		cloud.Inject(belaytest.Fail("kube:update leases"))
		require.ErrorIs(t, read().Hold(t.Context(), time.Minute, func(ctx context.Context) error {
			<-ctx.Done()
			require.True(t, read().Live())
			return context.Cause(ctx)
		}), belay.ErrConflict)
	})
}
