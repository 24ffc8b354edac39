package nodegroup_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func (w *world) logTo(log *bytes.Buffer) {
	w.Manager = nodegroup.New(eks.NewFromConfig(w.Config()), func(o *nodegroup.Options) { o.Logger = slog.New(slog.NewTextHandler(log, nil)) })
}

// apache/airflow#61145, aws/aws-sdk-go-v2#2080
func TestDeniedWaitFailsAtOnceAndDeletesTheGroup(t *testing.T) {
	eitherWay(t, refuseBusyDelete, func(t *testing.T, w world) {
		var log bytes.Buffer
		w.logTo(&log)
		w.Inject(belaytest.Deny(describe))
		began := time.Now()

		err := w.create()

		require.ErrorIs(t, err, belay.ErrDenied)
		var original *types.AccessDeniedException
		require.ErrorAs(t, err, &original)
		requireLeft(t, err, belay.LeftGoing)
		require.Regexp(t, `^create node group prod/gpu: waiting: eks:DescribeNodegroup denied.*; delete was accepted but could not be confirmed`+
			`; left: node group prod/gpu \(aws eks describe-nodegroup --cluster-name prod --nodegroup-name gpu --region us-east-1\)$`, err.Error())
		require.Less(t, w.Calls(remove)[0].At.Sub(began), time.Second)
		require.Equal(t, 1, w.accepted(remove))
		require.Contains(t, log.String(), `resource="node group prod/gpu"`)
		time.Sleep(time.Hour)
		require.Empty(t, w.Nodegroups())
		require.Empty(t, w.Instances())
	})
}

// apache/airflow#61145
func TestFailedDeleteIsReportedBesideTheFirstCause(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		var log bytes.Buffer
		w.logTo(&log)
		w.failCreate()
		w.Inject(belaytest.Deny(remove))

		err := w.create()

		var status *nodegroup.StatusError
		require.ErrorAs(t, err, &status)
		require.NotErrorIs(t, err, belay.ErrDenied, "the failure to undo must not pass for the cause")
		left := requireLeft(t, err, belay.LeftFailed)
		require.ErrorIs(t, left.Reason, belay.ErrDenied)
		require.Contains(t, left.Remedy, "delete-nodegroup")
		require.Regexp(t, `level=ERROR.*prod/gpu.*eks:DeleteNodegroup denied`, log.String())
	})
}

// apache/airflow#61145
func TestKeepOnFailureKeepsTheGroupAndLogsIt(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		var log bytes.Buffer
		w.logTo(&log)
		w.failCreate()

		requireLeft(t, w.create(keep), belay.LeftKept)

		require.Contains(t, w.only(types.NodegroupStatusCreateFailed).Tags["belay:create"], "until=held")
		require.Contains(t, log.String(), "node group prod/gpu")
	})
}

// apache/airflow#61145
func TestPanicInTheCallersCodeDeletesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.PanicsWithValue(t, "bug", func() {
			_ = w.create(func(o *nodegroup.CreateOptions) { o.OnEvent = func(belay.Event) { panic("bug") } })
		})
		time.Sleep(time.Hour)
		w.only(types.NodegroupStatusActive)
	})
}

// hashicorp/terraform-provider-aws#20268
func TestCreateFailedEndsTheWaitWithItsIssuesAndRollsBack(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.FailCreate("gpu", "IamThrottling", "Rate exceeded on IAM")
		w.failCreate()
		began := time.Now()
		var events []belay.Event

		err := w.create(record(&events))

		w.requireRolledBack(err)
		require.ErrorContains(t, err, "IamThrottling: Rate exceeded on IAM; NodeCreationFailure: Instances failed to join")
		require.False(t, belay.Retryable(err))
		require.Less(t, w.Calls(remove)[0].At.Sub(began), 3*time.Minute+10*time.Second)
		undoing := slices.IndexFunc(events, func(e belay.Event) bool { return e.Step == belay.StepUndo })
		for i, e := range events {
			require.Equal(t, i >= undoing, e.Undoing, e)
		}
		require.Equal(t, belay.StepWait, events[len(events)-1].Step, "the rollback reports its polls")
	})
}

// eksctl-io/eksctl#4203
func TestDeleteFailedIsLeftOverNotRolledBack(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "sg-1 is in use")
		left := requireLeft(t, w.create(), belay.LeftFailed)
		require.ErrorContains(t, left.Reason, "Ec2SecurityGroupDeletionFailure: sg-1 is in use")
		w.only(types.NodegroupStatusDeleteFailed)
	})
}

func TestCancellationRollsBack(t *testing.T) {
	for _, after := range []time.Duration{10 * time.Millisecond /* while the create is on its way */, time.Minute} {
		simulate(t, func(t *testing.T, w world) {
			err := w.createUntil(after)
			require.ErrorIs(t, err, context.Canceled)
			w.requireRolledBack(err)
		})
	}
}

func TestTimeoutRollsBackAndReportsTheLastRealError(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		time.AfterFunc(70*time.Second, w.Inject(belaytest.Throttle(describe)))
		err := w.create(timeout(time.Minute))
		w.requireRolledBack(err)
		require.ErrorIs(t, err, belay.ErrTimeout)
		var last *types.ThrottlingException
		require.ErrorAs(t, err, &last)
		require.True(t, belay.Retryable(err))
	})
}

func TestBusyGroupIsRetriedUntilUndoTimeoutAndThenNamed(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		began := time.Now()
		err := w.create(timeout(time.Minute), func(o *nodegroup.CreateOptions) { o.UndoTimeout = 5 * time.Minute })
		require.ErrorContains(t, requireLeft(t, err, belay.LeftFailed).Reason, "ResourceInUseException")
		require.Equal(t, 6*time.Minute, time.Since(began))
		require.False(t, belay.Retryable(err), "the name is still taken")
	}, func(o *belaytest.Options) { o.RefuseBusyDelete, o.NodegroupCreateTime = true, time.Hour })
}

func TestGroupFoundActiveBeforeTheRollbackIsASuccess(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		require.NoError(t, w.create(timeout(time.Minute))) // deletes are refused until it is ACTIVE
		require.Empty(t, w.only(types.NodegroupStatusActive).Tags)
	}, func(o *belaytest.Options) { o.RefuseBusyDelete = true })
}

func TestGroupThatHasServedIsNeverRolledBack(t *testing.T) {
	for _, status := range []types.NodegroupStatus{types.NodegroupStatusUpdating, types.NodegroupStatusDegraded} {
		simulate(t, func(t *testing.T, w world) {
			time.AfterFunc(time.Minute, func() { w.SetNodegroupStatus("prod", "gpu", status) })
			time.AfterFunc(2*time.Minute, func() { w.Inject(belaytest.Deny(describe)) })
			requireLeft(t, w.create(), belay.LeftKept)
			w.only(status)
		})
	}
}

func TestAnotherGroupOfTheSameNameIsNeverRolledBack(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		time.AfterFunc(time.Minute, func() {
			w.Cloud.DeleteNodegroup("prod", "gpu")
			w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu", Status: types.NodegroupStatusCreateFailed})
		})
		requireNothingChanged(t, w.create(), belay.ErrConflict)
		w.only(types.NodegroupStatusCreateFailed)
	})
}

func TestGroupDeletedByOthersEndsTheWait(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		time.AfterFunc(time.Minute, func() { w.Cloud.DeleteNodegroup("prod", "gpu") })
		began := time.Now()
		require.ErrorIs(t, w.create(), belay.ErrNotFound)
		require.Less(t, time.Since(began), 2*time.Minute)
	})
}

func TestLaggingNotFoundDoesNotConfirmARollback(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.FailDelete("gpu", types.NodegroupIssueCodeAccessDenied, "no")
		requireLeft(t, w.createUntil(time.Second), belay.LeftFailed)
	}, func(o *belaytest.Options) { o.ReadLag = 40 * time.Second })
}

func TestLostDeleteReplyIsSettledByLooking(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		w.Inject(belaytest.LoseReply(remove))
		w.requireRolledBack(w.create())
		require.Len(t, w.Calls(remove), 1)
	})
}

func TestGroupSeenToBeAStrangersIsNotDeletedBlind(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		time.AfterFunc(time.Minute, func() {
			w.Cloud.DeleteNodegroup("prod", "gpu")
			w.addGPU()
			w.Inject(belaytest.Deny(describe).Skip(1))
		})
		requireNothingChanged(t, w.create(), belay.ErrConflict)
		require.Empty(t, w.Calls(remove))
	})
}

func TestCreateDoesNotSucceedAfterItsOwnDeleteMayHaveLanded(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Inject(belaytest.ApplyLate(remove, time.Minute).Once(),
			belaytest.Before(remove, func() { w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive) }).Once())
		requireLeft(t, w.create(timeout(time.Minute)), belay.LeftUnknown)
	})
}

func TestQuickPollingDoesNotMistakeLagForDisappearance(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.Manager = nodegroup.New(eks.NewFromConfig(w.Config()), func(o *nodegroup.Options) { o.PollInterval = time.Second })
		require.NoError(t, w.create())
	}, func(o *belaytest.Options) { o.ReadLag = 30 * time.Second })
}

func TestEndlessTimeoutStillRollsBack(t *testing.T) {
	simulate(t, func(_ *testing.T, w world) {
		w.failCreate()
		w.requireRolledBack(w.create(timeout(math.MaxInt64)))
	})
}

// By then recovery, or a person, may have taken the create for dead and acted on that.
func TestProcessThatStallsPastItsMarkDoesNotRollBack(t *testing.T) {
	simulate(t, func(t *testing.T, w world) {
		w.failCreate()
		err := w.create(func(o *nodegroup.CreateOptions) {
			o.OnEvent = func(e belay.Event) {
				if e.Step == nodegroup.StepCreate {
					time.Sleep(2 * time.Hour)
				}
			}
		})
		require.ErrorContains(t, requireLeft(t, err, belay.LeftKept).Reason, "the time to roll back has passed")
		require.Empty(t, w.Calls(remove))
		w.only(types.NodegroupStatusCreateFailed)
	})
}
