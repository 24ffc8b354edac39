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
// has Desired of them, and gives up the oldest unprotected one first, unless
// [Options.BalanceZones] is set.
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
	// Overrides, if set, are the instance types that it launches, at random. It implies Mixed.
	Overrides []Override
	// Zones is, if empty, us-east-1a, us-east-1b and us-east-1c. A group that names
	// its zones launches into the one where it has the fewest instances.
	Zones []string
	// WarmPool is how many stopped instances the group keeps to launch from. They
	// keep the template version and the image that they were created with.
	WarmPool int
	// Protect gives new instances scale-in protection.
	Protect bool
	// Suspended lists suspended processes. "Launch", "Terminate", "AZRebalance" and
	// "InstanceRefresh" take effect.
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
	refreshes  []*refresh  // oldest first
	shortage   *shortage
	retrying   bool // a launch that failed for want of a zone is to be tried again
	rebalance  rebalance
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
	for _, g := range c.liveGroups() {
		all = append(all, g.view())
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
	zone, ok := c.launchZone(g)
	if !ok {
		panic(fmt.Sprintf("belaytest: no zone of group %q has capacity", name))
	}
	i := c.launch(g, zone).now()
	g.update(func(s *groupState) { s.Desired, s.Max = s.Desired+s.weight(i), max(s.Max, s.Desired+s.weight(i)) })
	c.converge(g)
	return i.ID
}

// ScaleIn has an instance's group give it up, and lowers the desired size. It
// returns the actions of the group's terminate hooks, which now hold the instance.
func (c *Cloud) ScaleIn(id string) []LifecycleAction {
	c.lock()
	defer c.unlock()
	i := c.mustInstance(id)
	if g := c.mustGroup(i.now().Group); counts(i.now()) {
		c.retire(g, i)
		c.resize(g, func(s *groupState) {
			s.Desired -= s.weight(i.now())
			s.Min = min(s.Min, s.Desired)
		})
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

// liveGroups returns the groups that exist, sorted by name.
func (c *Cloud) liveGroups() (all []*group) {
	for _, name := range slices.Sorted(maps.Keys(c.groups)) {
		if g, ok := c.liveGroup(name); ok {
			all = append(all, g)
		}
	}
	return all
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
	for have := 0; have < spec.Desired; {
		var zone string
		if c.zoned(g) {
			zone = spec.zones()[len(g.members)%len(spec.zones())]
		}
		have += spec.weight(c.addMember(since, g, zone, ec2types.InstanceStateNameRunning, astypes.LifecycleStateInService).now())
	}
	c.fillWarmPool(since, g)
	return g
}

// adopt returns a test's description of a group as the cloud stores it.
func (c *Cloud) adopt(spec Group) Group {
	spec.Tags, spec.Hooks, spec.Instances = maps.Clone(spec.Tags), withHookDefaults(spec.Hooks), nil
	spec.Suspended, spec.Template = slices.Clone(spec.Suspended), c.adoptTemplate(spec.Template)
	spec.Zones, spec.Overrides = slices.Clone(spec.Zones), slices.Clone(spec.Overrides)
	for n, o := range spec.Overrides {
		spec.Overrides[n].Type, spec.Overrides[n].Template = cmp.Or(o.Type, instanceType), c.adoptTemplate(o.Template)
	}
	return spec
}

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

func (c *Cloud) addMember(since time.Time, g *group, zone string, state ec2types.InstanceStateName, lifecycle astypes.LifecycleState) *instance {
	spec, from := g.now(), c.nextOverride(g, lifecycle == astypes.LifecycleStateInService)
	member := Instance{
		Zone: zone, Tags: spec.instanceTags(), State: state, Group: spec.Name, Lifecycle: lifecycle,
		Type: from.Type, Template: c.resolve(from.Template), Image: c.imageID(from.Template), Protected: spec.Protect,
	}
	if t := c.templates.find(from.Template.Name); t != nil {
		node := t.nodes[member.Template.Version]
		member.NodeLabels, member.NodeTaints = node.labels, node.taints
	}
	i := c.newInstance(since, member)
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
	v.Zones, v.Overrides = slices.Clone(v.Zones), slices.Clone(v.Overrides)
	for _, i := range g.current() {
		if !warm(i.now()) {
			v.Instances = append(v.Instances, i.now().ID)
		}
	}
	return v
}
