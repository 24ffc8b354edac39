package nodegroup_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func strictTokens(o *belaytest.Options, on bool) { o.StrictRequestTokens = on }

func TestCreateNeverReusesATokenForAnotherRequest(t *testing.T) {
	eitherWay(t, strictTokens, func(t *testing.T, w world) {
		w.failCreate()
		w.Inject(belaytest.LoseReply(create).Once())
		w.requireRolledBack(w.create(keyed))

		require.NoError(t, w.create(keyed), "the same key and input, after a deletion")
		require.NoError(t, w.create(keyed), "and again, with another mark")
		w.only(types.NodegroupStatusActive)
	})
}

func TestCreateAnsweredWithADeletedGroupSparesItsSuccessor(t *testing.T) {
	eitherWay(t, strictTokens, func(t *testing.T, w world) {
		var theirs belaytest.Nodegroup
		w.Inject(belaytest.LoseReply(create).Once(), belaytest.Before(create, func() {
			w.Cloud.DeleteNodegroup("prod", "gpu")
			theirs = w.addGPU()
		}).Skip(1).Once())
		require.Error(t, w.create())
		require.Equal(t, theirs, w.only(types.NodegroupStatusActive))
		require.Empty(t, w.Calls(remove))
	})
}

// Only the first call has a desired size to send, since it then stands at the minimum.
func TestRepeatedKeyBeginsNoUpdateThoughTheRequestDiffers(t *testing.T) {
	for strict, want := range map[bool]error{false: nil, true: belay.ErrInvalid} {
		withUpdater(t, func(t *testing.T, w updateWorld) {
			w.Configure(func(o *belaytest.Options) { o.StrictRequestTokens = strict })
			scale := func() error {
				_, err := w.Scale(t.Context(), "prod", "gpu", types.NodegroupScalingConfig{MinSize: aws.Int32(5)}, func(o *nodegroup.UpdateOptions) { o.Key = "task" })
				return err
			}
			require.NoError(t, scale())
			w.UpdateGroup(w.group, func(g *belaytest.Group) { g.Min = 2 })

			err := scale()
			require.ErrorIs(t, err, want)
			require.Empty(t, belay.Leftovers(err))
			time.Sleep(time.Hour)
			require.Equal(t, 2, w.Group(w.group).Min)
		})
	}
}

func TestDeleteThatFailsAgainIsNamedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.addGPU()
		for _, reason := range []string{"sg-1 is in use", "sg-2 is in use"} {
			w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, reason)
			err := w.delete()
			requireLeft(t, err, belay.LeftFailed)
			require.ErrorContains(t, err, reason)
		}
		w.only(types.NodegroupStatusDeleteFailed)
		require.Equal(t, 2, w.accepted(remove))
	}, func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
}

// If a create's own tags take no permission, a role that may not tag writes a mark that it can't remove.
func TestMarkThatCannotBeRemovedCondemnsNoGroup(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Deny("eks:TagResource").Skip(1), belaytest.Deny("eks:UntagResource"))
		require.NoError(t, w.create())
		require.Contains(t, w.only(types.NodegroupStatusActive).Tags, "belay:create")

		time.Sleep(24 * time.Hour)
		requireNothingChanged(t, w.recover(), belay.ErrConflict)
		w.only(types.NodegroupStatusActive)
	})
}
