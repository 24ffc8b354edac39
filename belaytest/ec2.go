package belaytest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

func ec2Service() service {
	return service{
		prefix: "ec2",
		route:  (*Cloud).routeEC2,
		denied: func(message string) error { return generic(http.StatusForbidden, "UnauthorizedOperation", message) },
		throttled: func() error {
			return generic(http.StatusServiceUnavailable, "RequestLimitExceeded", "Request limit exceeded.")
		},
		expired: func() error { return generic(http.StatusBadRequest, "RequestExpired", "Request has expired.") },
		failed: func() error {
			return generic(http.StatusInternalServerError, "InternalError", "An internal error has occurred")
		},
	}
}

func (c *Cloud) routeEC2(in shape) (route, bool) {
	switch in := in.(type) {
	case *ec2.DescribeInstancesInput:
		return read(c, only(in.InstanceIds), in, c.describeInstances), true
	case *ec2.DescribeLaunchTemplatesInput:
		return read(c, only(slices.Concat(in.LaunchTemplateIds, in.LaunchTemplateNames)), in, c.describeTemplates), true
	case *ec2.DescribeLaunchTemplateVersionsInput:
		return read(c, aws.ToString(cmp.Or(in.LaunchTemplateId, in.LaunchTemplateName)), in, c.describeVersions), true
	case *ec2.TerminateInstancesInput:
		return write(c, only(in.InstanceIds), in, c.terminateInstances), true
	case *ec2.CreateTagsInput:
		return write(c, only(in.Resources), in, c.createTags), true
	case *ec2.DeleteTagsInput:
		return write(c, only(in.Resources), in, c.deleteTags), true
	}
	return route{}, false
}

func noSuchInstance(id string) error {
	return generic(http.StatusBadRequest, "InvalidInstanceID.NotFound", "The instance ID '"+id+"' does not exist")
}

func invalidEC2Value(message string) error {
	return generic(http.StatusBadRequest, "InvalidParameterValue", message)
}

// namedInstances finds the instances that a call names. One bad id fails it all.
func (c *Cloud) namedInstances(ids []string) ([]*instance, error) {
	if len(ids) > 1000 {
		return nil, invalidEC2Value("At most 1000 instances may be named")
	}
	named := make([]*instance, len(ids))
	for n, id := range ids {
		if named[n] = c.instances.byID[id]; named[n] == nil {
			return nil, noSuchInstance(id)
		}
	}
	return named, nil
}

func (c *Cloud) terminateInstances(in *ec2.TerminateInstancesInput) (*ec2.TerminateInstancesOutput, error) {
	named, err := c.namedInstances(in.InstanceIds)
	if err != nil {
		return nil, err
	}
	out := &ec2.TerminateInstancesOutput{}
	for _, i := range named {
		before := i.now()
		c.kill(i)
		out.TerminatingInstances = append(out.TerminatingInstances, types.InstanceStateChange{
			InstanceId:    aws.String(before.ID),
			PreviousState: &types.InstanceState{Name: before.State},
			CurrentState:  &types.InstanceState{Name: i.now().State},
		})
	}
	return out, nil
}

func (c *Cloud) createTags(in *ec2.CreateTagsInput) (*ec2.CreateTagsOutput, error) {
	named, err := c.namedInstances(in.Resources)
	if err != nil {
		return nil, err
	}
	added := map[string]string{}
	for _, tag := range in.Tags {
		added[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	merged := make([]map[string]string, len(named))
	for n, i := range named {
		if merged[n], err = mergeTags(i.now().Tags, added); err != nil {
			return nil, invalidEC2Value(err.Error())
		}
	}
	for n, i := range named {
		c.changeInstance(i, func(s *Instance) { s.Tags = merged[n] })
	}
	return &ec2.CreateTagsOutput{}, nil
}

// deleteTags deletes a tag given with a value only where it has that value, and
// all the user's tags if it is given none.
func (c *Cloud) deleteTags(in *ec2.DeleteTagsInput) (*ec2.DeleteTagsOutput, error) {
	named, err := c.namedInstances(in.Resources)
	if err != nil {
		return nil, err
	}
	doomed := func(key, value string) bool {
		hit := len(in.Tags) == 0
		for _, tag := range in.Tags {
			hit = hit || (aws.ToString(tag.Key) == key && (tag.Value == nil || *tag.Value == value))
		}
		return hit && !strings.HasPrefix(key, "aws:")
	}
	for _, i := range named {
		c.changeInstance(i, func(s *Instance) {
			s.Tags = maps.Clone(s.Tags)
			maps.DeleteFunc(s.Tags, doomed)
		})
	}
	return &ec2.DeleteTagsOutput{}, nil
}
