package nodegroup_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestCancelledKeyedCreateKeepsItsGroupForTheNextCall(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		err := w.createUntil(time.Minute, keyed)
		require.ErrorIs(t, err, context.Canceled)
		require.True(t, belay.Retryable(err))
		requireLeft(t, err, belay.LeftKept)
		first := w.only(types.NodegroupStatusCreating)

		require.NoError(t, w.restarted().create(keyed))

		second := w.only(types.NodegroupStatusActive)
		require.Equal(t, first.ARN, second.ARN)
		require.Equal(t, map[string]string{"belay:key": first.Tags["belay:key"]}, second.Tags)
	})
}

func TestKeyedCreateOfAFinishedGroupReturnsIt(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, w.create(keyed))
		before := w.only(types.NodegroupStatusActive)
		in := input()
		slices.Reverse(in.Subnets)
		in.Labels = map[string]string{}

		got, err := w.CreateNodegroup(t.Context(), in, keyed)

		require.NoError(t, err)
		require.Equal(t, before.ARN, *got.NodegroupArn)
		require.Equal(t, before, w.only(types.NodegroupStatusActive))
	})
}

func TestFinishedGroupIsNotRolledBackByALaterCall(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, w.create(keyed))
		w.SetNodegroupStatus("prod", "gpu", "SOMETHING_NEW")
		requireLeft(t, w.create(keyed), belay.LeftKept)
		require.Empty(t, w.Calls(remove))
	})
}

func TestSameKeyWithOtherInputOrAnotherKeyIsRefused(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, w.create(keyed))
		in := input()
		in.Labels = map[string]string{"spot": ""}

		_, err := w.CreateNodegroup(t.Context(), in, keyed)

		requireNothingChanged(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "other input")
		requireNothingChanged(t, w.create(func(o *nodegroup.CreateOptions) { o.Key = "other" }), belay.ErrExists)
		w.only(types.NodegroupStatusActive)
	})
}

func TestEarlierCallDoesNotRollBackAGroupThatWasTakenOver(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		earlier := make(chan error)
		go func() { earlier <- w.create(keyed, timeout(time.Minute)) }()
		time.Sleep(30 * time.Second)

		require.NoError(t, w.restarted().create(keyed))

		require.ErrorIs(t, requireLeft(t, <-earlier, belay.LeftKept).Reason, belay.ErrConflict)
		require.Empty(t, w.Calls(remove))
	})
}

func TestKeyedGroupIsNotRolledBackUnseen(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Fail(describe))
		requireLeft(t, w.create(keyed, timeout(time.Minute), func(o *nodegroup.CreateOptions) { o.UndoTimeout = 2 * time.Minute }), belay.LeftFailed)
		require.Empty(t, w.Calls(remove), "another call may have taken it over")
	})
}

func TestRetryRollsBackTheFailedGroupThatItAdopts(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		require.Error(t, w.createUntil(time.Minute, keyed))
		w.requireRolledBack(w.restarted().create(keyed))
	})
}

func TestKeyedCreateWaitsOutAGroupBeingDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		old := w.addGPU()
		_, err := w.StartDelete(t.Context(), deleteInput())
		require.NoError(t, err)
		require.NoError(t, w.create(keyed))
		require.NotEqual(t, old.ARN, w.only(types.NodegroupStatusActive).ARN)
	})
}

func TestKeyedCreateThatMayNotTagFails(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny("eks:TagResource"))
		err := w.create(keyed)
		requireNothingChanged(t, err, belay.ErrDenied)
		require.ErrorContains(t, err, "eks:TagResource")
		require.Empty(t, w.Nodegroups())
	})
}

func TestLaggingReadDoesNotHideATakeover(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		earlier := make(chan error)
		go func() {
			earlier <- w.create(keyed, timeout(time.Minute), func(o *nodegroup.CreateOptions) {
				o.OnEvent = func(e belay.Event) {
					if e.Step == belay.StepUndo {
						w.Inject(belaytest.Stale(describe, time.Hour).Once())
					}
				}
			})
		}()
		time.Sleep(30 * time.Second)
		w.restarted().start()

		requireLeft(t, <-earlier, belay.LeftKept)
		require.Empty(t, w.Calls(remove))
	})
}
