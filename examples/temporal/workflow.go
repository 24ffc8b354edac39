package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// Job is the input of [RunJob].
type Job struct {
	Nodegroup eks.CreateNodegroupInput `json:"nodegroup"`
	// UseSeconds is how long the job has its nodes.
	UseSeconds int `json:"useSeconds"`
	// HeartbeatSeconds is how long a worker may be silent before another takes
	// over. Zero means 2 minutes, which outlasts belay's longest silence.
	HeartbeatSeconds int `json:"heartbeatSeconds"`
}

// RunJob creates a node group, uses it, and deletes it however the job ends. It
// returns the ARN that the group had.
func RunJob(ctx workflow.Context, job Job) (arn *string, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		StartToCloseTimeout: 70 * time.Minute, // more than belay's Timeout and UndoTimeout together
		HeartbeatTimeout:    time.Duration(cmp.Or(job.HeartbeatSeconds, 120)) * time.Second,
		WaitForCancellation: true, // so that the delete never overtakes the create
	})
	// The first run's id stays the same when the workflow is retried or reset.
	key := workflow.GetInfo(ctx).FirstRunID
	var activities *Activities

	defer func() {
		ctx, _ := workflow.NewDisconnectedContext(ctx)
		in := eks.DeleteNodegroupInput{ClusterName: job.Nodegroup.ClusterName, NodegroupName: job.Nodegroup.NodegroupName}
		err = withCleanUp(err, workflow.ExecuteActivity(ctx, activities.DeleteNodegroup, key, in).Get(ctx, nil))
	}()

	var group types.Nodegroup
	limited := workflow.WithRetryPolicy(ctx, temporal.RetryPolicy{MaximumAttempts: 5})
	if err := workflow.ExecuteActivity(limited, activities.CreateNodegroup, key, job.Nodegroup).Get(ctx, &group); err != nil {
		return nil, err
	}
	// A real job runs its own activities on the group's nodes here.
	return group.NodegroupArn, workflow.Sleep(ctx, time.Duration(job.UseSeconds)*time.Second)
}

// withCleanUp tells of both errors but wraps the clean-up's, or Temporal would
// show a cancelled job that leaked its group as merely cancelled.
func withCleanUp(err, cleanUp error) error {
	if err == nil || cleanUp == nil {
		return cmp.Or(err, cleanUp)
	}
	return fmt.Errorf("%s; then cleaning up: %w", err.Error(), cleanUp)
}
