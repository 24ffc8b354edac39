package belaytest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const (
	latestVersion  = "$Latest"
	defaultVersion = "$Default"
)

// Template names a version of a launch template. A template comes into being, at
// version 1, when a group first names it.
type Template struct {
	Name string
	// Version is a number, "$Latest" or "$Default". Empty means "$Default".
	Version string
}

type template struct {
	history[templateVersions]
	id, name string
	images   map[string]string       // by version
	nodes    map[string]nodeSettings // by version
}

type templateVersions struct{ latest, standard int }

// templates is in the order of creation, which is that of their ids.
type templates []*template

func (all templates) find(idOrName string) *template {
	if n := slices.IndexFunc(all, func(t *template) bool { return t.id == idOrName || t.name == idOrName }); n >= 0 {
		return all[n]
	}
	return nil
}

// AddTemplateVersion adds a version to a launch template, optionally as its
// default, and returns the version's number. Running instances stay as they are.
func (c *Cloud) AddTemplateVersion(name string, makeDefault bool) string {
	c.lock()
	defer c.unlock()
	t := c.templates.find(name)
	if t == nil {
		panic(fmt.Sprintf("belaytest: no launch template %q", name))
	}
	return t.addVersion(makeDefault)
}

func (t *template) addVersion(makeDefault bool) string {
	source := strconv.Itoa(t.now().latest)
	t.update(func(v *templateVersions) {
		if v.latest++; makeDefault {
			v.standard = v.latest
		}
	})
	version := strconv.Itoa(t.now().latest)
	t.images[version], t.nodes[version] = t.images[source], t.nodes[source]
	return version
}

// adoptTemplate makes sure that the template and version that a test names exist.
func (c *Cloud) adoptTemplate(spec Template) Template {
	if spec.Name == "" {
		return Template{}
	}
	t := c.templates.find(spec.Name)
	if t == nil {
		t = &template{id: fmt.Sprintf("lt-%017x", len(c.templates)+1), name: spec.Name}
		t.images, t.nodes = map[string]string{}, map[string]nodeSettings{}
		t.start(time.Time{}, templateVersions{latest: 1, standard: 1})
		c.templates = append(c.templates, t)
	}
	if n, err := strconv.Atoi(spec.Version); err == nil && n > t.now().latest {
		for t.now().latest < n {
			t.addVersion(false)
		}
	}
	return Template{Name: t.name, Version: cmp.Or(spec.Version, defaultVersion)}
}

// resolve returns spec with its version as a number.
func (c *Cloud) resolve(spec Template) Template {
	switch spec.Version {
	case latestVersion:
		spec.Version = strconv.Itoa(c.templates.find(spec.Name).now().latest)
	case defaultVersion:
		spec.Version = strconv.Itoa(c.templates.find(spec.Name).now().standard)
	}
	return spec
}

// namedTemplate finds the template and version that a call names.
func (c *Cloud) namedTemplate(in *astypes.LaunchTemplateSpecification) (Template, error) {
	t := c.templates.find(cmp.Or(aws.ToString(in.LaunchTemplateId), aws.ToString(in.LaunchTemplateName)))
	if t == nil {
		return Template{}, validationError("The specified launch template does not exist.")
	}
	spec := Template{Name: t.name, Version: cmp.Or(aws.ToString(in.Version), defaultVersion)}
	if n, err := strconv.Atoi(c.resolve(spec).Version); err != nil || n < 1 || n > t.now().latest {
		return Template{}, validationError("Launch template version does not exist.")
	}
	return spec, nil
}

func (c *Cloud) describeTemplate(spec Template) *astypes.LaunchTemplateSpecification {
	if spec.Name == "" {
		return nil
	}
	return &astypes.LaunchTemplateSpecification{
		LaunchTemplateId: aws.String(c.templates.find(spec.Name).id), LaunchTemplateName: &spec.Name, Version: &spec.Version,
	}
}

func noSuchTemplate(key string, isID bool) error {
	code := "InvalidLaunchTemplateName.NotFoundException"
	if isID {
		code = "InvalidLaunchTemplateId.NotFound"
	}
	return generic(http.StatusBadRequest, code, "Launch template "+key+" does not exist.")
}

// describeTemplates answers in one page, and takes no filters.
func (c *Cloud) describeTemplates(in *ec2.DescribeLaunchTemplatesInput, asOf time.Time) (*ec2.DescribeLaunchTemplatesOutput, error) {
	if len(in.Filters) > 0 {
		return nil, invalidEC2Value("belaytest does not filter launch templates")
	}
	var found templates
	for _, key := range slices.Concat(in.LaunchTemplateIds, in.LaunchTemplateNames) {
		t := c.templates.find(key)
		if t == nil {
			return nil, noSuchTemplate(key, slices.Contains(in.LaunchTemplateIds, key))
		}
		found = append(found, t)
	}
	if found == nil {
		found = c.templates
	}
	out := &ec2.DescribeLaunchTemplatesOutput{}
	for _, t := range found {
		v, _ := t.at(asOf)
		out.LaunchTemplates = append(out.LaunchTemplates, ec2types.LaunchTemplate{
			LaunchTemplateId: aws.String(t.id), LaunchTemplateName: aws.String(t.name),
			LatestVersionNumber: aws.Int64(int64(v.latest)), DefaultVersionNumber: aws.Int64(int64(v.standard)),
		})
	}
	return out, nil
}
