package kube_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/aws/smithy-go/tracing"
	"github.com/stretchr/testify/assert"

	"github.com/belay/belay/termination/kube"
)

// tracer counts the spans that are open, by name.
type tracer struct {
	mu   sync.Mutex
	open map[string]int
}

func (tr *tracer) Tracer(string, ...tracing.TracerOption) tracing.Tracer { return tr }

func (tr *tracer) StartSpan(ctx context.Context, name string, _ ...tracing.SpanOption) (context.Context, tracing.Span) {
	ctx, nop := tracing.NopTracerProvider{}.Tracer("").StartSpan(ctx, name)
	tr.count(name, 1)
	return ctx, span{nop, func() { tr.count(name, -1) }}
}

func (tr *tracer) count(name string, change int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.open[name] += change
}

type span struct {
	tracing.Span
	end func()
}

func (s span) End() { s.end() }

func TestEverySpanThatStartsEnds(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tr := &tracer{open: map[string]int{}}
		w.DeleteNode(w.NodeName(w.ids[1]))
		r := w.start(func(o *kube.Options) { o.TracerProvider = tr })
		w.ScaleIn(w.id)
		w.ScaleIn(w.ids[1])
		time.Sleep(2 * time.Minute)
		r.stop()
		assert.Contains(t, tr.open, "drain node")
		for name, open := range tr.open {
			assert.Zero(t, open, name)
		}
	})
}
