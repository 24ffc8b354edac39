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

func TestDeleteReturnsOnlyOnceTheGroupIsGone(t *testing.T) {
	eitherWay(t, refuseBusyDelete, func(t *testing.T, w world) {
		w.start() // still CREATING
		w.Inject(belaytest.LoseReply(remove).Once())
		require.NoError(t, w.delete())
		require.Empty(t, w.Nodegroups())
		require.Empty(t, w.Instances())
		require.Equal(t, 1, w.accepted(remove))
	})
}

func TestMissingGroupIsDeletedButMissingClusterIsAnError(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, w.delete())
		w.Configure(func(o *belaytest.Options) { o.Clusters = []string{"staging"} })
		requireNothingChanged(t, w.delete(), belay.ErrNotFound)
	})
}

// eksctl-io/eksctl#4203
func TestFailedDeleteIsNamedAndCanBeRepeated(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.addGPU()
		w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "sg-1 is in use")

		err := w.delete()

		requireLeft(t, err, belay.LeftFailed)
		var status *nodegroup.StatusError
		require.ErrorAs(t, err, &status)
		require.Equal(t, types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, status.Issues[0].Code)
		require.NoError(t, w.delete(), "reads that lag still show the first failure")
		require.Empty(t, w.Nodegroups())
	}, func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
}

func TestDeleteThatCannotBeSeenToEndIsNotASuccess(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.addGPU()
		err := w.delete(func(o *nodegroup.DeleteOptions) { o.Timeout = time.Minute })
		require.ErrorIs(t, err, belay.ErrTimeout)
		requireLeft(t, err, belay.LeftGoing)

		w.Inject(belaytest.Deny(describe))
		requireLeft(t, w.delete(), belay.LeftGoing)
	})
}

func TestDeleteDoesNotWaitForTheNextGroupOfTheName(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.addGPU()
		time.AfterFunc(2*time.Minute+time.Second, func() { w.addGPU() })
		require.NoError(t, w.delete())
		w.only(types.NodegroupStatusActive)
	})
}

func TestDeleteInSteps(t *testing.T) {
	checkDelete := func(w world) (belay.Progress, error) { return w.CheckDelete(w.t.Context(), "prod", "gpu") }
	startDelete := func(w world) (belay.Progress, error) { return w.StartDelete(w.t.Context(), deleteInput()) }
	eitherWay(t, refuseBusyDelete, func(t *testing.T, w world) {
		w.addGPU()
		w.FailDelete("gpu", types.NodegroupIssueCodeAccessDenied, "no")
		_, err := startDelete(w)
		require.NoError(t, err)
		requireLeft(t, w.drive(checkDelete), belay.LeftFailed)

		require.NoError(t, w.drive(startDelete))
		require.NoError(t, w.drive(checkDelete))
		require.Empty(t, w.Nodegroups())
	})
}
