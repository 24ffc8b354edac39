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
	"os"
	"os/signal"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/belay/belay/cycle"
	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/examples/internal/kubeconfig"
)

func main() {
	req, err := parse(os.Args[1:], os.Stderr)
	cli.ExitOn(err, cli.ExitUsage)
	ctx := context.Background()
	cfg := cli.AWS(ctx, req.region, true)
	cluster, err := kubeconfig.Connect(req.kubeconfig, "", 50)
	cli.ExitOn(err, cli.ExitFailed)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	manager := cycle.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), cluster, func(o *cycle.Options) { *o = req.manager })
	os.Exit(run(ctx, manager, req, signals, os.Stdout))
}
