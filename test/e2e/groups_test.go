package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/heartbeat"
	"github.com/belay/belay/test/e2e/stack"
)

// oneAction answers the two calls that moto lacks, for one lifecycle action.
type oneAction struct {
	beats  atomic.Int32
	result atomic.Pointer[string]
}

func (a *oneAction) intercept(w http.ResponseWriter, r *http.Request, moto http.Handler) {
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	switch call := form.Get("Action"); {
	case call != "RecordLifecycleActionHeartbeat" && call != "CompleteLifecycleAction":
		r.Body = io.NopCloser(bytes.NewReader(body))
		moto.ServeHTTP(w, r)
	case a.result.Load() != nil:
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `<ErrorResponse><Error><Code>ValidationError</Code><Message>No active Lifecycle Action found with instance ID</Message></Error></ErrorResponse>`)
	default:
		if result := form.Get("LifecycleActionResult"); result != "" {
			a.result.Store(&result)
		} else {
			a.beats.Add(1)
		}
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult/></%[1]sResponse>", call)
	}
}

func TestGroupsOnTheWire(t *testing.T) {
	moto := stack.Moto(t)
	client := autoscaling.NewFromConfig(moto.Config)
	_, err := client.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: aws.String("nodes"), ImageId: aws.String("ami-12c6146b"), InstanceType: aws.String("m5.large"),
	})
	require.NoError(t, err)
	for name, cluster := range map[string]string{"web": "prod", "theirs": "prod-2"} {
		_, err := client.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
			AutoScalingGroupName: &name, LaunchConfigurationName: aws.String("nodes"), AvailabilityZones: []string{"us-east-1a"},
			MinSize: aws.Int32(0), MaxSize: aws.Int32(5), DesiredCapacity: aws.Int32(2),
			Tags: []types.Tag{{Key: aws.String("cluster"), Value: &cluster, PropagateAtLaunch: aws.Bool(true)}},
		})
		require.NoError(t, err)
	}

	t.Run("the cache follows the scaler", func(t *testing.T) {
		cache, err := asg.NewCache(t.Context(), client, asg.Selector{TagSets: []map[string]string{{"cluster": "prod"}}})
		require.NoError(t, err)
		groups := cache.Snapshot().Groups()
		require.Len(t, groups, 1)
		id := groups[0].Instances[0].ID
		require.True(t, cache.HasInstance("aws:///us-east-1a/"+id))

		scaler := asg.NewScaler(client, func(o *asg.ScalerOptions) { o.PollInterval = 20 * time.Millisecond })
		increase, err := scaler.Increase(t.Context(), "web", 1)
		require.NoError(t, err)
		presence, err := cache.Confirm(t.Context(), increase.Launched[0])
		require.NoError(t, err)
		require.Equal(t, asg.Present, presence)

		_, err = scaler.Terminate(t.Context(), "web", []string{id}, func(o *asg.TerminateOptions) { o.Decrement, o.Wait = true, true })
		require.NoError(t, err)
		require.NoError(t, cache.Refresh(t.Context()))
		require.Equal(t, asg.Departed, cache.Lookup(id))
		require.Equal(t, 2, cache.Snapshot().Groups()[0].Desired)
	})

	t.Run("a hold reads its hook, beats and completes", func(t *testing.T) {
		_, err := client.PutLifecycleHook(t.Context(), &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: aws.String("web"), LifecycleHookName: aws.String("drain"),
			LifecycleTransition: aws.String("autoscaling:EC2_INSTANCE_TERMINATING"), HeartbeatTimeout: aws.Int32(30),
		})
		require.NoError(t, err)
		var waiting oneAction
		endpoint := inFront(t, moto, waiting.intercept)
		keeper := heartbeat.New(autoscaling.NewFromConfig(moto.Config, func(o *autoscaling.Options) { o.BaseEndpoint = &endpoint }))
		hold := func(interval time.Duration) error {
			action := heartbeat.Action{Group: "web", Hook: "drain", InstanceID: "i-0123456789abcdef0"}
			return keeper.Hold(t.Context(), action, func(context.Context) error {
				stack.Await(t, "three beats", func() bool { return waiting.beats.Load() >= 3 })
				return nil
			}, func(o *heartbeat.HoldOptions) { o.Interval = interval })
		}

		require.ErrorIs(t, hold(30*time.Second), belay.ErrInvalid)
		require.NoError(t, hold(20*time.Millisecond))
		require.Equal(t, "CONTINUE", *waiting.result.Load())
		require.ErrorIs(t, hold(20*time.Millisecond), heartbeat.ErrLost)
	})
}
