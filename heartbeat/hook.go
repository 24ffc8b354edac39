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
	// describeAgain is how long a failure that may pass stands for all holds.
	describeAgain = 5 * time.Second
)

// timeouts are a hook's, or zero where they are unknown.
type timeouts struct{ heartbeat, global time.Duration }

// pace is how one action is to be kept alive.
type pace struct {
	timeouts
	interval time.Duration
	// provisional is true if the hook could not be read, but may be later.
	provisional bool
}

// choosePace checks an action's interval against its hook. A pace comes with the error too.
func (o operation) choosePace(ctx context.Context, mode readMode) (pace, error) {
	p := pace{timeouts: timeouts{heartbeat: o.options.HookTimeout}, interval: o.options.Interval}
	if p.heartbeat == 0 {
		p.timeouts, p.provisional = o.hookTimeouts(ctx, mode)
	}
	if p.global == 0 {
		p.global = min(100*min(p.heartbeat, time.Hour), 48*time.Hour)
	}
	var err error
	if p.heartbeat > 0 && p.interval >= p.heartbeat {
		err = errclass.Invalid("Interval", fmt.Sprintf("%s is not below the hook's timeout of %s", p.interval, p.heartbeat))
	}
	if p.interval == 0 || err != nil {
		p.interval = max(p.sureTimeout()/3, time.Millisecond)
	}
	return p, err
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
	described time.Time
	err       error
	timeouts
}

// readMode is how hard a hook is tried for.
type readMode int

const (
	readPatiently readMode = iota // with retries, for a hold that starts
	readOnce                      // for a step
	readQuietly                   // once and with no warning, for a hold that has begun without it
)

// hookTimeouts returns the timeouts of an action's hook, or whether to ask again. It
// never fails, since beats matter more than knowing their best pace.
func (o operation) hookTimeouts(ctx context.Context, mode readMode) (_ timeouts, again bool) {
	e := o.keeper.hooks.Add(hookKey{o.action.Group, o.action.Hook}, &hookEntry{turn: make(chan struct{}, 1)})
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return timeouts{}, true
	}
	if e.described.IsZero() || (belay.Retryable(e.err) && time.Since(e.described) >= describeAgain) {
		found, err := o.describeHook(ctx, mode)
		if ctx.Err() != nil {
			return found, true
		}
		if e.timeouts, e.err, e.described = found, err, time.Now(); err != nil && mode != readQuietly {
			o.op.Warn(ctx, "can't read the hook's timeouts, so the work has no deadline", err)
		}
	}
	return e.timeouts, belay.Retryable(e.err)
}

func (o operation) describeHook(ctx context.Context, mode readMode) (found timeouts, err error) {
	ctx, cancel := poll.WithTimeout(ctx, describeTimeout)
	defer cancel()
	in := &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &o.action.Group, LifecycleHookNames: []string{o.action.Hook}}
	describe := func(ctx context.Context) error {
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
	}
	inTurn := func(ctx context.Context) error {
		return o.keeper.limiter.do(ctx, o.op, time.Time{}, func() error { return describe(ctx) })
	}
	switch mode {
	case readPatiently:
		err = poll.Retry(ctx, o.op, inTurn)
	case readQuietly:
		err = inTurn(ctx)
	case readOnce:
		err = describe(ctx)
	}
	return found, err
}

func seconds(n *int32) time.Duration { return time.Duration(max(aws.ToInt32(n), 0)) * time.Second }
