package observe_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay/asg"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
	"github.com/belay/belay/termination"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recorder is a meter and a tracer that sums each series.
type recorder struct {
	metrics.NopMeter
	mu     sync.Mutex
	sums   map[string]float64 // by name and labels
	gauges map[string]metrics.Float64Callback
	spans  []string
}

func newRecorder() *recorder {
	return &recorder{sums: map[string]float64{}, gauges: map[string]metrics.Float64Callback{}}
}

func (r *recorder) Meter(string, ...metrics.MeterOption) metrics.Meter { return r }

func (r *recorder) Int64Counter(name string, _ ...metrics.InstrumentOption) (metrics.Int64Counter, error) {
	return instrument{r, name}, nil
}

func (r *recorder) Float64Histogram(name string, _ ...metrics.InstrumentOption) (metrics.Float64Histogram, error) {
	return instrument{r, name}, nil
}

func (r *recorder) Float64AsyncGauge(name string, read metrics.Float64Callback, _ ...metrics.InstrumentOption) (metrics.AsyncInstrument, error) {
	r.gauges[name] = read
	return instrument{r, name}, nil
}

type instrument struct {
	*recorder
	name string
}

func (i instrument) Stop() { delete(i.gauges, i.name) }

func (i instrument) Add(ctx context.Context, n int64, opts ...metrics.RecordMetricOption) {
	i.Record(ctx, float64(n), opts...)
}

func (i instrument) Observe(ctx context.Context, v float64, opts ...metrics.RecordMetricOption) {
	i.Record(ctx, v, opts...)
}

func (i instrument) Record(_ context.Context, v float64, opts ...metrics.RecordMetricOption) {
	var o metrics.RecordMetricOptions
	for _, apply := range opts {
		apply(&o)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.sums[fmt.Sprint(i.name, " ", o.Properties.Values())] += v
}

func (r *recorder) Tracer(string, ...tracing.TracerOption) tracing.Tracer { return r }

func (r *recorder) StartSpan(ctx context.Context, name string, _ ...tracing.SpanOption) (context.Context, tracing.Span) {
	ctx, nop := tracing.NopTracerProvider{}.Tracer("").StartSpan(ctx, name)
	return ctx, &span{Span: nop, recorder: r, name: name}
}

type span struct {
	tracing.Span
	recorder *recorder
	name     string
	status   tracing.SpanStatus
}

func (s *span) SetStatus(status tracing.SpanStatus) { s.status = status }

func (s *span) End() {
	s.recorder.spans = append(s.recorder.spans, fmt.Sprint(s.name, " failed=", s.status == tracing.SpanStatusError))
}

func TestOperationsUndosAndLeftoversAreMeasuredWithoutNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, r := belaytest.New(), newRecorder()
		groups := nodegroup.New(eks.NewFromConfig(cloud.Config()), func(o *nodegroup.Options) { o.MeterProvider, o.TracerProvider = r, r })
		cloud.FailCreate("secret-failing", "NodeCreationFailure", "no")
		cloud.Inject(belaytest.Deny("eks:DescribeNodegroup").On("secret-denied"))
		for _, name := range []string{"secret-good", "secret-failing", "secret-denied"} {
			_, _ = groups.CreateNodegroup(t.Context(), &eks.CreateNodegroupInput{
				ClusterName: aws.String("secret"), NodegroupName: &name, NodeRole: aws.String("role"), Subnets: []string{"s"},
			})
		}

		for _, series := range []string{
			"belay.operations map[op:create node group outcome:ok]",
			"belay.operations map[op:create node group outcome:failed]",
			"belay.operations map[op:create node group outcome:denied]",
			"belay.undos map[kind:node-group op:create node group]",
			"belay.leftovers map[kind:node-group op:create node group state:going]",
		} {
			require.EqualValues(t, 1, r.sums[series], "%s in %v", series, r.sums)
		}
		require.InDelta(t, 183, r.sums["belay.operation.duration map[op:create node group outcome:ok]"], 5)
		require.NotContains(t, fmt.Sprint(r.sums), "secret")
		require.Equal(t, []string{"create node group failed=false", "create node group failed=true", "create node group failed=true"}, r.spans)
	})
}

func TestCacheAgeIsReportedWhileItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecorder()
		cache, err := asg.NewCache(t.Context(), autoscaling.NewFromConfig(belaytest.New().Config()), asg.Selector{}, func(o *asg.CacheOptions) { o.MeterProvider = r })
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = cache.Run(ctx) })
		time.Sleep(30 * time.Second)
		synctest.Wait()

		r.gauges["belay.cache.age"](ctx, instrument{r, "age"})

		require.EqualValues(t, 30, r.sums["age map[]"])
		stop()
		running.Wait()
		require.Empty(t, r.gauges)
	})
}

func TestBeatsAndQueueDelayAreMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, r := belaytest.New(), newRecorder()
		queue := cloud.AddQueue(belaytest.Queue{Name: "notices"})
		id := cloud.AddGroup(belaytest.Group{Name: "web", Desired: 1, Hooks: []belaytest.Hook{{Name: "drain"}}})[0]
		cloud.ScaleIn(id)
		time.Sleep(time.Minute)
		cfg := cloud.Config()
		handler, err := termination.New(termination.NewQueue(sqs.NewFromConfig(cfg), queue),
			termination.Scope{Groups: []string{"web"}, Hooks: []string{"drain"}},
			termination.Funcs{Work: func(context.Context, termination.Notice) error { return nil }},
			func(o *termination.Options) {
				o.AutoScaling, o.EC2, o.MeterProvider = autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), r
			})
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		require.NoError(t, handler.Run(ctx))

		require.InDelta(t, 60, r.sums["belay.queue.delay map[]"], 1)
		require.EqualValues(t, 1, r.sums["belay.heartbeats map[outcome:ok]"])
		require.NotContains(t, fmt.Sprint(r.sums), id)
	})
}
