package main

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/e2e/stack"
)

func TestMain(m *testing.M) {
	if stack.RunsMain() {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// startTemporal starts a development server that reports to nobody.
func startTemporal(t *testing.T) (server client.Client, address string) {
	port := stack.FreePort(t)
	address = "127.0.0.1:" + port
	stack.Start(t, []string{"HOME=" + t.TempDir(), "TEMPORAL_VERSION_CHECK_DISABLED=1"},
		"temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	stack.Await(t, "Temporal to be ready", func() bool {
		var err error
		server, err = client.Dial(client.Options{HostPort: address, Logger: log.NewStructuredLogger(slog.New(slog.DiscardHandler))})
		return err == nil
	})
	t.Cleanup(server.Close)
	stack.Await(t, "the default namespace", func() bool {
		_, err := server.ListWorkflow(t.Context(), &workflowservice.ListWorkflowExecutionsRequest{})
		return err == nil
	})
	return server, address
}

// world is a cloud of its own, and two worker processes on a task queue of their own.
type world struct {
	*belaytest.Cloud
	t       *testing.T
	server  client.Client
	workers []*stack.Process
	job     client.WorkflowRun
}

func newWorld(t *testing.T, server client.Client, address string) *world {
	// A group stays CREATING until the test settles it.
	w := &world{t: t, server: server, Cloud: belaytest.New(belaytest.Strict, func(o *belaytest.Options) {
		o.NodegroupCreateTime, o.NodegroupDeleteTime = time.Hour, 500*time.Millisecond
	})}
	env := stack.EKS(t, w.Config()).Env
	for range 2 {
		w.workers = append(w.workers, stack.StartMain(t, env, "-address", address, "-task-queue", t.Name(), "-poll", "200ms"))
	}
	return w
}

func gpuGroup() *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"),
		NodeRole: aws.String("arn:aws:iam::123456789012:role/node"), Subnets: []string{"subnet-1"},
	}
}

func (w *world) startJob(use time.Duration) {
	var err error
	w.job, err = w.server.ExecuteWorkflow(w.t.Context(), client.StartWorkflowOptions{TaskQueue: w.t.Name(), WorkflowRunTimeout: 2 * time.Minute}, RunJob, Job{
		Nodegroup: *gpuGroup(), UseSeconds: int(use.Seconds()), HeartbeatSeconds: 5,
	})
	require.NoError(w.t, err)
}

// awaitCreating waits until one of the workers has the activity and its heartbeat
// says that the group is CREATING, and returns that worker.
func (w *world) awaitCreating() (worker *stack.Process) {
	stack.Await(w.t, "a heartbeat that says CREATING", func() bool {
		described, err := w.server.DescribeWorkflow(w.t.Context(), w.job.GetID(), "")
		require.NoError(w.t, err)
		for _, pending := range described.RawResponse.GetPendingActivities() {
			var event belay.Event
			require.NoError(w.t, converter.GetDefaultDataConverter().FromPayloads(pending.GetHeartbeatDetails(), &event))
			if pending.GetState() != enums.PENDING_ACTIVITY_STATE_STARTED || !strings.Contains(event.Message, "CREATING") {
				continue
			}
			require.Equal(w.t, "node group prod/gpu", event.Resource.String())
			for _, p := range w.workers {
				if strings.HasPrefix(pending.GetLastWorkerIdentity(), strconv.Itoa(p.PID())+"@") {
					worker = p
				}
			}
		}
		return worker != nil
	})
	return worker
}

func (w *world) activate() { w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive) }

func (w *world) cancel() {
	require.NoError(w.t, w.server.CancelWorkflow(w.t.Context(), w.job.GetID(), ""))
}

func (w *world) wait() (arn string, err error) {
	err = w.job.Get(w.t.Context(), &arn)
	return arn, err
}

// requireOneMadeAndNoneLeft checks the cloud once the job has ended.
func (w *world) requireOneMadeAndNoneLeft() {
	made := 0
	for _, call := range w.Calls("eks:CreateNodegroup") {
		if call.Applied {
			made++
		}
	}
	require.Equal(w.t, 1, made)
	require.Empty(w.t, w.Nodegroups())
}
