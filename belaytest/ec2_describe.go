package belaytest

import (
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// terminatedVisible is how long EC2 goes on listing a terminated instance.
const terminatedVisible = time.Hour

func (c *Cloud) describeInstances(in *ec2.DescribeInstancesInput, asOf time.Time) (*ec2.DescribeInstancesOutput, error) {
	size, ok := pageSize(in.MaxResults, math.MaxInt32, 1000)
	switch {
	case !ok || size < 5:
		return nil, invalidEC2Value("MaxResults must be between 5 and 1000")
	case in.MaxResults != nil && len(in.InstanceIds) > 0:
		return nil, generic(http.StatusBadRequest, "InvalidParameterCombination",
			"The parameter instancesSet cannot be used with the parameter maxResults")
	}
	matches, err := instanceFilter(in.Filters)
	if err != nil {
		return nil, err
	}
	visible := func(id string) (Instance, bool) {
		i, ok := c.instanceAt(id, asOf)
		return i, ok && (i.State != types.InstanceStateNameTerminated || asOf.Sub(c.instances.byID[id].ended) < terminatedVisible)
	}
	required := in.InstanceIds
	if c.options.StrictIDFilter {
		required = slices.Concat(required, filteredIDs(in.Filters))
	}
	for _, id := range required {
		if _, ok := visible(id); !ok {
			return nil, noSuchInstance(id)
		}
	}

	ids := slices.Compact(slices.Sorted(slices.Values(in.InstanceIds)))
	if len(ids) == 0 {
		ids = c.candidates(in.Filters)
	}
	// Filter only as far as this page needs, so that a whole listing is linear.
	var found []string
	for _, id := range ids[sort.SearchStrings(ids, aws.ToString(in.NextToken)+"\x00"):] {
		if i, ok := visible(id); ok && matches(i) && !hidden(i, in) {
			if found = append(found, id); len(found) > size {
				break
			}
		}
	}
	out := &ec2.DescribeInstancesOutput{}
	found, out.NextToken = c.page(found, nil, size)
	for _, id := range found {
		i, _ := visible(id)
		out.Reservations = append(out.Reservations, types.Reservation{Instances: []types.Instance{describeInstance(i)}})
	}
	return out, nil
}

// candidates returns, sorted, the ids that may pass the filters, so that asking for
// a few instances by id does not cost a look at every one.
func (c *Cloud) candidates(filters []types.Filter) []string {
	if ids := filteredIDs(filters); ids != nil {
		return ids
	}
	return c.instances.ids
}

// filteredIDs returns, sorted, the ids that a filter spells out, or nil.
func filteredIDs(filters []types.Filter) []string {
	for _, f := range filters {
		if aws.ToString(f.Name) == "instance-id" && literal(f.Values) {
			return slices.Compact(slices.Sorted(slices.Values(f.Values)))
		}
	}
	return nil
}

func literal(values []string) bool { return !strings.ContainsAny(strings.Join(values, ""), `*?\`) }

func describeInstance(i Instance) types.Instance {
	out := types.Instance{
		InstanceId: aws.String(i.ID), InstanceType: types.InstanceType(i.instanceType()), ImageId: optional(i.Image), LaunchTime: aws.Time(i.Launched),
		Placement: &types.Placement{AvailabilityZone: aws.String(i.Zone)}, State: &types.InstanceState{Name: i.State},
	}
	if i.Operator != "" {
		out.Operator = &types.OperatorResponse{Managed: aws.Bool(true), Principal: aws.String(i.Operator)}
	}
	for _, key := range slices.Sorted(maps.Keys(i.Tags)) {
		out.Tags = append(out.Tags, types.Tag{Key: aws.String(key), Value: aws.String(i.Tags[key])})
	}
	return out
}

// instanceFilter returns a test for the instances that pass every filter.
func instanceFilter(filters []types.Filter) (func(Instance) bool, error) {
	var tests []func(Instance) bool
	values := 0
	for _, f := range filters {
		if values += len(f.Values); values > 200 {
			return nil, generic(http.StatusBadRequest, "FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200")
		}
		name, match := aws.ToString(f.Name), wildcards(f.Values)
		switch key, byTag := strings.CutPrefix(name, "tag:"); {
		case byTag:
			tests = append(tests, func(i Instance) bool {
				value, ok := i.Tags[key]
				return ok && match(value)
			})
		case name == "tag-key":
			tests = append(tests, func(i Instance) bool { return slices.ContainsFunc(slices.Collect(maps.Keys(i.Tags)), match) })
		case name == "instance-id":
			tests = append(tests, func(i Instance) bool { return match(i.ID) })
		case name == "instance-state-name":
			tests = append(tests, func(i Instance) bool { return match(string(i.State)) })
		default:
			return nil, invalidEC2Value("The filter '" + name + "' is invalid")
		}
	}
	return func(i Instance) bool {
		return !slices.ContainsFunc(tests, func(passes func(Instance) bool) bool { return !passes(i) })
	}, nil
}

// wildcards returns a test for any of EC2's filter values, in which * and ? are
// wildcards unless they follow a backslash.
func wildcards(values []string) func(string) bool {
	if literal(values) {
		return func(s string) bool { return slices.Contains(values, s) }
	}
	translate := strings.NewReplacer(`\\\\`, `\\`, `\\\*`, `\*`, `\\\?`, `\?`, `\*`, `.*`, `\?`, `.?`)
	patterns := make([]string, len(values))
	for i, value := range values {
		patterns[i] = translate.Replace(regexp.QuoteMeta(strings.ToValidUTF8(value, "")))
	}
	return regexp.MustCompile(`(?s)^(` + strings.Join(patterns, "|") + `)$`).MatchString
}
