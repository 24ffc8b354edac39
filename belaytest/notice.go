package belaytest

import (
	"fmt"
	"slices"
	"time"
)

const (
	spotWarning       = 2 * time.Minute
	maintenanceWindow = 2 * time.Hour
)

// notices is what the cloud has announced, as the metadata service needs it.
type notices struct {
	reclaims    map[string]time.Time // by instance: when it is taken
	rebalances  map[string]time.Time // by instance: when it was recommended
	maintenance []*maintenance
}

func newNotices() notices {
	return notices{reclaims: map[string]time.Time{}, rebalances: map[string]time.Time{}}
}

type maintenance struct {
	id        string
	start     time.Time
	instances []string
	cancelled bool
}

// Interrupt warns that a Spot instance is to be reclaimed, and kills it two minutes later.
func (c *Cloud) Interrupt(id string) {
	c.lock()
	defer c.unlock()
	i := c.mustInstance(id)
	c.notices.reclaims[id] = time.Now().Add(spotWarning)
	c.publish("aws.ec2", "EC2 Spot Instance Interruption Warning", fields{"instance-id": id, "instance-action": "terminate"})
	c.after(spotWarning, func() { c.kill(i) })
}

// RecommendRebalance warns that a Spot instance is at risk. Nothing else happens to it.
func (c *Cloud) RecommendRebalance(id string) {
	c.lock()
	defer c.unlock()
	c.mustInstance(id)
	c.notices.rebalances[id] = time.Now()
	c.publish("aws.ec2", "EC2 Instance Rebalance Recommendation", fields{"instance-id": id})
}

// ScheduleMaintenance announces one event that retires the instances at start, and
// kills them then. It returns the event's id.
func (c *Cloud) ScheduleMaintenance(start time.Time, ids ...string) (event string) {
	c.lock()
	defer c.unlock()
	m := &maintenance{id: fmt.Sprintf("instance-event-%017x", c.next()), start: start, instances: slices.Clone(ids)}
	for _, id := range ids {
		i := c.mustInstance(id)
		c.after(time.Until(start), func() {
			if !m.cancelled {
				c.kill(i)
			}
		})
	}
	c.notices.maintenance = append(c.notices.maintenance, m)
	c.publishMaintenance(m)
	return m.id
}

// CancelMaintenance calls off an event of [Cloud.ScheduleMaintenance], and announces that.
func (c *Cloud) CancelMaintenance(event string) {
	c.lock()
	defer c.unlock()
	i := slices.IndexFunc(c.notices.maintenance, func(m *maintenance) bool { return m.id == event })
	if i < 0 {
		panic(fmt.Sprintf("belaytest: no maintenance event %q", event))
	}
	c.notices.maintenance[i].cancelled = true
	c.publishMaintenance(c.notices.maintenance[i])
}
