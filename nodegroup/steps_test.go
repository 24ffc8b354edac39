package nodegroup_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// drive repeats a step, each time in a new process, until it is done or fails for good.
func (w world) drive(step func(world) (belay.Progress, error)) error {
	for range 1000 {
		began := time.Now()
		progress, err := step(w.restarted())
		require.Less(w.t, time.Since(began), time.Second, "a step must not wait")
		switch {
		case belay.Retryable(err):
			progress.RetryAfter = 5 * time.Second
		case err != nil || progress.Done:
			return err
		}
		require.Positive(w.t, progress.RetryAfter)
		time.Sleep(progress.RetryAfter)
	}
	w.t.Fatal("the steps never ended")
	return nil
}

func (w world) start() {
	progress, err := w.StartCreate(w.t.Context(), input(), keyed)
	require.NoError(w.t, err)
	require.True(w.t, progress.Seen)
}

func checking(opts ...func(*nodegroup.CreateOptions)) func(world) (belay.Progress, error) {
	return func(w world) (belay.Progress, error) {
		progress, err := w.CheckCreate(w.t.Context(), "prod", "gpu", append(opts, keyed)...)
		return progress.Progress, err
	}
}

func aborting(opts ...func(*nodegroup.CreateOptions)) func(world) (belay.Progress, error) {
	now := time.Now()
	return func(w world) (belay.Progress, error) {
		return w.AbortCreate(w.t.Context(), "prod", "gpu", append(opts, keyed, func(o *nodegroup.CreateOptions) { o.Started = now })...)
	}
}

func TestStepsCreateAGroupFromAnyProcess(t *testing.T) {
	starting := func(w world) (belay.Progress, error) {
		progress, err := w.StartCreate(w.t.Context(), input(), keyed)
		return progress.Progress, err
	}
	for _, step := range []func(world) (belay.Progress, error){checking(), starting} {
		simulate(t, func(t *testing.T, w world) {
			w.start()
			require.NoError(t, w.drive(step))
			require.NotContains(t, w.only(types.NodegroupStatusActive).Tags, "belay:create")
		})
	}
}

func TestFailedCheckNamesTheGroupAndAbortRemovesIt(t *testing.T) {
	eitherWay(t, refuseBusyDelete, func(t *testing.T, w world) {
		w.failCreate()
		w.start()

		err := w.drive(checking())

		requireLeft(t, err, belay.LeftKept)
		require.ErrorContains(t, err, "NodeCreationFailure")
		require.Empty(t, w.Calls(remove))
		require.NoError(t, w.drive(aborting()))
		require.Empty(t, w.Nodegroups())
		require.Len(t, w.Calls(remove), 1)
	})
}

func TestCheckTimesOut(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.start()
		err := w.drive(checking(timeout(time.Minute)))
		require.ErrorIs(t, err, belay.ErrTimeout)
		requireLeft(t, err, belay.LeftKept)
	})
}

func TestStepWhoseContextEndsUndoesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		w.Inject(belaytest.After(create, cancel).Once())

		_, err := w.StartCreate(ctx, input(), keyed)

		requireLeft(t, err, belay.LeftUnknown)
		require.True(t, belay.Retryable(err))
		w.start()
		w.only(types.NodegroupStatusCreating)
	})
}

func TestAbortTouchesOnlyAnUnfinishedGroupOfItsKey(t *testing.T) {
	t.Run("another's", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreating})
			require.ErrorIs(t, w.drive(checking()), belay.ErrExists)
			require.NoError(t, w.drive(aborting()))
			w.only(types.NodegroupStatusCreating)
		})
	})
	t.Run("active", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) {
			w.start()
			time.Sleep(time.Hour)
			requireLeft(t, w.drive(aborting()), belay.LeftKept)
			w.only(types.NodegroupStatusActive)
		})
	})
	t.Run("kept", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) {
			w.start()
			requireLeft(t, w.drive(aborting(keep)), belay.LeftKept)
			requireLeft(t, w.drive(aborting()), belay.LeftKept) // the mark remembers
			require.Contains(t, w.only(types.NodegroupStatusCreating).Tags["belay:create"], "until=held")
		})
	})
}

func TestAbortDoesNotTakeALaggingReadForGone(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.start()
		_, err := w.AbortCreate(t.Context(), "prod", "gpu", keyed)
		require.ErrorContains(t, err, "invalid Started")
		require.NoError(t, w.drive(aborting()))
		require.Empty(t, w.Nodegroups())
	}, func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
}

func TestAbortReportsAFailedDelete(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "in use")
		w.start()
		requireLeft(t, w.drive(aborting()), belay.LeftFailed)
	})
}

func TestStepsNeedAKey(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		_, start := w.StartCreate(t.Context(), input())
		_, check := w.CheckCreate(t.Context(), "prod", "gpu")
		_, abort := w.AbortCreate(t.Context(), "prod", "gpu")
		for _, err := range []error{start, check, abort} {
			require.ErrorContains(t, err, "invalid Key")
		}
		require.Empty(t, w.Calls("*"))
	})
}
