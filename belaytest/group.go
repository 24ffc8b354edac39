package belaytest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// Group is an Auto Scaling group. It launches and terminates instances until it
// has Desired of them, and gives up the oldest unprotected one first.
type Group struct {
	Name         string
	Min, Desired int
	// Max is, if zero when the group is added, Desired plus 100.
	Max int
	// Tags all propagate to the instances that the group launches.
	Tags  map[string]string
	Hooks []Hook

	// Template is what the group launches from. If it has no name, the group has none.
	Template Template
	// Mixed puts the template in a mixed instances policy.
	Mixed bool
	// Weight, if set, is how much of Desired each instance supplies. It implies Mixed.
	Weight int
	// WarmPool is how many stopped instances the group keeps to launch from.
	WarmPool int
	// Protect gives new instances scale-in protection.
	Protect bool
	// Suspended lists suspended processes. "Launch" and "Terminate" take effect.
	Suspended []string
	// Operator, if set, is the service that alone may change the group.
	Operator string

	// Instances holds the ids that the group lists, in any state, oldest first,
	// without its warm pool. It is ignored as input.
	Instances []string
}

type groupState struct {
	Group
	deleted  bool
	unshared []string // keys of the tags that don't propagate
}

type group struct {
	history[groupState]
	created time.Time
	members []*instance // all that it has ever had

	activities []*activity // oldest first
	shortage   *shortage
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

// UpdateGroup changes a group as its administrator would. It keeps Desired within
// the bounds, and the name as it was. The cloud is locked meanwhile, so change
// must not use it.
func (c *Cloud) UpdateGroup(name string, change func(*Group)) {
	c.lock()
	defer c.unlock()
	g := c.mustGroup(name)
	spec := g.view()
	change(&spec)
	spec.Name, spec.Desired = name, min(max(spec.Desired, spec.Min), spec.Max)
	c.resize(g, func(s *groupState) { s.Group = c.adopt(spec) })
}

// ScaleOut raises a group's desired size by one, and returns the id of the pending instance.
func (c *Cloud) ScaleOut(name string) string {
	c.lock()
	defer c.unlock()
	g := c.mustGroup(name)
	g.update(func(s *groupState) { s.Desired, s.Max = s.Desired+s.weight(), max(s.Max, s.Desired+s.weight()) })
	id := c.launch(g).now().ID
	c.converge(g)
	return id
}

// ScaleIn has an instance's group give it up, and lowers the desired size. It
// returns the actions of the group's terminate hooks, which now hold the instance.
func (c *Cloud) ScaleIn(id string) []LifecycleAction {
	c.lock()
	defer c.unlock()
	i := c.mustInstance(id)
	if g := c.mustGroup(i.now().Group); counts(i.now()) {
		c.retire(g, i)
		c.resize(g, func(s *groupState) { s.Desired, s.Min = s.Desired-s.weight(), min(s.Min, s.Desired-s.weight()) })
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
	g := &group{created: time.Now()}
	g.start(since, groupState{Group: c.adopt(spec)})
	c.groups[spec.Name] = g
	for have := 0; have < spec.Desired; have += spec.weight() {
		c.addMember(since, g, ec2types.InstanceStateNameRunning, astypes.LifecycleStateInService)
	}
	c.fillWarmPool(since, g)
	return g
}

// adopt returns a test's description of a group as the cloud stores it.
func (c *Cloud) adopt(spec Group) Group {
	spec.Tags, spec.Hooks, spec.Instances = maps.Clone(spec.Tags), withHookDefaults(spec.Hooks), nil
	spec.Suspended, spec.Template = slices.Clone(spec.Suspended), c.adoptTemplate(spec.Template)
	return spec
}

func (g Group) weight() int { return max(g.Weight, 1) }

func (g Group) suspends(process string) bool { return slices.Contains(g.Suspended, process) }

// instanceTags returns the tags that the group gives to an instance.
func (s groupState) instanceTags() map[string]string {
	tags := map[string]string{groupNameTag: s.Name}
	maps.Copy(tags, s.Tags)
	for _, key := range s.unshared {
		delete(tags, key)
	}
	return tags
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
	i := c.newInstance(since, Instance{
		Tags: spec.instanceTags(), State: state, Group: spec.Name, Lifecycle: lifecycle,
		Template: c.resolve(spec.Template), Protected: spec.Protect,
	})
	g.members = append(g.members, i)
	return i
}

// current returns the group's instances now, with its warm pool.
func (g *group) current() []*instance {
	name := g.now().Name
	return slices.DeleteFunc(slices.Clone(g.members), func(i *instance) bool { return i.now().Group != name })
}

func (g *group) view() Group {
	v := g.now().Group
	v.Tags, v.Hooks, v.Suspended = maps.Clone(v.Tags), slices.Clone(v.Hooks), slices.Clone(v.Suspended)
	for _, i := range g.current() {
		if !warm(i.now()) {
			v.Instances = append(v.Instances, i.now().ID)
		}
	}
	return v
}
