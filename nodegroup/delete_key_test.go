package nodegroup_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// ours limits a delete to the group of a keyed create that has just been sent.
func ours() func(*nodegroup.DeleteOptions) {
	var created nodegroup.CreateOptions
	keyed(&created)
	now := time.Now()
	return func(o *nodegroup.DeleteOptions) { o.Key, o.Started = created.Key, now }
}

// eitherForm runs test with the blocking keyed delete, and with its step.
func eitherForm(t *testing.T, test func(t *testing.T, w world, cleanUp func() error)) {
	t.Run("blocking", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) { test(t, w, func() error { return w.delete(ours()) }) })
	})
	t.Run("steps", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) {
			test(t, w, func() error {
				option := ours()
				return w.drive(func(w world) (belay.Progress, error) { return w.StartDelete(t.Context(), deleteInput(), option) })
			})
		})
	})
}

func TestKeyedDeleteRemovesItsGroupHoweverFarTheCreateGot(t *testing.T) {
	eitherForm(t, func(t *testing.T, w world, cleanUp func() error) {
		require.NoError(t, cleanUp(), "never created")
		for _, age := range []time.Duration{0, time.Hour} {
			w.start()
			time.Sleep(age)
			w.Inject(belaytest.LoseReply(remove).Once())
			require.NoError(t, cleanUp())
			require.Empty(t, w.Nodegroups())
		}
		require.Equal(t, 2, w.accepted(remove))
	})
}

func TestKeyedDeleteLeavesAnyOtherGroupOfTheName(t *testing.T) {
	eitherForm(t, func(t *testing.T, w world, cleanUp func() error) {
		require.NoError(t, w.create(func(o *nodegroup.CreateOptions) { o.Key = "another task" }))
		require.NoError(t, cleanUp())
		w.only(types.NodegroupStatusActive)

		w.Cloud.DeleteNodegroup("prod", "gpu")
		w.addGPU()
		require.NoError(t, cleanUp())
		w.only(types.NodegroupStatusActive)
		progress, err := w.CheckDelete(t.Context(), "prod", "gpu", ours())
		require.NoError(t, err)
		require.True(t, progress.Done)
	})
}

func TestKeyedDeleteDoesNotTakeALaggingReadForGone(t *testing.T) {
	eitherForm(t, func(t *testing.T, w world, cleanUp func() error) {
		w.Configure(func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
		w.start()
		require.NoError(t, cleanUp())
		require.Empty(t, w.Nodegroups())

		w.addGPU() // this time the lagging read shows an earlier group on its way out
		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusDeleting)
		time.Sleep(time.Minute)
		w.Cloud.DeleteNodegroup("prod", "gpu")
		w.start()
		require.NoError(t, cleanUp())
		require.Empty(t, w.Nodegroups())
	})
}

func TestKeyedDeleteDoesNotStopAtTheGroupOfAnEarlierTry(t *testing.T) {
	eitherForm(t, func(t *testing.T, w world, cleanUp func() error) {
		w.Configure(func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
		w.start()
		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusDeleting)
		time.Sleep(time.Minute)
		w.Cloud.DeleteNodegroup("prod", "gpu")
		w.start()
		require.NoError(t, cleanUp())
		require.Empty(t, w.Nodegroups())
	})
}

func TestKeyedDeleteDeletesNothingUnseen(t *testing.T) {
	eitherForm(t, func(t *testing.T, w world, cleanUp func() error) {
		w.start()
		w.Inject(belaytest.Deny(describe))
		requireNothingChanged(t, cleanUp(), belay.ErrDenied)
		w.only(types.NodegroupStatusCreating)
	})
}

func TestRepeatedKeyedDeleteSaysWhyTheLastOneFailed(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.start()
		w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "sg-1 is in use")
		requireLeft(t, w.delete(ours()), belay.LeftFailed)

		var first error
		require.NoError(t, w.delete(ours(), func(o *nodegroup.DeleteOptions) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == belay.StepWarn {
					first = e.Err
				}
			}
		}))
		require.ErrorContains(t, first, "sg-1 is in use")
		require.Empty(t, w.Nodegroups())
	})
}

func TestKeyedRecoveryLeavesAnotherKeysGroup(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		w.start()
		time.Sleep(2 * time.Hour)
		require.NoError(t, w.recover(func(o *nodegroup.DeleteOptions) { o.Key = "another task" }))
		w.only(types.NodegroupStatusCreateFailed)
		require.NoError(t, w.recover(ours()))
		require.Empty(t, w.Nodegroups())
	})
}
