package belaytest

import (
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func (c *Cloud) describeHooks(in *autoscaling.DescribeLifecycleHooksInput, _ time.Time) (*autoscaling.DescribeLifecycleHooksOutput, error) {
	g, err := c.namedGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	out := &autoscaling.DescribeLifecycleHooksOutput{}
	for _, h := range g.now().Hooks {
		if len(in.LifecycleHookNames) == 0 || slices.Contains(in.LifecycleHookNames, h.Name) {
			out.LifecycleHooks = append(out.LifecycleHooks, types.LifecycleHook{
				AutoScalingGroupName: aws.String(g.now().Name),
				LifecycleHookName:    aws.String(h.Name),
				LifecycleTransition:  aws.String(string(h.Transition)),
				HeartbeatTimeout:     aws.Int32(int32(h.Timeout / time.Second)),
				GlobalTimeout:        aws.Int32(int32(h.globalTimeout() / time.Second)),
				DefaultResult:        aws.String(string(h.Default)),
			})
		}
	}
	return out, nil
}

func (c *Cloud) recordHeartbeat(in *autoscaling.RecordLifecycleActionHeartbeatInput) (*autoscaling.RecordLifecycleActionHeartbeatOutput, error) {
	a, err := c.namedAction(in.AutoScalingGroupName, in.LifecycleHookName, in.InstanceId, in.LifecycleActionToken)
	if err != nil {
		return nil, err
	}
	a.lastBeat = time.Now()
	a.Beats++
	return &autoscaling.RecordLifecycleActionHeartbeatOutput{}, nil
}

func (c *Cloud) completeAction(in *autoscaling.CompleteLifecycleActionInput) (*autoscaling.CompleteLifecycleActionOutput, error) {
	result := Result(aws.ToString(in.LifecycleActionResult))
	if result != Continue && result != Abandon {
		return nil, validationError("LifecycleActionResult must be CONTINUE or ABANDON")
	}
	a, err := c.namedAction(in.AutoScalingGroupName, in.LifecycleHookName, in.InstanceId, in.LifecycleActionToken)
	if err != nil {
		return nil, err
	}
	c.endAction(a, ActionCompleted, result)
	return &autoscaling.CompleteLifecycleActionOutput{}, nil
}

// heldInstance returns the instance that a call is about, even if it gives only a token.
func (c *Cloud) heldInstance(instanceID, token *string) string {
	if instanceID != nil {
		return *instanceID
	}
	c.lock()
	defer c.unlock()
	return c.actions.instanceOf[aws.ToString(token)]
}

// namedAction finds the waiting action that a call names. Which id AWS goes by
// when both are sent is unconfirmed, so here both must match.
func (c *Cloud) namedAction(group, hook, instanceID, token *string) (*action, error) {
	candidates, named := c.actions.byInstance[c.actions.instanceOf[aws.ToString(token)]], "token "+aws.ToString(token)
	switch {
	case instanceID != nil:
		candidates, named = c.actions.byInstance[*instanceID], "instance ID "+*instanceID
	case token == nil:
		return nil, validationError("Either the LifecycleActionToken or the InstanceId must be specified")
	}
	for _, a := range candidates {
		if a.State == ActionWaiting && a.Group == aws.ToString(group) && a.Hook == aws.ToString(hook) && (token == nil || a.Token == *token) {
			return a, nil
		}
	}
	return nil, validationError("No active Lifecycle Action found with " + named)
}
