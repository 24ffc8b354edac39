package belaytest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
)

var nodegroupName = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z_-]{0,62}$`)

func eksService() service {
	return service{
		prefix: "eks",
		route:  (*Cloud).routeEKS,
		denied: func(message string) error {
			return reply(http.StatusForbidden, &types.AccessDeniedException{Message: &message})
		},
		throttled: func() error {
			return reply(http.StatusTooManyRequests, &types.ThrottlingException{Message: aws.String("Rate exceeded")})
		},
		expired: func() error { return generic(http.StatusForbidden, "ExpiredTokenException", tokenExpired) },
		failed: func() error {
			return reply(http.StatusInternalServerError, &types.ServerException{Message: aws.String("Internal server error")})
		},
	}
}

func (c *Cloud) routeEKS(in shape) (route, bool) {
	switch in := in.(type) {
	case *eks.CreateNodegroupInput:
		r := write(c, aws.ToString(in.NodegroupName), in, c.createNodegroup)
		// EKS checks the role and the subnets as the caller: aws-controllers-k8s/community#2164,
		// terraform-aws-modules/terraform-aws-eks#2018.
		r.call.Needs = []string{"iam:PassRole", "iam:GetRole", "iam:ListAttachedRolePolicies", "ec2:DescribeSubnets"}
		r.call.Needs = append(r.call.Needs, c.nodegroupLaunchNeeds(in.LaunchTemplate)...)
		if len(in.Tags) > 0 {
			r.call.Needs = append(r.call.Needs, "eks:TagResource")
		}
		return r, true
	case *eks.DescribeNodegroupInput:
		return read(c, aws.ToString(in.NodegroupName), in, c.describeNodegroup), true
	case *eks.ListNodegroupsInput:
		return read(c, "", in, c.listNodegroups), true
	case *eks.DeleteNodegroupInput:
		return write(c, aws.ToString(in.NodegroupName), in, c.deleteNodegroup), true
	case *eks.UpdateNodegroupConfigInput:
		return write(c, aws.ToString(in.NodegroupName), in, c.updateNodegroupConfig), true
	case *eks.UpdateNodegroupVersionInput:
		r := write(c, aws.ToString(in.NodegroupName), in, c.updateNodegroupVersion)
		r.call.Needs = c.nodegroupLaunchNeeds(in.LaunchTemplate)
		return r, true
	case *eks.DescribeUpdateInput:
		return read(c, aws.ToString(in.NodegroupName), in, c.describeUpdate), true
	case *eks.TagResourceInput:
		return write(c, path.Base(path.Dir(aws.ToString(in.ResourceArn))), in, c.tagNodegroup), true
	case *eks.UntagResourceInput:
		return write(c, path.Base(path.Dir(aws.ToString(in.ResourceArn))), in, c.untagNodegroup), true
	}
	return route{}, false
}

func eksNotFound(message string) error {
	return reply(http.StatusNotFound, &types.ResourceNotFoundException{Message: &message})
}

func eksInUse(message string) error {
	return reply(http.StatusConflict, &types.ResourceInUseException{Message: &message})
}

func eksInvalid(message string) error {
	return reply(http.StatusBadRequest, &types.InvalidParameterException{Message: &message})
}

// deepCopy keeps a caller and the cloud from sharing memory, as the wire would.
func deepCopy[T any](in T) (out T) {
	data, err := json.Marshal(in)
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	if err != nil {
		panic(err)
	}
	return out
}

func (c *Cloud) checkCluster(name *string) error {
	if c.options.Clusters != nil && !slices.Contains(c.options.Clusters, *name) {
		return eksNotFound("No cluster found for name: " + *name + ".")
	}
	return nil
}

func (c *Cloud) namedNodegroup(cluster, name *string, asOf time.Time) (*nodegroup, error) {
	if err := c.checkCluster(cluster); err != nil {
		return nil, err
	}
	n := c.nodegroupAt(nodegroupKey{*cluster, *name}, asOf)
	if n == nil {
		return nil, eksNotFound("No node group found for name: " + *name + ".")
	}
	return n, nil
}

func (n *nodegroup) describe(asOf time.Time) *types.Nodegroup {
	s, _ := n.at(asOf)
	out := deepCopy(s.Nodegroup)
	// EKS follows the desired size that an autoscaler sets on the Auto Scaling group.
	if n.group != nil {
		if g, ok := n.group.at(asOf); ok && g.Max > 0 {
			out.ScalingConfig.DesiredSize = aws.Int32(int32(g.Desired))
		}
	}
	return &out
}

func (c *Cloud) createNodegroup(in *eks.CreateNodegroupInput) (*eks.CreateNodegroupOutput, error) {
	if err := c.checkCluster(in.ClusterName); err != nil {
		return nil, err
	}
	if err := checkCreate(in); err != nil {
		return nil, err
	}
	sent := newRequest(in.ClientRequestToken, in)
	n := c.nodegroupAt(nodegroupKey{*in.ClusterName, *in.NodegroupName}, time.Now())
	for _, earlier := range c.nodegroups.all {
		if earlier != n && !c.options.StrictRequestTokens {
			continue
		}
		if repeat, err := c.repeats(sent, earlier.request); repeat {
			return &eks.CreateNodegroupOutput{Nodegroup: earlier.describe(time.Now())}, err
		}
	}
	if n != nil {
		return nil, eksInUse(fmt.Sprintf("NodeGroup already exists with name %s and cluster name %s", *in.NodegroupName, *in.ClusterName))
	}
	n = c.newNodegroup(time.Now(), in)
	c.startCreation(n)
	return &eks.CreateNodegroupOutput{Nodegroup: n.describe(time.Now())}, nil
}

func checkCreate(in *eks.CreateNodegroupInput) error {
	if _, err := mergeTags(nil, in.Tags); err != nil {
		return eksInvalid(err.Error())
	}
	if err := checkToken(aws.ToString(in.ClientRequestToken)); err != nil {
		return err
	}
	if !nodegroupName.MatchString(*in.NodegroupName) {
		return eksInvalid("The nodegroup name parameter contains invalid characters or is too long.")
	}
	return checkScaling(in.ScalingConfig)
}

func checkScaling(s *types.NodegroupScalingConfig) error {
	if s != nil {
		if desired := aws.ToInt32(s.DesiredSize); aws.ToInt32(s.MaxSize) < max(desired, 1) || aws.ToInt32(s.MinSize) > desired {
			return eksInvalid("The desired size must be between the minimum and the maximum, which must be at least 1.")
		}
	}
	return nil
}

func (c *Cloud) describeNodegroup(in *eks.DescribeNodegroupInput, asOf time.Time) (*eks.DescribeNodegroupOutput, error) {
	n, err := c.namedNodegroup(in.ClusterName, in.NodegroupName, asOf)
	if err != nil {
		return nil, err
	}
	return &eks.DescribeNodegroupOutput{Nodegroup: n.describe(asOf)}, nil
}

func (c *Cloud) listNodegroups(in *eks.ListNodegroupsInput, asOf time.Time) (*eks.ListNodegroupsOutput, error) {
	if err := c.checkCluster(in.ClusterName); err != nil {
		return nil, err
	}
	size, ok := pageSize(in.MaxResults, 100, 100)
	if !ok {
		return nil, eksInvalid("maxResults must be between 1 and 100")
	}
	var names []string
	for _, n := range c.nodegroups.all {
		if s, ok := n.at(asOf); ok && !s.deleted && *s.ClusterName == *in.ClusterName {
			names = append(names, *s.NodegroupName)
		}
	}
	slices.Sort(names)
	out := &eks.ListNodegroupsOutput{}
	out.Nodegroups, out.NextToken = c.page(names, in.NextToken, size)
	return out, nil
}

func (c *Cloud) deleteNodegroup(in *eks.DeleteNodegroupInput) (*eks.DeleteNodegroupOutput, error) {
	n, err := c.namedNodegroup(in.ClusterName, in.NodegroupName, time.Now())
	if err != nil {
		return nil, err
	}
	status := n.now().Status
	busy := status == types.NodegroupStatusCreating || status == types.NodegroupStatusUpdating || status == types.NodegroupStatusDeleting
	if busy && c.options.RefuseBusyDelete {
		return nil, eksInUse(fmt.Sprintf("Nodegroup %s cannot be deleted while it is %s", *in.NodegroupName, status))
	}
	if status != types.NodegroupStatusDeleting {
		c.startDeletion(n)
	}
	return &eks.DeleteNodegroupOutput{Nodegroup: n.describe(time.Now())}, nil
}

func (c *Cloud) nodegroupByARN(arn *string) (*nodegroup, error) {
	for _, n := range c.nodegroups.all {
		if s := n.now(); !s.deleted && *s.NodegroupArn == *arn {
			return n, nil
		}
	}
	return nil, reply(http.StatusNotFound, &types.NotFoundException{Message: aws.String("Resource not found: " + *arn)})
}

func (c *Cloud) tagNodegroup(in *eks.TagResourceInput) (*eks.TagResourceOutput, error) {
	n, err := c.nodegroupByARN(in.ResourceArn)
	if err != nil {
		return nil, err
	}
	tags, err := mergeTags(n.now().Tags, in.Tags)
	if err != nil {
		return nil, reply(http.StatusBadRequest, &types.BadRequestException{Message: aws.String(err.Error())})
	}
	n.update(func(s *nodegroupState) { s.Tags = tags })
	return &eks.TagResourceOutput{}, nil
}

func (c *Cloud) untagNodegroup(in *eks.UntagResourceInput) (*eks.UntagResourceOutput, error) {
	n, err := c.nodegroupByARN(in.ResourceArn)
	if err != nil {
		return nil, err
	}
	n.update(func(s *nodegroupState) {
		s.Tags = maps.Clone(s.Tags)
		maps.DeleteFunc(s.Tags, func(key, _ string) bool { return slices.Contains(in.TagKeys, key) })
	})
	return &eks.UntagResourceOutput{}, nil
}
