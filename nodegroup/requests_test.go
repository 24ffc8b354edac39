package nodegroup_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestEveryRequestOutlivesAHangOrExpiredCredentials(t *testing.T) {
	workflow := func(t *testing.T, w world) {
		require.NoError(t, w.create(keyed))
		w.only(types.NodegroupStatusActive)
		u := nodegroup.NewUpdater(eks.NewFromConfig(w.Config()))
		_, err := u.Scale(t.Context(), "prod", "gpu", types.NodegroupScalingConfig{MaxSize: aws.Int32(9)})
		require.NoError(t, err)
		_, err = u.UpdateNodegroupVersion(t.Context(), upgrade())
		require.NoError(t, err)
		require.Equal(t, 9, w.only(types.NodegroupStatusActive).Max)
		require.NoError(t, w.delete())
		require.Empty(t, w.Nodegroups())
	}
	for _, action := range []string{create, describe, remove, "eks:UntagResource", "eks:UpdateNodegroupConfig", "eks:UpdateNodegroupVersion", "eks:DescribeUpdate"} {
		for name, fault := range map[string]belaytest.Fault{"hangs": belaytest.Hang(action), "has expired": belaytest.Expire(action)} {
			t.Run(action+" "+name, func(t *testing.T) {
				simulate(t, func(t *testing.T, w world) {
					w.Inject(fault.Once())
					began := time.Now()
					workflow(t, w)
					require.Less(t, time.Since(began), 18*time.Minute, "it takes 16 minutes without a fault")
					require.Equal(t, 1, w.accepted(create))
				})
			})
		}
	}
}

func TestCredentialsThatNeverRefreshAreNamed(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.Expire("*").Skip(1))
		began := time.Now()
		err := w.create()
		require.ErrorContains(t, err, "credentials have expired")
		require.Len(t, belay.Leftovers(err), 1)
		require.Less(t, time.Since(began), 6*time.Minute)
	})
}

func TestNoStepBlocksOnARequestThatNeverAnswers(t *testing.T) {
	for _, hung := range []string{"*", "eks:TagResource"} {
		simulate(t, func(t *testing.T, w world) {
			ctx, u := t.Context(), nodegroup.NewUpdater(eks.NewFromConfig(w.Config()))
			_, err := w.StartCreate(ctx, input(), keyed)
			require.NoError(t, err)
			w.Inject(belaytest.Hang(hung))
			began := time.Now()
			check := func(_ any, err error) {
				t.Helper()
				require.ErrorIs(t, err, belay.ErrTimeout)
				require.True(t, belay.Retryable(err), err)
				require.Less(t, time.Since(began), 61*time.Second)
				began = time.Now()
			}
			check(w.StartCreate(ctx, input(), keyed))
			if hung == "*" {
				check(w.CheckCreate(ctx, "prod", "gpu", keyed))
				check(w.AbortCreate(ctx, "prod", "gpu", keyed, func(o *nodegroup.CreateOptions) { o.Started = began }))
				check(w.StartDelete(ctx, deleteInput()))
				check(w.CheckDelete(ctx, "prod", "gpu"))
				check(w.AutoScalingGroups(ctx, "prod", "gpu"))
				check(u.StartUpdateVersion(ctx, upgrade()))
				check(u.CheckUpdate(ctx, nodegroup.Update{Cluster: "prod", Nodegroup: "gpu", ID: "1"}))
			}
		})
	}
}

func TestNilClientIsNamed(t *testing.T) {
	ctx, m, u := t.Context(), nodegroup.New(nil), nodegroup.NewUpdater(nil)
	check := func(_ any, err error) {
		t.Helper()
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, "client")
	}
	check(m.CreateNodegroup(ctx, input()))
	check(m.StartCreate(ctx, input(), keyed))
	check(m.CheckCreate(ctx, "prod", "gpu", keyed))
	check(m.AbortCreate(ctx, "prod", "gpu", keyed))
	check(nil, m.DeleteNodegroup(ctx, deleteInput()))
	check(m.StartDelete(ctx, deleteInput()))
	check(m.CheckDelete(ctx, "prod", "gpu"))
	check(m.Recover(ctx, "prod", "gpu"))
	check(m.AutoScalingGroups(ctx, "prod", "gpu"))
	check(u.UpdateNodegroupVersion(ctx, upgrade()))
	check(u.StartUpdateVersion(ctx, upgrade()))
	check(u.CheckUpdate(ctx, nodegroup.Update{Cluster: "prod", Nodegroup: "gpu", ID: "1"}))
}
