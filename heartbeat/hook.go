package heartbeat

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request/awsreq"
)

const (
	// shortestTimeout is the least that AWS allows a hook.
	shortestTimeout = 30 * time.Second
	// describeTimeout is short because the action's clock runs while its hook is described.
	describeTimeout = 5 * time.Second
	describeLasts   = time.Minute
)

// timeouts are a hook's, or zero where they are unknown.
type timeouts struct{ heartbeat, global time.Duration }

// pace is how one action is to be kept alive.
type pace struct {
	timeouts
	interval time.Duration
}

// choosePace checks an action's interval against its hook.
func (o operation) choosePace(ctx context.Context) (pace, error) {
	p := pace{timeouts{heartbeat: o.options.HookTimeout}, o.options.Interval}
	if p.heartbeat == 0 {
		p.timeouts = o.hookTimeouts(ctx)
	}
	if p.global == 0 {
		p.global = min(100*min(p.heartbeat, time.Hour), 48*time.Hour)
	}
	switch {
	case p.interval == 0:
		p.interval = max(p.sureTimeout()/3, time.Millisecond)
	case p.heartbeat > 0 && p.interval >= p.heartbeat:
		return p, errclass.Invalid("Interval", fmt.Sprintf("%s is not below the hook's timeout of %s", p.interval, p.heartbeat))
	}
	return p, nil
}

// sureTimeout returns a time that a beat is sure to buy.
func (p pace) sureTimeout() time.Duration {
	if p.heartbeat > 0 {
		return p.heartbeat
	}
	return shortestTimeout
}

type hookKey struct{ group, hook string }

// hookEntry lets a burst of holds under one hook share one describe.
type hookEntry struct {
	turn      chan struct{} // held while the fields below are used
	described bool
	timeouts
}

// hookTimeouts returns the timeouts of an action's hook. It never fails, since beats
// matter more than knowing their best pace.
func (o operation) hookTimeouts(ctx context.Context) timeouts {
	e := o.keeper.hooks.Add(hookKey{o.action.Group, o.action.Hook}, &hookEntry{turn: make(chan struct{}, 1)})
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return timeouts{}
	}
	if !e.described {
		var err error
		e.timeouts, err = o.describeHook(ctx)
		if e.described = ctx.Err() == nil; e.described && err != nil {
			o.op.Warn(ctx, "can't read the hook's timeouts, so the work has no deadline", err)
		}
	}
	return e.timeouts
}

func (o operation) describeHook(ctx context.Context) (found timeouts, err error) {
	ctx, cancel := poll.WithTimeout(ctx, describeTimeout)
	defer cancel()
	in := &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &o.action.Group, LifecycleHookNames: []string{o.action.Hook}}
	err = poll.Retry(ctx, o.op, func(ctx context.Context) error {
		out, err := awsreq.Read(ctx, "autoscaling:DescribeLifecycleHooks", o.keeper.client.DescribeLifecycleHooks, in, sendOnce)
		if err != nil {
			return err
		}
		for _, h := range out.LifecycleHooks {
			if aws.ToString(h.LifecycleHookName) == o.action.Hook {
				found = timeouts{seconds(h.HeartbeatTimeout), seconds(h.GlobalTimeout)}
				return nil
			}
		}
		return fmt.Errorf("hook %q %w", o.action.Hook, belay.ErrNotFound)
	})
	return found, err
}

func seconds(n *int32) time.Duration { return time.Duration(max(aws.ToInt32(n), 0)) * time.Second }
