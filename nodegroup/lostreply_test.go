package nodegroup_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
)

func TestLostCreateReplyStillGivesOneGroup(t *testing.T) {
	for _, fault := range []belaytest.Fault{belaytest.LoseReply(create).Once(), belaytest.ApplyLate(create, 100*time.Millisecond).Once()} {
		eitherWay(t, ignoreTokens, func(t *testing.T, w world) {
			w.Inject(fault, belaytest.Stale(describe, time.Minute).Times(2))
			require.NoError(t, w.create())
			require.Empty(t, w.only(types.NodegroupStatusActive).Tags)
		})
	}
}

func TestGroupProvenOursAfterALostReplyIsRolledBack(t *testing.T) {
	eitherWay(t, ignoreTokens, func(_ *testing.T, w world) {
		w.failCreate()
		w.Inject(belaytest.LoseReply(create).Once())
		w.requireRolledBack(w.create())
	})
}

func TestLostReplyFromATakenNameDeletesNothing(t *testing.T) {
	for _, faults := range [][]belaytest.Fault{
		{belaytest.LoseReply(create).Once()},
		{belaytest.LoseReply(create)},
	} {
		simulate(t, func(t *testing.T, w world) {
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreateFailed})
			w.Inject(faults...)
			err := w.create()
			require.Error(t, err)
			require.Empty(t, belay.Leftovers(err))
			require.Empty(t, w.Calls(remove))
		})
	}
}

func TestUnprovableGroupIsNamedAndNotDeleted(t *testing.T) {
	for name, faults := range map[string][]belaytest.Fault{
		"may not describe": {belaytest.Deny(describe), belaytest.LoseReply(create).Once()},
		"may not tag":      {belaytest.Deny("eks:TagResource"), belaytest.LoseReply(create).Times(2)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w world) {
				w.Inject(faults...)
				requireLeft(t, w.create(), belay.LeftUnknown)
				require.Empty(t, w.Calls(remove))
			}, func(o *belaytest.Options) { o.IgnoreRequestTokens = true })
		})
	}
}

func TestOneNegativeReadDoesNotSettleALostReply(t *testing.T) {
	t.Run("it appears", func(t *testing.T) {
		simulate(t, func(_ *testing.T, w world) {
			w.Inject(belaytest.ApplyLate(create, 20*time.Second).Once())
			w.requireRolledBack(w.createUntil(100 * time.Millisecond))
		})
	})
	t.Run("it stays hidden", func(t *testing.T) {
		simulate(t, func(t *testing.T, w world) {
			w.Inject(belaytest.ApplyLate(create, 10*time.Minute).Once())
			requireLeft(t, w.createUntil(100*time.Millisecond), belay.LeftUnknown)
			time.Sleep(time.Hour)
			require.Contains(t, w.only(types.NodegroupStatusActive).Tags, "belay:create")
		})
	})
}
