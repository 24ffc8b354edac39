package belaytest

import (
	"cmp"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
)

// nodeSettings is what EKS has a node group's instances register with.
type nodeSettings struct {
	labels map[string]string
	taints []types.Taint
}

// copyTemplate fills in a version of the launch template that EKS makes for a node
// group. It is a copy: what happens later to the user's own template doesn't reach it.
func (c *Cloud) copyTemplate(version Template, n types.Nodegroup) {
	if !c.options.FullNodegroups {
		return
	}
	version = c.adoptTemplate(version)
	c.templates.find(version.Name).nodes[version.Version] = nodeSettings{n.Labels, n.Taints}
	if n.ReleaseVersion != nil {
		c.setImage(version, "ami-"+*n.ReleaseVersion)
	}
	if own := n.LaunchTemplate; own != nil {
		if t := c.templates.find(aws.ToString(cmp.Or(own.Id, own.Name))); t != nil {
			image := c.imageID(Template{Name: t.name, Version: cmp.Or(aws.ToString(own.Version), defaultVersion)})
			c.setImage(version, cmp.Or(image, c.image(version)))
		}
	}
}

// renewTemplate moves a node group's Auto Scaling group to a new version of its template.
func (c *Cloud) renewTemplate(s *groupState, n types.Nodegroup) {
	if t := c.templates.find(s.Template.Name); t != nil {
		s.Template.Version = t.addVersion(false)
		c.copyTemplate(s.Template, n)
	}
}

func (c *Cloud) nodegroupOverrides(n types.Nodegroup) (overrides []Override) {
	if c.options.FullNodegroups {
		for _, name := range n.InstanceTypes {
			overrides = append(overrides, Override{Type: name})
		}
	}
	return overrides
}
