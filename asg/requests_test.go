package asg_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

// Each call of each operation gets each fault once.
func TestEveryRequestOutlivesAHangExpiredCredentialsOrABusyGroup(t *testing.T) {
	workflow := func(t *testing.T, w scaling) {
		ctx := t.Context()
		_, err := w.scaler.Increase(ctx, "web", 1)
		require.NoError(t, err)
		_, err = w.scaler.Protect(ctx, "web", w.ids[:1])
		require.NoError(t, err)
		_, err = w.scaler.Terminate(ctx, "web", []string{w.ids[1], fleetID(0)}, func(o *asg.TerminateOptions) { o.IgnoreNotFound = true })
		require.NoError(t, err)
		require.NoError(t, w.cache.Refresh(ctx))
		_, err = w.cache.Confirm(ctx, w.ids[0])
		require.NoError(t, err)
		require.Equal(t, 3, w.desired())
		require.True(t, w.Instance(w.ids[0]).Protected)
		require.NotContains(t, w.survivors(), w.ids[1])
	}
	var calls int
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		workflow(t, w)
		calls = len(w.Calls("*"))
	})
	for name, fault := range map[string]belaytest.Fault{"hang": belaytest.Hang("*"), "expiry": belaytest.Expire("*"), "busy": belaytest.Busy("*")} {
		for n := range calls {
			t.Run(fmt.Sprint(name, n), func(t *testing.T) {
				withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
					w.Inject(fault.Skip(n).Once())
					workflow(t, w)
				})
			})
		}
	}
}

func TestGiveUpRetriesARefusedWrite(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.Busy(resizeCall), belaytest.Expire(resizeCall)} {
		withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
			w.FailLaunches("web", 0, "no capacity")
			w.SetDesired("web", 3)
			w.Inject(fault.Once())
			_, err := w.scaler.GiveUp(t.Context(), "web", 1)
			require.NoError(t, err)
			require.Equal(t, 2, w.desired())
		})
	}
}

func TestNoStepBlocksOnARequestThatNeverAnswers(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Hang("*"))
		ctx, began := t.Context(), time.Now()
		check := func(_ any, err error) {
			t.Helper()
			require.ErrorIs(t, err, belay.ErrTimeout)
			require.True(t, belay.Retryable(err), err)
			require.Less(t, time.Since(began), 31*time.Second)
			began = time.Now()
		}
		check(w.scaler.Group(ctx, "web"))
		check(w.scaler.LaunchFailures(ctx, "web", began))
		check(w.scaler.StartIncrease(ctx, "web", 1))
		check(w.scaler.CheckIncrease(ctx, asg.Increase{Resize: asg.Resize{Group: "web", From: 2, To: 3}}))
		check(w.scaler.StartTerminate(ctx, "web", w.ids))
	})
}

func TestCredentialsThatNeverRefreshAreNamed(t *testing.T) {
	withScaler(t, belaytest.Group{Desired: 2}, func(t *testing.T, w scaling) {
		w.Inject(belaytest.Expire("*"))
		began := time.Now()
		_, err := w.scaler.Increase(t.Context(), "web", 1)
		require.ErrorContains(t, err, "credentials have expired")
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Less(t, time.Since(began), 3*time.Minute)
	})
}

// silent answers listings with neither a reply nor an error, once it has a listing no more.
type silent struct{ *listing }

func (s *silent) DescribeAutoScalingGroups(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, _ ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	if s.pages == nil {
		return nil, nil
	}
	return s.listing.DescribeAutoScalingGroups(ctx, in)
}

func TestEmptyReplyIsNotAnEmptyListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &silent{fleet(1, 1)}
		cache, err := asg.NewCache(t.Context(), client, fleetSelector())
		require.NoError(t, err)
		client.pages = nil
		require.ErrorContains(t, cache.Refresh(t.Context()), "the reply is empty")
		require.True(t, cache.HasInstance(fleetID(0)))
	})
}
