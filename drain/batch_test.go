package drain_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/smithy-go/tracing"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
)

func TestQueuedNodeStartsWhenAPodHasOnlyItsGraceLeft(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.AddNode("stuck")
		w.AddWorkload(cluster.Workload{Name: "db", Node: "stuck"})
		w.AddBudget(cluster.Budget{Workload: "db", MinAvailable: "1"})
		w.AddNode("empty")
		w.add(cluster.Workload{Name: "web"})
		w.add(cluster.Workload{Name: "slow", Edit: graceOf(60)})
		l := w.timeline()

		results, _ := w.manager.DrainAll(t.Context(), []string{"stuck", "a", "empty"}, with(options{Parallel: 1, Deadline: w.start.Add(2 * time.Minute)}))

		assert.ErrorIs(t, results[0].Err, belay.ErrTimeout)
		assert.NoError(t, results[1].Err)
		assert.NoError(t, results[2].Err)
		assert.Empty(t, w.left())
		assert.InDelta(t, 55, l.asked["slow-0"].Seconds(), 1)
		assert.InDelta(t, 60, l.grace["slow-0"], 1)
	})
}

func TestNodeThatCannotBeCordonedHoldsUpTheOthersBriefly(t *testing.T) {
	type scenario struct{ outage, asked time.Duration }
	each(t, map[string]scenario{
		"for a moment": {100 * time.Millisecond, 0},
		"for a while":  {time.Minute, 10 * time.Second},
		"for good":     {time.Hour, 10 * time.Second},
	}, func(t *testing.T, w *world, s scenario) {
		bad := w.addFleet(1, cluster.Workload{})[0]
		w.add(cluster.Workload{Name: "web"})
		w.after(s.outage, w.cloud.Inject(belaytest.Fail(patches).On(bad)))
		w.cloud.Inject(belaytest.Before(evictions, func() { assert.Equal(t, s.asked == 0, w.Node(bad).Spec.Unschedulable) }).Once())
		l := w.timeline()

		results, _ := w.manager.DrainAll(t.Context(), []string{bad, "a"}, with(options{Parallel: 1, Deadline: w.start.Add(5 * time.Minute)}))

		require.NoError(t, results[1].Err)
		assert.Empty(t, w.left())
		assert.InDelta(t, s.asked.Seconds(), l.asked["web-0"].Seconds(), 5)
		assert.Equal(t, s.outage < time.Hour, results[0].Err == nil, results[0].Err)
		assert.Equal(t, s.outage < time.Hour, len(w.PodsOn(bad)) == 0)
	})
}

// openSpans counts the spans that have begun and not ended.
type openSpans struct {
	tracing.Span
	n int
}

func (s *openSpans) Tracer(string, ...tracing.TracerOption) tracing.Tracer { return s }
func (s *openSpans) End()                                                  { s.n-- }

func (s *openSpans) StartSpan(ctx context.Context, name string, _ ...tracing.SpanOption) (context.Context, tracing.Span) {
	s.n++
	_, s.Span = tracing.NopTracerProvider{}.Tracer("").StartSpan(ctx, name)
	return ctx, s
}

func TestBadNameLeavesNoSpanOpen(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		var spans openSpans
		manager := drain.New(w.Client(), func(o *drain.Options) { o.TracerProvider = &spans })
		_, err := manager.DrainAll(t.Context(), []string{"a", "b", "no good"})
		require.ErrorIs(t, err, belay.ErrInvalid)
		assert.Zero(t, spans.n)
	})
}
