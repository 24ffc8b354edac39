package belaytest

import (
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func zones() []string { return []string{region + "a", region + "b", region + "c"} }

func (g Group) zones() []string {
	if len(g.Zones) == 0 {
		return zones()
	}
	return g.Zones
}

// ExhaustZone leaves a zone with no capacity until restore is called. A launch
// there fails, as a scaling activity, and the group tries its other zones. If it
// has none, it tries again every minute.
func (c *Cloud) ExhaustZone(zone string) (restore func()) {
	c.lock()
	defer c.unlock()
	c.exhausted[zone] = true
	return func() {
		c.lock()
		defer c.unlock()
		delete(c.exhausted, zone)
		for _, g := range c.liveGroups() {
			c.converge(g)
		}
	}
}

func noCapacity(zone string) string {
	return "We currently do not have sufficient capacity in the Availability Zone you requested (" + zone + "). Launching EC2 instance failed."
}

// zoned reports whether a group chooses its zones. Otherwise the cloud deals them out in turn.
func (c *Cloud) zoned(g *group) bool {
	return c.options.BalanceZones || len(g.now().Zones) > 0 || len(c.exhausted) > 0
}

func perZone(members []*instance) map[string]int {
	count := map[string]int{}
	for _, i := range members {
		count[i.now().Zone]++
	}
	return count
}

// emptiestFirst sorts zones by how many of the members they have. Ties keep their order.
func emptiestFirst(zones []string, members []*instance) []string {
	count := perZone(members)
	return slices.SortedStableFunc(slices.Values(zones), func(a, b string) int { return count[a] - count[b] })
}

// launchOrder returns the zones that a group would try for a launch, with ties broken at random.
func (c *Cloud) launchOrder(g *group) []string {
	order := slices.Clone(g.now().zones())
	c.random.Shuffle(len(order), func(a, b int) { order[a], order[b] = order[b], order[a] })
	return emptiestFirst(order, g.those(counts))
}

// launchZone returns the zone of a group's next launch, or false if none has
// capacity. It records each failure on the way. The zone "" is the cloud's choice.
func (c *Cloud) launchZone(g *group) (zone string, ok bool) {
	if !c.zoned(g) {
		return "", true
	}
	for _, zone := range c.launchOrder(g) {
		if !c.exhausted[zone] {
			return zone, true
		}
		c.failLaunch(g, noCapacity(zone))
	}
	return "", false
}

// evenZone returns the first zone with the fewest of a group's instances that pass test.
func (c *Cloud) evenZone(g *group, test func(Instance) bool) string {
	if !c.zoned(g) {
		return ""
	}
	return emptiestFirst(g.now().zones(), g.those(test))[0]
}

// fullestFirst returns the order in which a group that balances its zones gives
// up at most n instances: each time the oldest unprotected one of the fullest zones.
func fullestFirst(g Group, members []*instance, n int) (order []*instance) {
	count := perZone(members)
	size := func(i *instance) int {
		if zone := i.now().Zone; slices.Contains(g.zones(), zone) {
			return count[zone]
		}
		return len(members) + 1 // the group has given up that zone
	}
	left := slices.DeleteFunc(slices.Clone(members), func(i *instance) bool { return i.now().Protected && g.Max > 0 })
	for len(left) > 0 && len(order) < n {
		next := slices.MaxFunc(left, func(a, b *instance) int { return size(a) - size(b) })
		count[next.now().Zone]--
		order, left = append(order, next), slices.DeleteFunc(left, func(i *instance) bool { return i == next })
	}
	return order
}

// rebalance is a group's AZRebalance process.
type rebalance struct {
	planned bool
	extra   *instance // launched over the desired size, and not yet in service
}

// planRebalance has a group whose zones are uneven look at them again after
// LaunchTime. If they still are, it launches an instance, and once that is in
// service it has one too many, which it takes from the fullest zone.
func (c *Cloud) planRebalance(g *group) {
	if !c.options.BalanceZones || g.rebalance.planned || c.shortZone(g) == "" {
		return
	}
	g.rebalance.planned = true
	c.after(c.options.LaunchTime, func() {
		defer func() { g.rebalance.planned = false }()
		if zone := c.shortZone(g); zone != "" {
			g.rebalance.extra = c.launch(g, zone)
			g.rebalance.extra.activity.update(func(a *astypes.Activity) {
				a.Cause = aws.String("An instance was launched to aid in balancing the group's zones")
			})
		}
	})
}

// shortZone returns the zone that AZRebalance would launch into now, or "".
func (c *Cloud) shortZone(g *group) string {
	s, counted := g.now(), g.those(counts)
	if s.deleted || g.shortage != nil || s.suspends("AZRebalance") || s.suspends("Launch") || s.suspends("Terminate") ||
		slices.ContainsFunc(counted, func(i *instance) bool { return pending(i.now()) }) {
		return ""
	}
	open := slices.DeleteFunc(slices.Clone(s.zones()), func(zone string) bool { return c.exhausted[zone] })
	if len(open) == 0 {
		return ""
	}
	count, zone := perZone(counted), emptiestFirst(open, counted)[0]
	for _, member := range counted {
		if i := member.now(); !i.Protected && (count[i.Zone] > count[zone]+1 || !slices.Contains(s.zones(), i.Zone)) {
			return zone
		}
	}
	return ""
}
