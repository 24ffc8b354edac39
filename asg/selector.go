package asg

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/belay/belay/internal/errclass"
)

// groupsPerCall is the most names, and the most groups, in one describe.
const groupsPerCall = 100

// Selector chooses groups: by name, or by all the tags of any one set. An empty
// tag value matches any. An empty selector, or an empty set, selects nothing.
type Selector struct {
	Names   []string
	TagSets []map[string]string
}

// clean returns a trimmed and checked copy, with its names sorted.
func (s Selector) clean() (Selector, error) {
	var out Selector
	for i, name := range s.Names {
		name = strings.TrimSpace(name)
		if name == "" || utf8.RuneCountInString(name) > 255 {
			return out, errclass.Invalid(fmt.Sprintf("Selector.Names[%d]", i), "must have 1 to 255 characters")
		}
		out.Names = append(out.Names, name)
	}
	slices.Sort(out.Names)
	out.Names = slices.Compact(out.Names)

	for i, set := range s.TagSets {
		tags := map[string]string{}
		for key, value := range set {
			key, value = strings.TrimSpace(key), strings.TrimSpace(value)
			if _, twice := tags[key]; twice || key == "" || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256 {
				return out, errclass.Invalid(fmt.Sprintf("Selector.TagSets[%d]", i),
					fmt.Sprintf("tag %q must come once, with a key of 1 to 128 characters and a value of at most 256", key))
			}
			tags[key] = value
		}
		if len(tags) > 0 {
			out.TagSets = append(out.TagSets, tags)
		}
	}
	return out, nil
}

// queries returns the listings that find the selected groups. None of them is
// ever empty, since AWS would take that for the whole account.
func (s Selector) queries() []autoscaling.DescribeAutoScalingGroupsInput {
	var queries []autoscaling.DescribeAutoScalingGroupsInput
	for names := range slices.Chunk(s.Names, groupsPerCall) {
		queries = append(queries, autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: names, MaxRecords: aws.Int32(groupsPerCall)})
	}
	for _, set := range s.TagSets {
		query := autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(groupsPerCall)}
		for _, key := range slices.Sorted(maps.Keys(set)) {
			filter := types.Filter{Name: aws.String("tag:" + key), Values: []string{set[key]}}
			if set[key] == "" {
				filter = types.Filter{Name: aws.String("tag-key"), Values: []string{key}}
			}
			query.Filters = append(query.Filters, filter)
		}
		queries = append(queries, query)
	}
	return queries
}

// selects checks a group that AWS returned, so that a filter that it reads more
// widely than we do can't bring in another cluster's group.
func (s Selector) selects(g Group) bool {
	if _, named := slices.BinarySearch(s.Names, g.Name); named {
		return true
	}
	return slices.ContainsFunc(s.TagSets, func(set map[string]string) bool {
		for key, want := range set {
			if value, ok := g.Tags[key]; !ok || (want != "" && value != want) {
				return false
			}
		}
		return true
	})
}
