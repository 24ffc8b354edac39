package main

import (
	"context"
	"fmt"

	"github.com/aws/smithy-go/metrics"
	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	otel "go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
)

// newMeterProvider returns a smithy-go provider whose metrics appear in registry.
// It has the three kinds of instrument that belay uses. smithy-go's own
// smithyotelmetrics module adapts them all, and can replace the types below.
func newMeterProvider(registry prometheus.Registerer) (metrics.MeterProvider, error) {
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	return meterProvider{sdk.NewMeterProvider(sdk.WithReader(reader))}, nil
}

type meterProvider struct{ to otel.MeterProvider }

func (p meterProvider) Meter(scope string, _ ...metrics.MeterOption) metrics.Meter {
	return meter{to: p.to.Meter(scope)}
}

type meter struct {
	metrics.NopMeter
	to otel.Meter
}

func (m meter) Int64Counter(name string, opts ...metrics.InstrumentOption) (metrics.Int64Counter, error) {
	unit, description := describe(opts)
	to, err := m.to.Int64Counter(name, unit, description)
	return counter{to}, err
}

func (m meter) Float64Histogram(name string, opts ...metrics.InstrumentOption) (metrics.Float64Histogram, error) {
	unit, description := describe(opts)
	seconds := otel.WithExplicitBucketBoundaries(0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
	to, err := m.to.Float64Histogram(name, unit, description, seconds)
	return histogram{to}, err
}

func (m meter) Float64AsyncGauge(name string, read metrics.Float64Callback, opts ...metrics.InstrumentOption) (metrics.AsyncInstrument, error) {
	unit, description := describe(opts)
	to, err := m.to.Float64ObservableGauge(name, unit, description)
	if err != nil {
		return nil, err
	}
	registration, err := m.to.RegisterCallback(func(ctx context.Context, observer otel.Observer) error {
		read(ctx, gauge{to, observer})
		return nil
	}, to)
	return callback{registration}, err
}

type counter struct{ to otel.Int64Counter }

func (c counter) Add(ctx context.Context, n int64, opts ...metrics.RecordMetricOption) {
	c.to.Add(ctx, n, labels(opts))
}

type histogram struct{ to otel.Float64Histogram }

func (h histogram) Record(ctx context.Context, v float64, opts ...metrics.RecordMetricOption) {
	h.to.Record(ctx, v, labels(opts))
}

type gauge struct {
	to       otel.Float64Observable
	observer otel.Observer
}

func (g gauge) Observe(_ context.Context, v float64, opts ...metrics.RecordMetricOption) {
	g.observer.ObserveFloat64(g.to, v, labels(opts))
}

type callback struct{ otel.Registration }

func (c callback) Stop() { _ = c.Unregister() } // the SDK's never fails

func describe(opts []metrics.InstrumentOption) (unit, description otel.InstrumentOption) {
	var o metrics.InstrumentOptions
	for _, apply := range opts {
		apply(&o)
	}
	return otel.WithUnit(o.UnitLabel), otel.WithDescription(o.Description)
}

func labels(opts []metrics.RecordMetricOption) otel.MeasurementOption {
	var o metrics.RecordMetricOptions
	for _, apply := range opts {
		apply(&o)
	}
	var all []attribute.KeyValue
	for key, value := range o.Properties.Values() {
		all = append(all, attribute.String(fmt.Sprint(key), fmt.Sprint(value)))
	}
	return otel.WithAttributes(all...)
}
