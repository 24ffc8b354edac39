package e2e

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	kubectl "k8s.io/kubectl/pkg/drain"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/test/e2e/stack"
)

// drainCase is one node with 110 pods of one Deployment, and a client to drain it with.
type drainCase struct {
	name           string
	maxUnavailable string
	ready, stop    time.Duration
	qps            float32
	burst          int
}

// BenchmarkDrain drains a node with belay and with kubectl's package, each on a
// new control plane and with the same client limits. Run it with -benchtime 1x.
func BenchmarkDrain(b *testing.B) {
	for _, c := range []drainCase{
		{name: "budget-ready-1s", maxUnavailable: "10%", ready: time.Second, qps: 1000, burst: 2000},
		{name: "budget-ready-6s", maxUnavailable: "10%", ready: 6 * time.Second, qps: 1000, burst: 2000},
		{name: "qps-5", qps: rest.DefaultQPS, burst: rest.DefaultBurst},
		{name: "qps-unset"}, // the same limit, but client-go then keeps one for each API group
		{name: "qps-1000", qps: 1000, burst: 2000},
		{name: "stop-10s", stop: 10 * time.Second, qps: 1000, burst: 2000},
	} {
		b.Run(c.name, func(b *testing.B) {
			var theirs time.Duration
			b.Run("kubectl", func(b *testing.B) { theirs = c.measure(b, drainWithKubectl) })
			b.Run("belay", func(b *testing.B) {
				if ours := c.measure(b, drainWithBelay); theirs > 0 {
					b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-faster")
				}
			})
		})
	}
}

func (c drainCase) measure(b *testing.B, empty func(*testing.B, kubernetes.Interface, string)) time.Duration {
	b.Helper()
	cp := stack.Kubernetes(b)
	cp.AddNode(b, "old", "")
	cp.AddNode(b, "new", "")
	cp.AddWorkload(b, cluster.Workload{Name: "web", Node: "old", Replicas: 110, ReadyTime: c.ready, StopTime: c.stop})
	if c.maxUnavailable != "" {
		cp.AddBudget(b, cluster.Budget{Workload: "web", MaxUnavailable: c.maxUnavailable})
	}
	var requests atomic.Int64
	config := rest.CopyConfig(cp.Config)
	config.QPS, config.Burst = c.qps, c.burst
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return requestCounter{next, &requests} })
	client := kubernetes.NewForConfigOrDie(config)

	began := time.Now()
	empty(b, client, "old")
	took := time.Since(began)

	require.Empty(b, cp.PodsOn(b, "old"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took.Seconds(), "seconds")
	b.ReportMetric(float64(requests.Load()), "requests")
	return took
}

func drainWithBelay(b *testing.B, client kubernetes.Interface, node string) {
	b.Helper()
	_, err := drain.New(client).Drain(b.Context(), node)
	require.NoError(b, err)
}

// drainWithKubectl does what the command does, with its 5 s pause after a refusal.
func drainWithKubectl(b *testing.B, client kubernetes.Interface, name string) {
	b.Helper()
	helper := &kubectl.Helper{
		Ctx: b.Context(), Client: client, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true,
		EvictErrorRetryDelay: 5 * time.Second, Out: io.Discard, ErrOut: io.Discard,
	}
	node, err := client.CoreV1().Nodes().Get(b.Context(), name, metav1.GetOptions{})
	require.NoError(b, err)
	require.NoError(b, kubectl.RunCordonOrUncordon(helper, node, true))
	// On a busy machine its concurrent evictions conflict on the budget, and it gives up. A user would run it again.
	reruns := 0
	for err = kubectl.RunNodeDrain(helper, name); err != nil && reruns < 5; reruns++ {
		err = kubectl.RunNodeDrain(helper, name)
	}
	require.NoError(b, err)
	b.ReportMetric(float64(reruns), "reruns")
}

type requestCounter struct {
	next     http.RoundTripper
	requests *atomic.Int64
}

func (c requestCounter) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return c.next.RoundTrip(r)
}
