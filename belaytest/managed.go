package belaytest

import (
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// AddManagedInstance starts an instance that a service manages, such as "eks.amazonaws.com"
// in Auto Mode, and returns its id. The account hides it: a listing leaves it out unless
// it sets IncludeManagedResources, or names the instance in InstanceIds.
func (c *Cloud) AddManagedInstance(operator string, tags map[string]string) string {
	c.lock()
	defer c.unlock()
	return c.newInstance(time.Time{}, Instance{Operator: operator, Tags: maps.Clone(tags), State: types.InstanceStateNameRunning}).now().ID
}

func hidden(i Instance, in *ec2.DescribeInstancesInput) bool {
	return i.Operator != "" && !aws.ToBool(in.IncludeManagedResources) && len(in.InstanceIds) == 0
}
