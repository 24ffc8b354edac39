package asg_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

const (
	listGroups  = "autoscaling:DescribeAutoScalingGroups"
	listMembers = "autoscaling:DescribeAutoScalingInstances"
)

func watch(t *testing.T, cloud *belaytest.Cloud, sel asg.Selector, opts ...func(*asg.CacheOptions)) *asg.Cache {
	t.Helper()
	cache, err := asg.NewCache(t.Context(), autoscaling.NewFromConfig(cloud.Config()), sel, opts...)
	require.NoError(t, err)
	return cache
}

// watchingWeb runs test in simulated time, with a cache of a group of three.
func watchingWeb(t *testing.T, test func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		tags := map[string]string{"cluster": "prod"}
		ids := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 3, Tags: tags})
		test(t, cloud, watch(t, cloud, asg.Selector{TagSets: []map[string]string{tags}}), ids)
	})
}

func requirePresence(t *testing.T, cache *asg.Cache, id string, want asg.Presence) {
	t.Helper()
	require.Equal(t, want, cache.Lookup(id), id)
	require.Equal(t, want == asg.Present, cache.HasInstance(id), id)
}

// kubernetes/autoscaler#5632
func TestHasInstanceGoesByMembershipNotHealth(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.SetUnhealthy(ids[0])
		pending := cloud.ScaleOut("web")
		require.NoError(t, cache.Refresh(t.Context()))

		providerID := cloud.Instance(ids[0]).ProviderID()
		for _, id := range []string{ids[0], pending, providerID, "aws:////" + ids[0], " " + strings.ToUpper(providerID) + "\r\n"} {
			requirePresence(t, cache, id, asg.Present)
		}
		got, ok := cache.Snapshot().Instance(providerID)
		require.True(t, ok)
		require.False(t, got.Healthy)
		require.Equal(t, "web", got.Group)
		require.Equal(t, "us-east-1a", got.Zone)
	})
}

// kubernetes/autoscaler#5842, #6096, #8045, #46
func TestNodesThatAreNotOursCostNoCallAndNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		ours := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1})[0]
		theirs := cloud.AddGroup(belaytest.Group{Name: "theirs", Desired: 1})[0]
		var log bytes.Buffer
		cache := watch(t, cloud, asg.Selector{Names: []string{"web"}}, func(o *asg.CacheOptions) { o.Logger = slog.New(slog.NewTextHandler(&log, nil)) })

		for range 1000 {
			for id, want := range map[string]asg.Presence{
				"aws:///us-east-1a/0a1b/fargate-ip-10-0-0-5.ec2.internal": asg.NotEC2,
				"eks-hybrid:///us-west-2/c/" + ours:                       asg.NotEC2,
				"aws:///usw2-az1/sagemaker/cluster/hyperpod-x-" + ours:    asg.NotEC2,
				theirs: asg.Unknown,
				"":     asg.Unknown,
				ours:   asg.Present,
			} {
				requirePresence(t, cache, id, want)
			}
		}
		require.Len(t, cloud.Calls("*"), 1)
		require.Empty(t, log.String())
	})
}

// kubernetes/autoscaler#5632
func TestReadersAreSafeAndNeverWaitDuringRefreshes(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		cloud.Inject(belaytest.Delay(listGroups, time.Second))
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() {
				for range 5 {
					cloud.ScaleOut("web")
					assert.NoError(t, cache.Refresh(t.Context()))
				}
			})
			all.Go(func() {
				for range 500 {
					began := time.Now()
					assert.True(t, cache.HasInstance(ids[0]))
					assert.NotEmpty(t, cache.Snapshot().Groups())
					assert.Zero(t, time.Since(began))
					time.Sleep(50 * time.Millisecond)
				}
			})
		}
		all.Wait()
		require.Len(t, cache.Snapshot().Groups()[0].Instances, 23)
	})
}

func TestSnapshotCannotBeChangedThroughWhatItReturns(t *testing.T) {
	watchingWeb(t, func(t *testing.T, cloud *belaytest.Cloud, cache *asg.Cache, ids []string) {
		snapshot := cache.Snapshot()
		byName, _ := snapshot.Group("web")
		for _, g := range []asg.Group{byName, snapshot.Groups()[0]} {
			g.Tags["cluster"], g.Instances[0].ID = "other", "i-0"
		}
		cloud.ScaleIn(ids[0])
		require.NoError(t, cache.Refresh(t.Context()))

		g := snapshot.Groups()[0]
		require.Equal(t, "prod", g.Tags["cluster"])
		require.Equal(t, ids[0], g.Instances[0].ID)
		require.True(t, snapshot.HasInstance(ids[0]))
	})
}

// listing answers every describe of groups with its pages.
type listing struct {
	pages [][]types.AutoScalingGroup
}

func (l *listing) DescribeAutoScalingGroups(_ context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, _ ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	page := len(aws.ToString(in.NextToken))
	out := &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: l.pages[page]}
	if page+1 < len(l.pages) {
		out.NextToken = aws.String(strings.Repeat(">", page+1))
	}
	return out, nil
}

func (*listing) DescribeAutoScalingInstances(context.Context, *autoscaling.DescribeAutoScalingInstancesInput, ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingInstancesOutput, error) {
	return &autoscaling.DescribeAutoScalingInstancesOutput{AutoScalingInstances: []types.AutoScalingInstanceDetails{{}}}, nil
}

func TestEmptyPagesNilFieldsAndEveryState(t *testing.T) {
	web := types.AutoScalingGroup{AutoScalingGroupName: aws.String("web"), Tags: []types.TagDescription{{}}, Instances: []types.Instance{{}}}
	want := map[string]asg.Presence{}
	for state, presence := range map[types.LifecycleState]asg.Presence{
		"": asg.Present, "Hibernating": asg.Present, "Standby": asg.Present, "Pending:Wait": asg.Present,
		"Terminating:Wait": asg.Leaving, "Terminating:Retained": asg.Leaving, "Terminated": asg.Leaving,
		"Detaching": asg.Leaving, "Detached": asg.Leaving,
	} {
		id := fmt.Sprintf("i-%08x", len(want))
		web.Instances, want[id] = append(web.Instances, types.Instance{InstanceId: &id, LifecycleState: state}), presence
	}
	unasked := types.AutoScalingGroup{AutoScalingGroupName: aws.String("theirs")}

	cache, err := asg.NewCache(t.Context(), &listing{[][]types.AutoScalingGroup{nil, {{}, unasked}, {web}}}, asg.Selector{Names: []string{"web"}})

	require.NoError(t, err)
	require.Len(t, cache.Snapshot().Groups(), 1)
	for id, presence := range want {
		requirePresence(t, cache, id, presence)
	}
	requirePresence(t, cache, "", asg.Unknown)
}
