package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay"
	"github.com/belay/belay/termination"
	"github.com/belay/belay/termination/kube"
)

type clients struct {
	aws      aws.Config
	metadata termination.MetadataAPI
	cluster  kubernetes.Interface
}

// run handles notices and answers health checks until ctx ends. It closes health.
func run(ctx context.Context, s settings, c clients, health net.Listener, log *slog.Logger) error {
	defer health.Close()
	source := termination.NewQueue(sqs.NewFromConfig(c.aws), s.queue, func(o *termination.QueueOptions) { o.AllowFIFO = s.allowFIFO })
	if s.queue == "" {
		source = termination.NewMetadata(c.metadata, func(o *termination.MetadataOptions) { *o = s.hook })
	}
	handler, err := kube.New(c.cluster, source, s.scope, func(o *kube.Options) {
		*o = s.options
		o.AutoScaling, o.EC2, o.Logger = autoscaling.NewFromConfig(c.aws), ec2.NewFromConfig(c.aws), log
		// The library logs only trouble above the debug level.
		o.OnEvent = func(e belay.Event) {
			if e.Step == kube.StepNotify || e.Step == termination.StepDone {
				log.Info(e.Message, "resource", e.Resource.String())
			}
		}
	})
	if err != nil {
		return err
	}

	server := &http.Server{Handler: probes(handler), ReadHeaderTimeout: 5 * time.Second}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error {
		if err := server.Serve(health); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	parts.Go(func() error {
		defer server.Close()
		log.Info("starting", "health", health.Addr().String())
		defer log.Info("stopped")
		return handler.Run(ctx)
	})
	return parts.Wait()
}

// probes keeps liveness apart from health: a restart during an outage would drop the held hooks.
func probes(handler *kube.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := handler.Health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
