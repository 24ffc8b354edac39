package belaytest

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const parameterPrefix = "resolve:ssm:"

// SetImage sets the image of a launch template's version, which it creates if need
// be. Later versions inherit it, and instances keep the image that they were
// launched with. The image is an id, or "resolve:ssm:" and the name of a parameter
// that [Cloud.SetParameter] has set.
func (c *Cloud) SetImage(version Template, image string) {
	c.lock()
	defer c.unlock()
	if name, ok := strings.CutPrefix(image, parameterPrefix); ok && c.parameters[name] == "" {
		panic(fmt.Sprintf("belaytest: no parameter %q", name))
	}
	if version.Name == "" {
		panic("belaytest: the launch template has no name")
	}
	c.setImage(c.adoptTemplate(version), image)
}

// SetParameter points a Systems Manager parameter at an image.
func (c *Cloud) SetParameter(name, image string) {
	c.lock()
	defer c.unlock()
	c.parameters[name] = image
}

func (c *Cloud) setImage(version Template, image string) {
	t := c.templates.find(version.Name)
	t.images[c.resolve(version).Version] = image
}

// image returns a version's image as the template spells it, or "".
func (c *Cloud) image(version Template) string {
	if version.Name == "" {
		return ""
	}
	return c.templates.find(version.Name).images[c.resolve(version).Version]
}

// imageID returns the image that a version launches now.
func (c *Cloud) imageID(version Template) string {
	image := c.image(version)
	if name, ok := strings.CutPrefix(image, parameterPrefix); ok {
		return c.parameters[name]
	}
	return image
}

// describeVersions answers for one template, in one page, and takes no filters or ranges.
func (c *Cloud) describeVersions(in *ec2.DescribeLaunchTemplateVersionsInput, asOf time.Time) (*ec2.DescribeLaunchTemplateVersionsOutput, error) {
	if len(in.Filters) > 0 || in.MinVersion != nil || in.MaxVersion != nil || (in.LaunchTemplateId == nil) == (in.LaunchTemplateName == nil) {
		return nil, invalidEC2Value("belaytest describes the versions of one launch template, and does not filter them")
	}
	key := aws.ToString(cmp.Or(in.LaunchTemplateId, in.LaunchTemplateName))
	t := c.templates.find(key)
	if t == nil {
		return nil, noSuchTemplate(key, in.LaunchTemplateId != nil)
	}
	known, _ := t.at(asOf)
	asked := in.Versions
	if len(asked) == 0 {
		for n := known.latest; n > 0; n-- {
			asked = append(asked, strconv.Itoa(n))
		}
	}
	out := &ec2.DescribeLaunchTemplateVersionsOutput{}
	for _, name := range asked {
		n := known.number(name)
		if n < 1 || n > known.latest {
			return nil, generic(http.StatusBadRequest, "InvalidLaunchTemplateId.VersionNotFound",
				"Could not find launch template version "+name+" for template "+t.id)
		}
		version := Template{Name: t.name, Version: strconv.Itoa(n)}
		image := c.image(version)
		if aws.ToBool(in.ResolveAlias) {
			image = c.imageID(version)
		}
		out.LaunchTemplateVersions = append(out.LaunchTemplateVersions, types.LaunchTemplateVersion{
			LaunchTemplateId: aws.String(t.id), LaunchTemplateName: aws.String(t.name), VersionNumber: aws.Int64(int64(n)),
			DefaultVersion: aws.Bool(n == known.standard), LaunchTemplateData: &types.ResponseLaunchTemplateData{ImageId: optional(image)},
		})
	}
	return out, nil
}

// number returns the number of a version, or zero if that is none.
func (v templateVersions) number(version string) int {
	switch version {
	case latestVersion:
		return v.latest
	case defaultVersion:
		return v.standard
	}
	n, _ := strconv.Atoi(version)
	return n
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
