package heartbeat

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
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

// paceFor checks an action's interval against its hook.
func (k *Keeper) paceFor(ctx context.Context, op *observe.Op, a Action, o HoldOptions) (pace, error) {
	p := pace{timeouts{heartbeat: o.HookTimeout}, o.Interval}
	if p.heartbeat == 0 {
		p.timeouts = k.hookTimeouts(ctx, op, a)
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

// hookCache lets a burst of holds under one hook share one describe.
type hookCache struct {
	mu      sync.Mutex
	entries map[hookKey]*hookEntry
}

type hookEntry struct {
	expires   time.Time
	turn      chan struct{} // held while the fields below are used
	described bool
	timeouts
}

func (c *hookCache) entry(key hookKey) *hookEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if e := c.entries[key]; e != nil && now.Before(e.expires) {
		return e
	}
	if c.entries == nil {
		c.entries = map[hookKey]*hookEntry{}
	}
	maps.DeleteFunc(c.entries, func(_ hookKey, e *hookEntry) bool { return !now.Before(e.expires) })
	c.entries[key] = &hookEntry{expires: now.Add(describeLasts), turn: make(chan struct{}, 1)}
	return c.entries[key]
}

// hookTimeouts returns the timeouts of an action's hook. It never fails, since beats
// matter more than knowing their best pace.
func (k *Keeper) hookTimeouts(ctx context.Context, op *observe.Op, a Action) timeouts {
	e := k.hooks.entry(hookKey{a.Group, a.Hook})
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return timeouts{}
	}
	if !e.described {
		var err error
		e.timeouts, err = k.describeHook(ctx, op, a)
		if e.described = ctx.Err() == nil; e.described && err != nil {
			op.Warn(ctx, "can't read the hook's timeouts, so the work has no deadline", err)
		}
	}
	return e.timeouts
}

func (k *Keeper) describeHook(ctx context.Context, op *observe.Op, a Action) (found timeouts, err error) {
	ctx, cancel := poll.WithTimeout(ctx, describeTimeout)
	defer cancel()
	err = poll.Retry(ctx, op, func(ctx context.Context) error {
		in := &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &a.Group, LifecycleHookNames: []string{a.Hook}}
		out, err := k.client.DescribeLifecycleHooks(ctx, in, sendOnce)
		if err != nil || out == nil {
			return awserr.Wrap("autoscaling:DescribeLifecycleHooks", err)
		}
		for _, h := range out.LifecycleHooks {
			if aws.ToString(h.LifecycleHookName) == a.Hook {
				found = timeouts{seconds(h.HeartbeatTimeout), seconds(h.GlobalTimeout)}
				return nil
			}
		}
		return fmt.Errorf("hook %q %w", a.Hook, belay.ErrNotFound)
	})
	return found, err
}

func seconds(n *int32) time.Duration { return time.Duration(max(aws.ToInt32(n), 0)) * time.Second }
