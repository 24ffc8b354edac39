package asg_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

type tagSets = []map[string]string

// kubernetes/autoscaler#278
func TestSelectorSelectsOnlyWhatItSays(t *testing.T) {
	for name, c := range map[string]struct {
		sel  asg.Selector
		want []string
	}{
		"empty":            {asg.Selector{}, nil},
		"empty tag set":    {asg.Selector{TagSets: tagSets{{}, nil}}, nil},
		"no match":         {asg.Selector{TagSets: tagSets{{"cluster": "dev"}}}, nil},
		"unknown name":     {asg.Selector{Names: []string{"nope"}}, nil},
		"no wildcards":     {asg.Selector{TagSets: tagSets{{"cluster": "prod*"}}}, nil},
		"all of a set":     {asg.Selector{TagSets: tagSets{{"cluster": "prod", "gpu": "yes"}}}, []string{"b"}},
		"any value":        {asg.Selector{TagSets: tagSets{{"gpu": ""}}}, []string{"b", "c"}},
		"any set, or name": {asg.Selector{Names: []string{"a", "d"}, TagSets: tagSets{{"cluster": "prod"}, {"gpu": "no"}}}, []string{"a", "b", "c", "d"}},
		"as typed":         {asg.Selector{Names: []string{" d\n", "d"}, TagSets: tagSets{{"cluster ": " prod-2"}}}, []string{"c", "d"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := belaytest.New()
				for name, tags := range map[string]map[string]string{
					"a": {"cluster": "prod"}, "b": {"cluster": "prod", "gpu": "yes"}, "c": {"cluster": "prod-2", "gpu": "no"}, "d": nil,
				} {
					cloud.AddGroup(belaytest.Group{Name: name, Tags: tags})
				}
				var got []string
				for _, g := range watch(t, cloud, c.sel).Snapshot().Groups() {
					got = append(got, g.Name)
				}
				require.Equal(t, c.want, got)
				if strings.HasPrefix(name, "empty") {
					require.Empty(t, cloud.Calls("*"), "AWS would take it for the whole account")
				}
			})
		})
	}
}

// kubernetes/autoscaler#1228
func TestManyNamesLoadInBatchesAndPages(t *testing.T) {
	for pageSize, calls := range map[int]int{0: 2, 7: 18} {
		synctest.Test(t, func(t *testing.T) {
			cloud := belaytest.New(func(o *belaytest.Options) { o.PageSize = pageSize })
			var sel asg.Selector
			for i := range 120 {
				sel.Names = append(sel.Names, fmt.Sprint("group-", i))
				cloud.AddGroup(belaytest.Group{Name: sel.Names[i], Desired: 1})
			}
			cache := watch(t, cloud, sel)
			for _, i := range cloud.Instances() {
				require.True(t, cache.HasInstance(i.ID))
			}
			require.Len(t, cloud.Calls("*"), calls)
		})
	}
}

func TestBadCacheInputIsNamedBeforeAnyCall(t *testing.T) {
	web := []string{"web"}
	for field, c := range map[string]struct {
		sel     asg.Selector
		options asg.CacheOptions
	}{
		"Selector.Names[1]":   {sel: asg.Selector{Names: []string{"web", " "}}},
		"Selector.Names[0]":   {sel: asg.Selector{Names: []string{strings.Repeat("n", 256)}}},
		"Selector.TagSets[0]": {sel: asg.Selector{TagSets: tagSets{{"": "prod"}}}},
		"Interval":            {asg.Selector{Names: web}, asg.CacheOptions{Interval: -1}},
		"Timeout":             {asg.Selector{Names: web}, asg.CacheOptions{Timeout: -1}},
	} {
		cloud := belaytest.New()
		_, err := asg.NewCache(t.Context(), autoscaling.NewFromConfig(cloud.Config()), c.sel, func(o *asg.CacheOptions) { *o = c.options })
		require.ErrorIs(t, err, belay.ErrInvalid)
		require.ErrorContains(t, err, field)
		require.Empty(t, cloud.Calls("*"))
	}
}
