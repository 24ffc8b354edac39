package cluster_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/bubble"
)

// BenchmarkEvictAll empties every node at once, each with 30 pods, a budget and a watch.
func BenchmarkEvictAll(b *testing.B) {
	const pods = 30
	for _, nodes := range []int{100, 1000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			for b.Loop() {
				bubble.Bench(b, func(t *testing.T) {
					cloud := belaytest.New()
					cloud.AddGroup(belaytest.Group{Name: "workers", Desired: nodes})
					c := cluster.New(cloud)
					client := c.Client()
					for _, node := range c.Nodes() {
						c.AddWorkload(cluster.Workload{Name: node.Name, Replicas: pods, Node: node.Name})
						c.AddBudget(cluster.Budget{Workload: node.Name, MaxUnavailable: "100%"})
					}
					var wg sync.WaitGroup
					for _, node := range c.Nodes() {
						wg.Go(func() {
							assert.NoError(t, cordon(t, client, node.Name))
							stream, err := client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
							if !assert.NoError(t, err) {
								return
							}
							defer stream.Stop()
							for i := range pods {
								assert.NoError(t, evict(t, client, fmt.Sprintf("%s-%d", node.Name, i)))
							}
							for gone := 0; gone < pods && !t.Failed(); {
								if event, open := <-stream.ResultChan(); assert.True(t, open) && event.Type == watch.Deleted {
									gone++
								}
							}
						})
					}
					wg.Wait()
				})
			}
		})
	}
}

func BenchmarkListNodes(b *testing.B) {
	for _, nodes := range []int{5000, 50000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			cloud := belaytest.New()
			cloud.AddGroup(belaytest.Group{Name: "workers", Desired: nodes})
			client := cluster.New(cloud).Admin()
			for b.Loop() {
				options := metav1.ListOptions{Limit: 500}
				for seen := 0; seen < nodes; {
					page, err := client.CoreV1().Nodes().List(b.Context(), options)
					require.NoError(b, err)
					seen, options.Continue = seen+len(page.Items), page.Continue
				}
			}
		})
	}
}
