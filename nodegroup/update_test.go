package nodegroup_test

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

// updateWorld has node group prod/gpu, of version 1.33 and sizes 1, 3 and 20.
type updateWorld struct {
	*belaytest.Cloud
	*nodegroup.Updater
	group string
}

func withUpdater(t *testing.T, test func(*testing.T, updateWorld)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		n := cloud.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Version: "1.33", Min: 1, Desired: 3, Max: 20})
		test(t, updateWorld{cloud, nodegroup.NewUpdater(eks.NewFromConfig(cloud.Config())), n.Group})
	})
}

func upgrade() *eks.UpdateNodegroupVersionInput {
	return &eks.UpdateNodegroupVersionInput{ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"), Version: aws.String("1.34")}
}

// rolls is how many version updates have begun: each moves the launch template on by one.
func (w updateWorld) rolls() int { return int(w.Group(w.group).Template.Version[0] - '1') }

func TestVersionUpdateReturnsOnceItHasSucceeded(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		w.Configure(func(o *belaytest.Options) { o.ReadLag = 20 * time.Second })
		in := upgrade()
		update, err := w.UpdateNodegroupVersion(t.Context(), in)
		require.NoError(t, err)
		require.True(t, update.Done)
		require.Equal(t, "1.34", w.Nodegroups()[0].Version)
		require.Equal(t, upgrade(), in)
	})
}

// crossplane-contrib/provider-aws#1475, aws/containers-roadmap#1282
func TestFailedUpdateIsAnErrorThoughTheGroupIsActiveAgain(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		w.FailUpdate("gpu", types.ErrorCodePodEvictionFailure, "Reached max retries", "ip-10-0-0-1", "ip-10-0-0-2")
		update, err := w.UpdateNodegroupVersion(t.Context(), upgrade())

		require.Equal(t, types.NodegroupStatusActive, w.Nodegroups()[0].Status)
		var failed *nodegroup.UpdateError
		require.ErrorAs(t, err, &failed)
		require.ErrorContains(t, err, "PodEvictionFailure: Reached max retries (ip-10-0-0-1, ip-10-0-0-2)")
		require.ErrorContains(t, err, "a version update can't be undone")
		require.False(t, belay.Retryable(err))
		require.Contains(t, belay.Leftovers(err)[0].Remedy, "--update-id "+update.ID)

		_, err = w.CheckUpdate(t.Context(), nodegroup.Update{Cluster: "prod", Nodegroup: "gpu", ID: update.ID})
		require.ErrorContains(t, err, "a version update can't be undone")
	})
}

func TestUpdateRunsOnceWhateverBefallsItsRequest(t *testing.T) {
	const action = "eks:UpdateNodegroupVersion"
	for name, fault := range map[string]belaytest.Fault{
		"lost reply": belaytest.LoseReply(action), "late": belaytest.ApplyLate(action, time.Hour),
		"server error": belaytest.Fail("eks:*"), "throttled": belaytest.Throttle("eks:*"),
	} {
		t.Run(name, func(t *testing.T) {
			withUpdater(t, func(t *testing.T, w updateWorld) {
				w.Inject(fault.Times(4))
				_, err := w.UpdateNodegroupVersion(t.Context(), upgrade())
				require.NoError(t, err)
				time.Sleep(2 * time.Hour)
				require.Equal(t, 1, w.rolls())
			})
		})
	}
}

func TestLostReplyIsNamedIfEKSForgetsTheToken(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		w.Configure(func(o *belaytest.Options) { o.IgnoreRequestTokens = true })
		w.Inject(belaytest.LoseReply("eks:UpdateNodegroupVersion").Once())
		_, err := w.UpdateNodegroupVersion(t.Context(), upgrade())
		require.ErrorIs(t, err, belay.ErrConflict)
		require.Equal(t, belay.LeftUnknown, belay.Leftovers(err)[0].State)
		require.Equal(t, 1, w.rolls())
	})
}

func TestUpdateThatOutlastsTheCallIsNamed(t *testing.T) {
	for name, stop := range map[string]func(updateWorld, context.CancelFunc) error{
		"timeout": func(updateWorld, context.CancelFunc) error { return belay.ErrTimeout },
		"cancelled": func(w updateWorld, cancel context.CancelFunc) error {
			w.Inject(belaytest.Before("eks:DescribeUpdate", cancel))
			return context.Canceled
		},
		"denied": func(w updateWorld, _ context.CancelFunc) error {
			w.Inject(belaytest.Deny("eks:DescribeUpdate"))
			return belay.ErrDenied
		},
	} {
		t.Run(name, func(t *testing.T) {
			withUpdater(t, func(t *testing.T, w updateWorld) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				want := stop(w, cancel)
				update, err := w.UpdateNodegroupVersion(ctx, upgrade(), func(o *nodegroup.UpdateOptions) { o.Timeout = time.Minute })
				require.ErrorIs(t, err, want)
				require.ErrorContains(t, belay.Leftovers(err)[0].Reason, update.ID+" was not seen to end")
			})
		})
	}
}

func TestUpdateThatMayHaveBegunIsRetryableOnlyUnderAKey(t *testing.T) {
	for _, key := range []string{"", "run-7"} {
		for _, faults := range [][]belaytest.Fault{nil, {belaytest.LoseReply("eks:UpdateNodegroupVersion")}} {
			withUpdater(t, func(t *testing.T, w updateWorld) {
				hurried := func(o *nodegroup.UpdateOptions) { o.Key, o.Timeout = key, time.Minute }
				mend := w.Inject(faults...)
				_, err := w.UpdateNodegroupVersion(t.Context(), upgrade(), hurried)
				require.ErrorIs(t, err, belay.ErrTimeout)
				mend()
				time.Sleep(time.Hour)
				if belay.Retryable(err) {
					_, _ = w.UpdateNodegroupVersion(t.Context(), upgrade(), hurried)
				}
				require.Equal(t, 1, w.rolls())
				require.Equal(t, key != "", belay.Retryable(err))
			})
		}
	}
}

func TestRefusedUpdateLeavesNothing(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		w.Inject(belaytest.Deny("eks:UpdateNodegroupVersion"))
		_, err := w.UpdateNodegroupVersion(t.Context(), upgrade())
		require.ErrorContains(t, err, "eks:UpdateNodegroupVersion denied")
		require.Empty(t, belay.Leftovers(err))

		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusCreateFailed)
		_, err = w.UpdateNodegroupVersion(t.Context(), upgrade())
		require.ErrorIs(t, err, belay.ErrConflict)
		require.False(t, belay.Retryable(err))
	})
}

func TestKeyedStepsFollowOneUpdateAcrossProcesses(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		keyed := func(o *nodegroup.UpdateOptions) { o.Key = "run-7" }
		first, err := w.StartUpdateVersion(t.Context(), upgrade(), keyed)
		require.NoError(t, err)
		require.False(t, first.Done)

		other := nodegroup.NewUpdater(eks.NewFromConfig(w.Config()))
		again, err := other.StartUpdateVersion(t.Context(), upgrade(), keyed)
		require.NoError(t, err)
		require.Equal(t, first.ID, again.ID)

		changed := upgrade()
		changed.Force = true
		_, err = other.StartUpdateVersion(t.Context(), changed, keyed)
		require.ErrorIs(t, err, belay.ErrConflict)
		require.True(t, belay.Retryable(err))

		stored, err := json.Marshal(first)
		require.NoError(t, err)
		var update nodegroup.Update
		require.NoError(t, json.Unmarshal(stored, &update))
		for !update.Done {
			time.Sleep(update.RetryAfter)
			update, err = other.CheckUpdate(t.Context(), update)
			require.NoError(t, err)
		}
		require.Equal(t, "1.34", w.Nodegroups()[0].Version)
		require.Equal(t, 1, w.rolls())
	})
}

func TestBadUpdateInputIsRefusedBeforeAnyCall(t *testing.T) {
	withUpdater(t, func(t *testing.T, w updateWorld) {
		tokened, nameless := upgrade(), upgrade()
		tokened.ClientRequestToken, nameless.NodegroupName = aws.String("mine"), nil
		for want, in := range map[string]*eks.UpdateNodegroupVersionInput{"nil": nil, "Key": tokened, "NodegroupName": nameless} {
			_, err := w.UpdateNodegroupVersion(t.Context(), in)
			require.ErrorIs(t, err, belay.ErrInvalid)
			require.ErrorContains(t, err, want)
		}
		_, err := w.StartUpdateConfig(t.Context(), nil)
		require.ErrorIs(t, err, belay.ErrInvalid)
		_, err = w.UpdateNodegroupVersion(t.Context(), upgrade(), func(o *nodegroup.UpdateOptions) { o.Timeout = -1 })
		require.ErrorContains(t, err, "Timeout")
		_, err = w.CheckUpdate(t.Context(), nodegroup.Update{Cluster: "prod", Nodegroup: "gpu"})
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.Empty(t, w.Calls("*"))
	})
}
