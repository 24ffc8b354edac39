package observe

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/tracing"

	"github.com/belay/belay"
)

const scope = "github.com/belay/belay"

// Observer holds where a manager's operations report to. The zero value reports nowhere.
type Observer struct {
	logger *slog.Logger
	tracer tracing.Tracer
	meters *meters
}

// meters are belay's instruments. Their labels take only fixed words, never the
// name of a resource, so that their number is bounded.
type meters struct {
	meter                               metrics.Meter
	operations, undos, leftovers, beats metrics.Int64Counter
	duration, queueDelay                metrics.Float64Histogram
}

// New returns an Observer. Any of its arguments may be nil.
func New(logger *slog.Logger, meter metrics.MeterProvider, tracer tracing.TracerProvider) Observer {
	o := Observer{logger: logger}
	if tracer != nil {
		o.tracer = tracer.Tracer(scope)
	}
	if meter != nil {
		var err error
		if o.meters, err = newMeters(meter.Meter(scope)); err != nil {
			o.meters = nil
			o.warn("metrics are off", err)
		}
	}
	return o
}

func newMeters(meter metrics.Meter) (*meters, error) {
	m := &meters{meter: meter}
	var errs [6]error
	m.operations, errs[0] = meter.Int64Counter("belay.operations", about("{operation}", "Calls that have ended, by outcome"))
	m.duration, errs[1] = meter.Float64Histogram("belay.operation.duration", about("s", "How long calls took, undo included"))
	m.undos, errs[2] = meter.Int64Counter("belay.undos", about("{resource}", "Changes confirmed taken back"))
	m.leftovers, errs[3] = meter.Int64Counter("belay.leftovers", about("{resource}", "Changes named as left behind"))
	m.beats, errs[4] = meter.Int64Counter("belay.heartbeats", about("{heartbeat}", "Heartbeats sent, by outcome"))
	m.queueDelay, errs[5] = meter.Float64Histogram("belay.queue.delay", about("s", "From a notice being sent to its receipt"))
	return m, errors.Join(errs[:]...)
}

// Beat counts one attempt at a heartbeat.
func (o Observer) Beat(ctx context.Context, err error) {
	if o.meters != nil {
		o.meters.beats.Add(ctx, 1, label("outcome", outcome(err)))
	}
}

// QueueDelay records how long a notice took to arrive.
func (o Observer) QueueDelay(ctx context.Context, d time.Duration) {
	if o.meters != nil {
		o.meters.queueDelay.Record(ctx, max(d, 0).Seconds())
	}
}

// CacheAge reports a cache's age whenever metrics are collected, until stop is called.
func (o Observer) CacheAge(age func() time.Duration) (stop func()) {
	if o.meters == nil {
		return func() {}
	}
	read := func(ctx context.Context, gauge metrics.Float64Observer) { gauge.Observe(ctx, age().Seconds()) }
	gauge, err := o.meters.meter.Float64AsyncGauge("belay.cache.age", read, about("s", "Since the last good refresh of the group cache began"))
	if err != nil {
		o.warn("the cache's age is not measured", err)
		return func() {}
	}
	return gauge.Stop
}

// measure records an operation that has ended in err, of which failed is its own report, if any.
func (op *Op) measure(ctx context.Context, err error, failed *belay.Error) {
	if op.span != nil {
		status := tracing.SpanStatusOK
		if err != nil {
			status = tracing.SpanStatusError
			op.span.SetProperty("exception.message", err.Error())
		}
		op.span.SetStatus(status)
		op.span.End()
	}
	if op.meters == nil {
		return
	}
	name, result := label("op", op.name), label("outcome", outcome(err))
	op.meters.operations.Add(ctx, 1, name, result)
	op.meters.duration.Record(ctx, time.Since(op.began).Seconds(), name, result)
	if failed == nil {
		return
	}
	for _, r := range failed.Undone {
		op.meters.undos.Add(ctx, 1, name, label("kind", string(r.Kind)))
	}
	for _, l := range failed.Left {
		op.meters.leftovers.Add(ctx, 1, name, label("kind", string(l.Resource.Kind)), label("state", string(l.State)))
	}
}

func outcome(err error) string { return strings.ToLower(cmp.Or(belay.Code(err), "ok")) }

func about(unit, description string) metrics.InstrumentOption {
	return func(o *metrics.InstrumentOptions) { o.UnitLabel, o.Description = unit, description }
}

func label(key, value string) metrics.RecordMetricOption {
	return func(o *metrics.RecordMetricOptions) { o.Properties.Set(key, value) }
}

func (o Observer) warn(message string, err error) {
	if o.logger != nil {
		o.logger.Warn(message, "error", err)
	}
}
