package main

import (
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/e2e/stack"
)

// TestJob runs its cases side by side on one server, since they mostly wait.
func TestJob(t *testing.T) {
	server, address := startTemporal(t)
	var cases sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *world){
		"OutlivesAWorkerKilledMidCreate":      outlives(syscall.SIGKILL),
		"OutlivesAWorkerStoppedMidCreate":     outlives(syscall.SIGTERM),
		"CancelledMidCreateLeavesNothing":     cancelledMidCreate,
		"CancelledInUseLeavesNothing":         cancelledInUse,
		"FailedCreateIsRolledBackNotRetried":  failedCreate,
		"TakenNameFailsAndSparesTheGroup":     takenName,
		"FailedCleanUpFailsAndNamesWhatsLeft": failedCleanUp,
	} {
		cases.Go(func() { t.Run(name, func(t *testing.T) { test(t, newWorld(t, server, address)) }) })
	}
	cases.Wait()
}

func outlives(signal syscall.Signal) func(*testing.T, *world) {
	return func(t *testing.T, w *world) {
		w.startJob(time.Second)
		first := w.awaitCreating()
		made := w.Nodegroups()[0]

		first.Signal(t, signal)
		first.Wait(t)
		w.workers = slices.DeleteFunc(w.workers, func(p *stack.Process) bool { return p == first })
		w.awaitCreating()
		stack.Await(t, "the other worker to take the mark over", func() bool {
			return w.Nodegroups()[0].Tags["belay:create"] != made.Tags["belay:create"]
		})
		w.activate()

		arn, err := w.wait()
		require.NoError(t, err)
		require.Equal(t, made.ARN, arn)
		w.requireOneMadeAndNoneLeft()
	}
}

func cancelledMidCreate(t *testing.T, w *world) {
	w.startJob(time.Hour)
	w.awaitCreating()
	w.cancel()

	_, err := w.wait()
	require.True(t, temporal.IsCanceledError(err), err)
	w.requireOneMadeAndNoneLeft()
}

func cancelledInUse(t *testing.T, w *world) {
	w.startJob(time.Hour)
	w.awaitCreating()
	w.activate()
	stack.Await(t, "the create to end", func() bool {
		described, err := w.server.DescribeWorkflow(t.Context(), w.job.GetID(), "")
		return err == nil && len(described.RawResponse.GetPendingActivities()) == 0
	})
	require.Len(t, w.Nodegroups(), 1)
	w.cancel()

	_, err := w.wait()
	require.True(t, temporal.IsCanceledError(err), err)
	w.requireOneMadeAndNoneLeft()
}

func failedCreate(t *testing.T, w *world) {
	w.startJob(time.Hour)
	w.awaitCreating()
	w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusCreateFailed, types.Issue{Code: types.NodegroupIssueCodeNodeCreationFailure})

	_, err := w.wait()
	require.ErrorContains(t, err, "NodeCreationFailure")
	require.ErrorContains(t, err, "undone: node group prod/gpu")
	require.Empty(t, requireFinal(t, err, "Failed"))
	w.requireOneMadeAndNoneLeft()
}

func takenName(t *testing.T, w *world) {
	theirs := w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
	w.startJob(time.Hour)

	_, err := w.wait()
	require.Empty(t, requireFinal(t, err, "Exists"))
	require.Equal(t, []belaytest.Nodegroup{theirs}, w.Nodegroups())
}

func failedCleanUp(t *testing.T, w *world) {
	w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "sg-1 is in use")
	w.startJob(time.Hour)
	w.awaitCreating()
	w.cancel()

	_, err := w.wait()
	require.False(t, temporal.IsCanceledError(err), "a leak must not pass for a clean cancellation")
	require.ErrorContains(t, err, "sg-1 is in use")
	left := requireFinal(t, err, "Failed")
	require.Len(t, left, 1)
	require.Equal(t, belay.LeftFailed, left[0].State)
	require.Contains(t, left[0].Remedy, "delete-nodegroup --cluster-name prod --nodegroup-name gpu")
}

// requireFinal checks that an activity failed with that code and was not retried,
// and returns its leftovers.
func requireFinal(t *testing.T, err error, code string) (left []belay.Leftover) {
	t.Helper()
	var activity *temporal.ActivityError
	require.ErrorAs(t, err, &activity)
	require.Equal(t, enums.RETRY_STATE_NON_RETRYABLE_FAILURE, activity.RetryState())
	var failure *temporal.ApplicationError
	require.ErrorAs(t, activity, &failure)
	require.Equal(t, code, failure.Type())
	require.NoError(t, failure.Details(&left))
	return left
}
