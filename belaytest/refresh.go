package belaytest

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// refresh is one instance refresh.
type refresh struct {
	history[types.InstanceRefresh]
}

// StartInstanceRefresh starts an instance refresh, as a group's administrator
// would. Every five LaunchTimes it terminates one of the instances that the group
// has now, and the group replaces it. It stands still while the "InstanceRefresh"
// process is suspended.
func (c *Cloud) StartInstanceRefresh(group string) {
	c.lock()
	defer c.unlock()
	g := c.mustGroup(group)
	if slices.ContainsFunc(g.refreshes, func(r *refresh) bool { return r.now().EndTime == nil }) {
		panic(fmt.Sprintf("belaytest: group %q has an instance refresh in progress", group))
	}
	r := &refresh{}
	r.start(time.Now(), types.InstanceRefresh{
		InstanceRefreshId: aws.String(c.newUUID()), AutoScalingGroupName: &group,
		Status: types.InstanceRefreshStatusInProgress, StartTime: aws.Time(time.Now()),
	})
	g.refreshes = append(g.refreshes, r)
	c.continueRefresh(g, r, g.those(counts))
}

func (c *Cloud) continueRefresh(g *group, r *refresh, old []*instance) {
	c.after(5*c.options.LaunchTime, func() {
		s := g.now()
		old = slices.DeleteFunc(old, func(i *instance) bool { return i.now().Group != s.Name || !counts(i.now()) })
		switch {
		case len(old) == 0:
			r.update(func(s *types.InstanceRefresh) {
				s.Status, s.EndTime = types.InstanceRefreshStatusSuccessful, aws.Time(time.Now())
			})
			return
		case !s.suspends("InstanceRefresh"):
			c.retire(g, old[0])
			c.react(g)
		}
		c.continueRefresh(g, r, old)
	})
}

// describeRefreshes lists a group's instance refreshes, newest first.
func (c *Cloud) describeRefreshes(in *autoscaling.DescribeInstanceRefreshesInput, asOf time.Time) (*autoscaling.DescribeInstanceRefreshesOutput, error) {
	g, err := c.namedGroup(in.AutoScalingGroupName)
	if err != nil {
		return nil, err
	}
	size, ok := pageSize(in.MaxRecords, 50, 100)
	if !ok {
		return nil, validationError("MaxRecords must be between 1 and 100")
	}
	found := map[string]types.InstanceRefresh{}
	for n, r := range g.refreshes {
		if s, ok := r.at(asOf); ok && (len(in.InstanceRefreshIds) == 0 || slices.Contains(in.InstanceRefreshIds, *s.InstanceRefreshId)) {
			found[fmt.Sprintf("%010d", math.MaxInt32-n)] = s
		}
	}
	out := &autoscaling.DescribeInstanceRefreshesOutput{}
	out.InstanceRefreshes, out.NextToken = pageOf(c, found, in.NextToken, size)
	return out, nil
}
