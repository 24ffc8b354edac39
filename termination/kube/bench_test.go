package kube_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
	"github.com/belay/belay/test/bubble"
)

const stormNodes, stormPods = 1000, 30

// storm is what a handler under test is given.
type storm struct {
	aws     aws.Config
	url     string
	client  kubernetes.Interface
	nodeFor func(instance string) string
}

// BenchmarkSpotStorm warns 1,000 Spot instances at once, in simulated time. Each
// has 30 pods that stop in 10 s, and the client makes 500 requests a second.
func BenchmarkSpotStorm(b *testing.B) {
	b.Run("belay", func(b *testing.B) {
		measureStorm(b, func(ctx context.Context, s storm) error {
			source, scope := termination.NewQueue(sqs.NewFromConfig(s.aws), s.url), termination.Scope{Tags: map[string]string{"cluster": "prod"}}
			h, err := kube.New(s.client, source, scope, func(o *kube.Options) { o.EC2 = ec2.NewFromConfig(s.aws) })
			if err != nil {
				return err
			}
			return h.Run(ctx)
		})
	})
	b.Run("pool-of-10", func(b *testing.B) { measureStorm(b, plainPool) })
}

// plainPool has ten workers that each take a notice, and cordon and drain its node
// with the same drain. It is given the Nodes' names for nothing.
func plainPool(ctx context.Context, s storm) error {
	source, drainer := termination.NewQueue(sqs.NewFromConfig(s.aws), s.url), drain.New(s.client)
	queue := make(chan termination.Notice, 10*stormNodes)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(queue)
	for range 10 {
		workers.Go(func() {
			for n := range queue {
				_, _ = drainer.Drain(ctx, s.nodeFor(n.InstanceID), func(o *drain.DrainOptions) { o.Doomed, o.AllowUnmanaged = true, true }) // the world is judged
			}
		})
	}
	for ctx.Err() == nil {
		messages, _ := source.Receive(ctx, time.Hour)
		for _, m := range messages {
			queue <- m.Notices[0]
		}
	}
	return nil
}

func measureStorm(b *testing.B, handle func(context.Context, storm) error) {
	b.Helper()
	var cordoned, drained tally
	var requests int
	for b.Loop() {
		bubble.Bench(b, func(t *testing.T) {
			cloud := belaytest.New()
			k := cluster.New(cloud, func(o *cluster.Options) { o.StopTime = 10 * time.Second })
			pods := map[string]int{}
			var ids []string
			for range stormNodes {
				id := cloud.AddInstance(map[string]string{"cluster": "prod"})
				// Pods with no controller, since replacements would have nowhere to go.
				k.AddWorkload(cluster.Workload{Name: id, Kind: cluster.Unmanaged, Replicas: stormPods, Node: k.NodeName(id)})
				ids, pods[k.NodeName(id)] = append(ids, id), stormPods
			}
			s := storm{cloud.Config(), cloud.AddQueue(belaytest.Queue{Name: "events"}), k.Client(func(c *rest.Config) { c.QPS, c.Burst = 500, 1 }), k.NodeName}

			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { assert.NoError(t, handle(ctx, s)) })
			time.Sleep(5 * time.Second)

			cordoned, drained = tally{start: time.Now()}, tally{start: time.Now()}
			k.OnNode(func(old, node *corev1.Node) {
				if old != nil && node != nil && !old.Spec.Unschedulable && node.Spec.Unschedulable {
					cordoned.add()
				}
			})
			k.OnPod(func(old, pod *corev1.Pod) {
				if pod == nil {
					if pods[old.Spec.NodeName]--; pods[old.Spec.NodeName] == 0 {
						drained.add()
					}
				}
			})
			for _, id := range ids {
				cloud.Interrupt(id)
			}
			time.Sleep(2*time.Minute - time.Millisecond)
			stop()
			running.Wait()
			requests = len(cloud.Calls("kube:*"))
			require.NotZero(t, drained.count)
		})
	}
	b.ReportMetric(float64(cordoned.count), "cordoned")
	b.ReportMetric(cordoned.last.Seconds(), "last-cordon-s")
	b.ReportMetric(float64(drained.count), "drained")
	b.ReportMetric(drained.last.Seconds(), "last-drained-s")
	b.ReportMetric(float64(requests)/float64(drained.count), "requests/node")
}

// tally counts what happens within the two minutes.
type tally struct {
	start time.Time
	count int
	last  time.Duration
}

func (t *tally) add() {
	if since := time.Since(t.start); since < 2*time.Minute {
		t.count, t.last = t.count+1, since
	}
}
