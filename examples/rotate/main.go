// Rotate replaces the nodes of an Auto Scaling group, a batch at a time. It runs on
// the AWS SDK's default configuration, in a cluster or from a kubeconfig.
//
//	rotate plan -group workers -outdated -batch 10%
//	rotate run  -group workers -outdated -batch 10%
//
// Ctrl-C undoes the current batch. Ctrl-\ finishes it and stops, for "rotate resume"
// or "rotate undo", which also deal with a run that was killed.
//
// It exits with 0 on success, 1 on a failure that left nothing, 2 on bad usage, and
// 3 if something is left, which it names.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay/belay/cycle"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
	exitLeft
)

func main() {
	req, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	exitOn(err, exitUsage)

	ctx := context.Background()
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(req.region))
	exitOn(err, exitFailed)
	if cfg.Region == "" {
		exitOn(errors.New("no region: pass -region or set AWS_REGION"), exitUsage)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = req.kubeconfig
	rest, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	exitOn(err, exitUsage)
	rest.QPS, rest.Burst = 50, 100
	cluster, err := kubernetes.NewForConfig(rest)
	exitOn(err, exitFailed)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	manager := cycle.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), cluster, func(o *cycle.Options) { *o = req.manager })
	os.Exit(run(ctx, manager, req, signals, os.Stdout))
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "rotate:", err)
		os.Exit(code)
	}
}
