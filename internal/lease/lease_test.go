package lease_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	client "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/internal/lease"
	"github.com/belay/belay/internal/observe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func inCluster(t *testing.T, test func(t *testing.T, cloud *belaytest.Cloud, read func() *lease.Lease)) {
	withHolder(t, func(t *testing.T, h *holder) { test(t, h.Cloud, h.read) })
}

// holder holds and reads the Lease "work".
type holder struct {
	*belaytest.Cloud
	t        *testing.T
	leases   client.LeaseInterface
	warnings []error
}

func withHolder(t *testing.T, test func(t *testing.T, h *holder)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New()
		test(t, &holder{Cloud: cloud, t: t, leases: cluster.New(cloud).Client().CoordinationV1().Leases("default")})
	})
}

func (h *holder) read() *lease.Lease {
	l, err := lease.Read(h.t.Context(), h.leases, "work")
	require.NoError(h.t, err)
	return l
}

func (h *holder) hold(ctx context.Context, work func(context.Context) error) error {
	op := observe.Observer{}.Reporter("hold", belay.Resource{}, func(e belay.Event) {
		if e.Step == belay.StepWarn {
			h.warnings = append(h.warnings, e.Err)
		}
	})
	return lease.Hold(ctx, op, h.leases, "work", time.Minute, work)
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
	withHolder(t, func(t *testing.T, h *holder) {
		require.NoError(t, h.hold(t.Context(), func(ctx context.Context) error {
			time.Sleep(10 * time.Minute)
			err := h.hold(ctx, nil)
			require.ErrorIs(t, err, lease.ErrTaken)
			require.ErrorContains(t, err, "default/work")
			require.True(t, belay.Retryable(err))
			return ctx.Err()
		}))
		require.False(t, h.read().Live())
	})
}

func TestHoldRetriesEveryCall(t *testing.T) {
	withHolder(t, func(t *testing.T, h *holder) {
		h.Inject(belaytest.Fail("kube:get leases").Times(2), belaytest.Fail("kube:create leases").Times(2), belaytest.Fail("kube:update leases").Times(2))
		require.NoError(t, h.hold(t.Context(), func(ctx context.Context) error {
			time.Sleep(110 * time.Second)
			h.Inject(belaytest.Fail("kube:update leases").Times(2))
			return ctx.Err()
		}))
		require.False(t, h.read().Live())
	})
}

func TestHoldCancelsItsWorkBeforeTheLeaseLapses(t *testing.T) {
	for _, reply := range []time.Duration{0, 15 * time.Second} {
		withHolder(t, func(t *testing.T, h *holder) {
			h.Inject(belaytest.Delay("kube:create leases", reply), belaytest.Fail("kube:update leases"))
			require.ErrorIs(t, h.hold(t.Context(), func(ctx context.Context) error {
				<-ctx.Done()
				require.Greater(t, time.Until(h.read().Expiry()), 19*time.Second)
				return context.Cause(ctx)
			}), belay.ErrConflict)
			require.Len(t, h.warnings, 1, "nor could it be released")
		})
	}
}

func TestHoldCancelsItsWorkAndYieldsOnceTheLeaseIsTaken(t *testing.T) {
	withHolder(t, func(t *testing.T, h *holder) {
		require.ErrorIs(t, h.hold(t.Context(), func(ctx context.Context) error {
			require.NoError(t, h.read().Take(ctx, time.Hour, "heir"))
			time.Sleep(10 * time.Minute)
			return context.Cause(ctx)
		}), lease.ErrTaken)
		require.True(t, h.read().Live())
		require.Equal(t, "heir", h.read().Note())
	})
}

func TestHoldKeepsTheLeaseWhileItsWorkIsSlowToStop(t *testing.T) {
	for name, fault := range map[string]func(h *holder, cancel func()) (mend func()){
		"after a cancellation":   func(_ *holder, cancel func()) func() { cancel(); return cancel },
		"after a failed renewal": func(h *holder, _ func()) func() { return h.Inject(belaytest.Fail("kube:update leases")) },
	} {
		t.Run(name, func(t *testing.T) {
			withHolder(t, func(t *testing.T, h *holder) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				require.NoError(t, h.hold(ctx, func(ctx context.Context) error {
					mend := fault(h, cancel)
					<-ctx.Done()
					mend()
					for range 100 {
						time.Sleep(5 * time.Second)
						require.True(t, h.read().Live())
					}
					return nil
				}))
				require.False(t, h.read().Live())
			})
		})
	}
}
