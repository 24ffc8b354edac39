package asg_test

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
)

func fleetID(n int) string { return fmt.Sprintf("i-0%016x", uint64(n+1)*0x9e3779b97f4a7c15) }

func fleetSelector() asg.Selector { return asg.Selector{TagSets: tagSets{{"cluster": "prod"}}} }

// fleet returns a ready-made listing, in which every string is its own copy, as
// when read from the wire.
func fleet(instances, perGroup int) *listing {
	text := func(s string) *string { return aws.String(strings.Clone(s)) }
	groups := make([]types.AutoScalingGroup, instances/perGroup)
	for g := range groups {
		groups[g] = types.AutoScalingGroup{
			AutoScalingGroupName: text(fmt.Sprint("group-", g)),
			Tags:                 []types.TagDescription{{Key: text("cluster"), Value: text("prod")}},
		}
		for n := g * perGroup; n < (g+1)*perGroup; n++ {
			groups[g].Instances = append(groups[g].Instances, types.Instance{
				InstanceId: text(fleetID(n)), AvailabilityZone: text("us-east-1a"), InstanceType: text("m5.large"),
				HealthStatus: text("Healthy"), LifecycleState: types.LifecycleState(*text("InService")),
				LaunchTemplate: &types.LaunchTemplateSpecification{LaunchTemplateId: text("lt-0123456789abcdef0"), Version: text("12")},
			})
		}
	}
	return &listing{slices.Collect(slices.Chunk(groups, 100))}
}

// plainCache is the usual way: check the provider ID with a regular expression,
// split it, and look in a map under a mutex.
type plainCache struct {
	valid *regexp.Regexp
	mu    sync.Mutex
	ids   map[string]bool
}

func (c *plainCache) HasInstance(providerID string) bool {
	if !c.valid.MatchString(providerID) {
		return false
	}
	parts := strings.Split(providerID[len("aws:///"):], "/")
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ids[parts[1]]
}

// stuck hangs each listing after the first, until its context ends.
type stuck struct {
	*listing
	hanging chan struct{}
}

func (s *stuck) DescribeAutoScalingGroups(ctx context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, _ ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	if s.hanging == nil {
		return s.listing.DescribeAutoScalingGroups(ctx, in)
	}
	close(s.hanging)
	<-ctx.Done()
	return nil, ctx.Err()
}

func BenchmarkHasInstance(b *testing.B) {
	const instances = 10_000
	client := &stuck{listing: fleet(instances, 100)}
	cache, err := asg.NewCache(b.Context(), client, fleetSelector(), func(o *asg.CacheOptions) { o.Timeout = time.Hour })
	require.NoError(b, err)
	plain := &plainCache{valid: regexp.MustCompile(`^aws:///[-0-9a-z]*/[-0-9a-z]*(/[-0-9a-z.]*)?$`), ids: map[string]bool{}}
	var providerIDs []string // the first half are hits
	for n := range 2 * instances {
		providerIDs = append(providerIDs, "aws:///us-east-1a/"+fleetID(n))
		if n < instances {
			plain.ids[fleetID(n)] = true
		}
	}
	measure := func(name string, has func(string) bool) {
		for half, outcome := range []string{"hit", "miss"} {
			b.Run(name+"/"+outcome, func(b *testing.B) {
				b.ReportAllocs()
				for n := 0; b.Loop(); n++ {
					if has(providerIDs[half*instances+n%instances]) != (half == 0) {
						b.Fatal("wrong answer")
					}
				}
			})
		}
	}

	measure("plain", plain.HasInstance)
	measure("belay", cache.HasInstance)

	ctx, cancel := context.WithCancel(b.Context())
	var refresh sync.WaitGroup
	client.hanging = make(chan struct{})
	refresh.Go(func() { _ = cache.Refresh(ctx) })
	<-client.hanging
	measure("belay-refresh-stuck", cache.HasInstance)
	cancel()
	refresh.Wait()
}

func heapBytes() float64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkRefresh measures the cache's own work, on groups of 100. The calls are
// counted on the simulator.
func BenchmarkRefresh(b *testing.B) {
	for _, instances := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(instances), func(b *testing.B) {
			cloud := belaytest.New(func(o *belaytest.Options) { o.Latency = time.Nanosecond })
			for g := range instances / 100 {
				cloud.AddGroup(belaytest.Group{Name: fmt.Sprint("group-", g), Desired: 1, Tags: fleetSelector().TagSets[0]})
			}
			_, err := asg.NewCache(b.Context(), autoscaling.NewFromConfig(cloud.Config()), fleetSelector())
			require.NoError(b, err)
			calls := len(cloud.Calls("*"))

			before := heapBytes()
			client := fleet(instances, 100)
			cache, err := asg.NewCache(b.Context(), client, fleetSelector())
			require.NoError(b, err)
			for b.Loop() {
				require.NoError(b, cache.Refresh(b.Context()))
			}
			client.pages = nil
			b.ReportMetric((heapBytes()-before)/float64(instances), "B-kept/instance")
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*instances), "ns/instance")
			b.ReportMetric(float64(calls), "calls")
			runtime.KeepAlive(cache)
		})
	}
}
