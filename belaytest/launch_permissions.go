package belaytest

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

// AWS checks that the caller may launch from a template by a dry run of RunInstances. The
// simulator's templates are taken to have tags, and those of groups an instance profile.

func (c *Cloud) nodegroupLaunchNeeds(template *ekstypes.LaunchTemplateSpecification) []string {
	c.lock()
	defer c.unlock()
	if !c.options.CheckLaunchPermissions || template == nil {
		return nil
	}
	return []string{"ec2:DescribeLaunchTemplateVersions", "ec2:RunInstances", "ec2:CreateTags"}
}

func (c *Cloud) groupLaunchNeeds(in *autoscaling.UpdateAutoScalingGroupInput) []string {
	c.lock()
	defer c.unlock()
	g, ok := c.groups[aws.ToString(in.AutoScalingGroupName)]
	if !c.options.CheckLaunchPermissions || !ok {
		return nil
	}
	template := g.now().Template
	follows := template.Name != "" && (template.Version == "" || strings.HasPrefix(template.Version, "$"))
	if !follows && in.LaunchTemplate == nil && in.MixedInstancesPolicy == nil {
		return nil
	}
	return []string{"ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"}
}
