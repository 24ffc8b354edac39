package belaytest

import (
	"slices"
	"strings"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// shortage is a spell of failing launches.
type shortage struct {
	spare    int // launches that will still succeed
	reason   string
	retrying bool
}

// FailLaunches lets a group launch spare more instances. From then on each launch
// fails, as a scaling activity with the given reason, and is tried again every
// minute. Once stop is called, the group launches what it lacks.
func (c *Cloud) FailLaunches(group string, spare int, reason string) (stop func()) {
	c.lock()
	defer c.unlock()
	g := c.mustGroup(group)
	g.shortage = &shortage{spare: spare, reason: reason}
	return func() {
		c.lock()
		defer c.unlock()
		g.shortage = nil
		c.converge(g)
	}
}

// counts reports whether a member counts towards its group's desired size.
func counts(i Instance) bool { return i.Lifecycle == astypes.LifecycleStateInService || pending(i) }

func pending(i Instance) bool { return strings.HasPrefix(string(i.Lifecycle), "Pending") }

func leaving(i Instance) bool { return strings.HasPrefix(string(i.Lifecycle), "Terminating") }

func warm(i Instance) bool { return i.Lifecycle == astypes.LifecycleStateWarmedStopped }

// those returns the group's instances that pass test, oldest first.
func (g *group) those(test func(Instance) bool) []*instance {
	return slices.DeleteFunc(g.current(), func(i *instance) bool { return !test(i.now()) })
}

func (c *Cloud) resize(g *group, change func(*groupState)) {
	g.update(change)
	c.react(g)
}

// react has the group converge once it has noticed a change.
func (c *Cloud) react(g *group) {
	if c.options.ScalingDelay > 0 {
		c.after(c.options.ScalingDelay, func() { c.converge(g) })
		return
	}
	c.converge(g)
}

// converge launches or retires instances until the group has its desired size.
func (c *Cloud) converge(g *group) {
	s, counted := g.now(), g.those(counts)
	if s.deleted {
		return
	}
	if have := s.capacity(counted); have < s.Desired {
		c.grow(g, s.Desired-have)
	} else if have > s.Desired && !s.suspends("Terminate") {
		c.shrink(g, counted)
	}
	c.fillWarmPool(time.Now(), g)
	c.planRebalance(g)
}

func (c *Cloud) grow(g *group, units int) {
	for s := g.now(); units > 0 && !s.suspends("Launch") && c.canLaunch(g); {
		zone, ok := c.launchZone(g)
		if !ok {
			c.retryLaunch(g, &g.retrying)
			return
		}
		units -= s.weight(c.launch(g, zone).now())
	}
}

// shrink retires those of the counted instances that the desired size can do without.
func (c *Cloud) shrink(g *group, counted []*instance) {
	s := g.now()
	counted = slices.DeleteFunc(counted, func(i *instance) bool { return i == g.rebalance.extra && pending(i.now()) && s.Max > 0 })
	spare := s.capacity(counted) - s.Desired
	if c.options.BalanceZones {
		counted = fullestFirst(s.Group, counted, spare)
	}
	for _, i := range counted {
		// A node group's deletion sets the maximum to zero, and spares nothing.
		if weight := s.weight(i.now()); weight <= spare && (!i.now().Protected || s.Max == 0) {
			c.retire(g, i)
			spare -= weight
		}
	}
}

// canLaunch reports whether one more launch succeeds, and records it if not.
func (c *Cloud) canLaunch(g *group) bool {
	short := g.shortage
	if short == nil {
		return true
	}
	if short.spare > 0 {
		short.spare--
		return true
	}
	c.failLaunch(g, short.reason)
	c.retryLaunch(g, &short.retrying)
	return false
}

func (c *Cloud) failLaunch(g *group, reason string) {
	c.startActivity(g, "Launching a new EC2 instance.  Status Reason: "+reason).end(astypes.ScalingActivityStatusCodeFailed, reason)
}

// retryLaunch has the group converge in a minute, unless that is planned already.
func (c *Cloud) retryLaunch(g *group, planned *bool) {
	if !*planned {
		*planned = true
		c.after(time.Minute, func() {
			*planned = false
			c.converge(g)
		})
	}
}

func (c *Cloud) fillWarmPool(since time.Time, g *group) {
	if s := g.now(); s.WarmPool > 0 && !s.suspends("Launch") && g.shortage == nil {
		for range s.WarmPool - len(g.those(warm)) {
			c.addMember(since, g, c.evenZone(g, warm), ec2types.InstanceStateNameStopped, astypes.LifecycleStateWarmedStopped)
		}
	}
}

// launch takes an instance through Pending and the launch hooks into service.
func (c *Cloud) launch(g *group, zone string) *instance {
	i := c.pendingMember(g, zone)
	i.activity = c.startActivity(g, "Launching a new EC2 instance: "+i.now().ID)
	jitter := time.Duration(c.random.Int64N(int64(c.options.LaunchJitter) + 1))
	c.after(c.options.LaunchTime+jitter, func() {
		if i.now().Lifecycle != astypes.LifecycleStatePending {
			return
		}
		c.changeInstance(i, func(s *Instance) { s.State = ec2types.InstanceStateNameRunning })
		c.runHooks(g, i, Launching, func(result Result) {
			if result == Abandon {
				c.kill(i)
				return
			}
			i.activity.end(astypes.ScalingActivityStatusCodeSuccessful, "")
			c.changeInstance(i, func(s *Instance) { s.Lifecycle = astypes.LifecycleStateInService })
			if i == g.rebalance.extra {
				g.rebalance.extra = nil
				c.converge(g)
			}
			c.planRebalance(g)
		})
	})
	return i
}

// pendingMember starts an instance of the warm pool, from the zone if it has one
// there, or else a new one. AZRebalance has no use for another zone's.
func (c *Cloud) pendingMember(g *group, zone string) *instance {
	if g.now().WarmPool > 0 {
		pool := g.those(func(i Instance) bool { return warm(i) && i.Zone == zone })
		if len(pool) == 0 && !g.rebalance.planned {
			pool = g.those(func(i Instance) bool { return warm(i) && !c.exhausted[i.Zone] })
		}
		if len(pool) > 0 {
			c.changeInstance(pool[0], func(s *Instance) {
				s.State, s.Lifecycle, s.Launched = ec2types.InstanceStateNamePending, astypes.LifecycleStatePending, time.Now()
			})
			return pool[0]
		}
	}
	return c.addMember(time.Now(), g, zone, ec2types.InstanceStateNamePending, astypes.LifecycleStatePending)
}

// retire takes an instance through the terminate hooks and out of its group.
func (c *Cloud) retire(g *group, i *instance) {
	c.dropActions(i)
	i.activity.cancelLaunch()
	i.activity = c.startActivity(g, terminatingActivity+i.now().ID)
	c.runHooks(g, i, Terminating, func(Result) { c.shutDown(i) })
}
