package asg_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func requireConfirmed(t *testing.T, cache *asg.Cache, id string, want asg.Presence) {
	t.Helper()
	got, err := cache.Confirm(t.Context(), id)
	require.NoError(t, err)
	require.Equal(t, want, got)
	requirePresence(t, cache, id, want)
}

func detach(t *testing.T, cloud *belaytest.Cloud, id string) {
	t.Helper()
	_, err := autoscaling.NewFromConfig(cloud.Config()).DetachInstances(t.Context(), &autoscaling.DetachInstancesInput{
		AutoScalingGroupName: aws.String("web"), InstanceIds: []string{id}, ShouldDecrementDesiredCapacity: aws.Bool(true),
	})
	require.NoError(t, err)
}

func attach(t *testing.T, cloud *belaytest.Cloud, id string) {
	t.Helper()
	_, err := autoscaling.NewFromConfig(cloud.Config()).AttachInstances(t.Context(), &autoscaling.AttachInstancesInput{
		AutoScalingGroupName: aws.String("web"), InstanceIds: []string{id},
	})
	require.NoError(t, err)
}

func TestConfirmAsksAWSAndShowsInTheCache(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		requireConfirmed(t, cache, "aws:///us-east-1a/fargate-ip-10-0-0-5", asg.NotEC2)
		requireConfirmed(t, cache, "", asg.Unknown)
		require.Empty(t, cloud.Calls(listMembers))

		cloud.ScaleIn(ids[0])
		time.Sleep(time.Minute)
		cloud.ScaleIn(ids[1])
		requireConfirmed(t, cache, ids[0], asg.Departed)
		requireConfirmed(t, cache, ids[1], asg.Leaving)
		requireConfirmed(t, cache, cloud.Instance(ids[2]).ProviderID(), asg.Present)
		requireConfirmed(t, cache, cloud.AddGroup(belaytest.Group{Name: "theirs", Desired: 1})[0], asg.Unknown)
		requireConfirmed(t, cache, cloud.AddInstance(nil), asg.Unknown)
	})
}

func TestConfirmedInstanceSurvivesStaleReads(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, _ []string) {
		young := cloud.ScaleOut("web")
		requireConfirmed(t, cache, young, asg.Present)
		cloud.Inject(belaytest.Stale("*", time.Minute))
		require.NoError(t, cache.Refresh(t.Context()))
		requireConfirmed(t, cache, young, asg.Present)
		require.Len(t, cache.Snapshot().Groups()[0].Instances, 4)
	})
}

func TestFailedConfirmCondemnsNothing(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.Inject(belaytest.Deny(listMembers))
		got, err := cache.Confirm(t.Context(), ids[0])
		require.ErrorIs(t, err, belay.ErrDenied)
		require.Equal(t, asg.Unknown, got)
		requirePresence(t, cache, ids[0], asg.Present)
	})
}

func TestConcurrentConfirmsShareCalls(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, _ []string) {
		cloud.SetDesired("web", 100)
		var callers sync.WaitGroup
		for _, id := range cloud.Group("web").Instances {
			callers.Go(func() {
				got, err := cache.Confirm(t.Context(), id)
				assert.NoError(t, err)
				assert.Equal(t, asg.Present, got)
			})
		}
		callers.Wait()
		require.Len(t, cloud.Calls(listMembers), 2)
	})
}

func TestOneCallerGivingUpDoesNotFailTheOthers(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		ctx, cancel := context.WithCancel(t.Context())
		cloud.Inject(belaytest.Before(listMembers, cancel))
		first := make(chan error, 1)
		go func() {
			_, err := cache.Confirm(ctx, ids[0])
			first <- err
		}()
		time.Sleep(time.Millisecond)
		cloud.ScaleIn(ids[1])
		requireConfirmed(t, cache, ids[1], asg.Leaving)
		require.ErrorIs(t, <-first, context.Canceled)
	})
}

func TestInstanceThatIsAttachedAgainCountsAgain(t *testing.T) {
	for _, refresh := range []bool{false, true} {
		watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
			detach(t, cloud, ids[0])
			requireConfirmed(t, cache, ids[0], asg.Leaving)
			time.Sleep(time.Minute)
			attach(t, cloud, ids[0])

			if refresh {
				require.NoError(t, cache.Refresh(t.Context()))
				requirePresence(t, cache, ids[0], asg.Present)
			}
			requireConfirmed(t, cache, ids[0], asg.Present)
			require.Len(t, cache.Snapshot().Groups()[0].Instances, 3)
		})
	}
}

func TestStaleListingDoesNotReviveADepartedInstance(t *testing.T) {
	for _, confirm := range []bool{true, false} {
		watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
			cloud.ScaleIn(ids[0])
			time.Sleep(40 * time.Second)
			if confirm {
				requireConfirmed(t, cache, ids[0], asg.Departed)
			} else {
				require.NoError(t, cache.Refresh(t.Context()))
			}
			cloud.Inject(belaytest.Stale(listGroups, time.Minute))
			require.NoError(t, cache.Refresh(t.Context()))
			requirePresence(t, cache, ids[0], asg.Departed)
		})
	}
}

func TestRefreshInFlightDoesNotReviveAConfirmedDeparture(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.Inject(belaytest.After(listGroups, func() {
			cloud.ScaleIn(ids[0])
			time.Sleep(40 * time.Second)
			requireConfirmed(t, cache, ids[0], asg.Departed)
		}).Once())
		require.NoError(t, cache.Refresh(t.Context()))
		requirePresence(t, cache, ids[0], asg.Departed)
	})
}

func TestDepartedInstanceThatIsAttachedAgainCountsAtOnce(t *testing.T) {
	for _, confirm := range []bool{true, false} {
		watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
			detach(t, cloud, ids[0])
			time.Sleep(40 * time.Second)
			requireConfirmed(t, cache, ids[0], asg.Departed)
			attach(t, cloud, ids[0])
			if confirm {
				requireConfirmed(t, cache, ids[0], asg.Present)
			}
			require.NoError(t, cache.Refresh(t.Context()))
			requirePresence(t, cache, ids[0], asg.Present)
			require.Len(t, cache.Snapshot().Groups()[0].Instances, 3)
		})
	}
}
