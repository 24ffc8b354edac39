package belaytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Group is an Auto Scaling group. It launches and terminates instances until it
// has Desired of them, and gives up the oldest first.
type Group struct {
	Name         string
	Min, Desired int
	// Max is, if zero when the group is added, Desired plus 100.
	Max int
	// Tags all propagate to the instances that the group launches.
	Tags  map[string]string
	Hooks []Hook

	// Instances holds the ids that the group lists, in any state, oldest first.
	// [Cloud.AddGroup] ignores it.
	Instances []string
}

type groupState struct {
	Group
	deleted bool
}

type group struct {
	history[groupState]
	created time.Time
	members []*instance // all that it has ever had
}

// AddGroup creates a group with Desired instances in service, and returns their ids.
func (c *Cloud) AddGroup(spec Group) []string {
	c.lock()
	defer c.unlock()
	return c.addGroup(time.Time{}, spec).view().Instances
}

// Group returns the state of one group.
func (c *Cloud) Group(name string) Group {
	c.lock()
	defer c.unlock()
	return c.mustGroup(name).view()
}

// Groups returns every group, sorted by name.
func (c *Cloud) Groups() []Group {
	c.lock()
	defer c.unlock()
	var all []Group
	for _, name := range slices.Sorted(maps.Keys(c.groups)) {
		if g, ok := c.liveGroup(name); ok {
			all = append(all, g.view())
		}
	}
	return all
}

// SetDesired changes a group's desired size, as another autoscaler would. It
// keeps the size within the group's bounds.
func (c *Cloud) SetDesired(name string, desired int) {
	c.lock()
	defer c.unlock()
	c.resize(c.mustGroup(name), func(s *groupState) { s.Desired = min(max(desired, s.Min), s.Max) })
}

// ScaleOut raises a group's desired size by one, and returns the id of the pending instance.
func (c *Cloud) ScaleOut(name string) string {
	c.lock()
	defer c.unlock()
	g := c.mustGroup(name)
	c.resize(g, func(s *groupState) { s.Desired, s.Max = s.Desired+1, max(s.Max, s.Desired+1) })
	return g.members[len(g.members)-1].now().ID
}

// ScaleIn has an instance's group give it up, and lowers the desired size. It
// returns the actions of the group's terminate hooks, which now hold the instance.
func (c *Cloud) ScaleIn(id string) []LifecycleAction {
	c.lock()
	defer c.unlock()
	i := c.mustInstance(id)
	if g := c.mustGroup(i.now().Group); counts(i.now()) {
		c.retire(g, i)
		c.resize(g, func(s *groupState) { s.Desired, s.Min = s.Desired-1, min(s.Min, s.Desired-1) })
	}
	return viewActions(c.waitingActions(id))
}

// DeleteGroup deletes a group by force: its instances are terminated, and no hook fires.
func (c *Cloud) DeleteGroup(name string) {
	c.lock()
	defer c.unlock()
	c.deleteGroup(c.mustGroup(name))
}

func (c *Cloud) liveGroup(name string) (*group, bool) {
	g, ok := c.groups[name]
	return g, ok && !g.now().deleted
}

func (c *Cloud) mustGroup(name string) *group {
	g, ok := c.liveGroup(name)
	if !ok {
		panic(fmt.Sprintf("belaytest: no Auto Scaling group %q", name))
	}
	return g
}

func (c *Cloud) addGroup(since time.Time, spec Group) *group {
	if _, taken := c.liveGroup(spec.Name); taken || spec.Name == "" {
		panic(fmt.Sprintf("belaytest: group name %q is empty or taken", spec.Name))
	}
	spec.Max = cmp.Or(spec.Max, spec.Desired+100)
	spec.Tags, spec.Hooks, spec.Instances = maps.Clone(spec.Tags), withHookDefaults(spec.Hooks), nil
	g := &group{created: time.Now()}
	g.start(since, groupState{Group: spec})
	c.groups[spec.Name] = g
	for range spec.Desired {
		c.addMember(since, g, ec2types.InstanceStateNameRunning, astypes.LifecycleStateInService)
	}
	return g
}

func (c *Cloud) deleteGroup(g *group) {
	for _, i := range g.current() {
		c.dropActions(i)
		c.terminated(i)
	}
	g.update(func(s *groupState) { s.deleted, s.Min, s.Max, s.Desired = true, 0, 0, 0 })
}

func (c *Cloud) addMember(since time.Time, g *group, state ec2types.InstanceStateName, lifecycle astypes.LifecycleState) *instance {
	spec := g.now()
	tags := map[string]string{groupNameTag: spec.Name}
	maps.Copy(tags, spec.Tags)
	i := c.newInstance(since, Instance{Tags: tags, State: state, Group: spec.Name, Lifecycle: lifecycle})
	g.members = append(g.members, i)
	return i
}

// current returns the instances that the group lists now.
func (g *group) current() []*instance {
	name := g.now().Name
	return slices.DeleteFunc(slices.Clone(g.members), func(i *instance) bool { return i.now().Group != name })
}

func (g *group) view() Group {
	v := g.now().Group
	v.Tags, v.Hooks = maps.Clone(v.Tags), slices.Clone(v.Hooks)
	for _, i := range g.current() {
		v.Instances = append(v.Instances, i.now().ID)
	}
	return v
}

// counts reports whether a member counts towards its group's desired size.
func counts(i Instance) bool {
	return i.Lifecycle == astypes.LifecycleStateInService || strings.HasPrefix(string(i.Lifecycle), "Pending")
}

func (c *Cloud) resize(g *group, change func(*groupState)) {
	g.update(change)
	c.converge(g)
}

// converge launches or retires instances until the group has its desired size.
func (c *Cloud) converge(g *group) {
	counted := slices.DeleteFunc(g.current(), func(i *instance) bool { return !counts(i.now()) })
	desired := g.now().Desired
	for range desired - len(counted) {
		c.launch(g)
	}
	for _, i := range counted[:max(len(counted)-desired, 0)] {
		c.retire(g, i)
	}
}

// launch takes a new instance through Pending and the launch hooks into service.
func (c *Cloud) launch(g *group) {
	i := c.addMember(time.Now(), g, ec2types.InstanceStateNamePending, astypes.LifecycleStatePending)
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
			c.changeInstance(i, func(s *Instance) { s.Lifecycle = astypes.LifecycleStateInService })
		})
	})
}

// retire takes an instance through the terminate hooks and out of its group.
func (c *Cloud) retire(g *group, i *instance) {
	c.dropActions(i)
	c.runHooks(g, i, Terminating, func(Result) { c.shutDown(i) })
}
