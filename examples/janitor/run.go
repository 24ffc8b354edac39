package main

import (
	"context"
	"errors"
	"io"
	"log"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"

	"github.com/belay/belay"
	"github.com/belay/belay/asg"
	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/inventory"
)

// run makes one pass, or with -watch makes passes until ctx ends, and returns the exit code.
func run(ctx context.Context, cfg aws.Config, s settings, stdout, stderr io.Writer) int {
	progress := log.New(stderr, "janitor: ", 0)
	o := s.options
	if !s.noEKS {
		o.EKS = eks.NewFromConfig(cfg)
	}
	if !s.quiet {
		o.Run.Repair.OnEvent = narrate(progress)
	}
	code := cli.ExitOK
	o.Run.OnReport = func(report *inventory.Report, err error) {
		if report != nil && (!s.quiet || len(report.Findings) > 0) {
			err = errors.Join(err, show(stdout, report, s.json))
		}
		code = judge(report, err, progress)
	}

	m, err := inventory.New(autoscaling.NewFromConfig(cfg), ec2.NewFromConfig(cfg), s.scope, func(to *inventory.Options) { *to = o })
	switch {
	case err != nil:
		progress.Print(err)
		return cli.ExitUsage
	case !s.watch:
		o.Run.OnReport(m.Repair(ctx, func(to *inventory.RepairOptions) { *to = o.Run.Repair }))
		return code
	}
	if err := m.Run(ctx); err != nil {
		progress.Print("stopped: ", err)
		return cli.ExitFailed
	}
	return cli.ExitOK
}

// judge returns the exit code for one pass, and explains a failure.
func judge(report *inventory.Report, err error, progress *log.Logger) int {
	switch {
	case err != nil:
		progress.Print(err)
		if report == nil && errors.Is(err, belay.ErrNotFound) {
			progress.Print("check -cluster and -region, or pass -no-eks if the cluster is not EKS")
		}
		return cli.ExitFailed
	case slices.ContainsFunc(report.Findings, needsAttention):
		return cli.ExitLeft
	case report.Groups == 0 && len(report.Findings) == 0:
		// A mistyped name must not pass for a clean cluster.
		progress.Print("no Auto Scaling group is in scope: check -cluster, -group and -region")
		return cli.ExitFailed
	}
	return cli.ExitOK
}

func needsAttention(f inventory.Finding) bool {
	return f.Kind != inventory.KindHeld && !f.Acknowledged && f.Outcome != inventory.OutcomeRepaired && f.Outcome != inventory.OutcomeCleared
}

// narrate prints what changes, what is awaited and what goes wrong, but no line twice running.
func narrate(progress *log.Logger) func(belay.Event) {
	var (
		mu   sync.Mutex
		last string
	)
	return func(e belay.Event) {
		mu.Lock()
		defer mu.Unlock()
		if line := e.String(); line != last && e.Step != inventory.StepScan && e.Step != asg.StepRefresh {
			progress.Print(line)
			last = line
		}
	}
}
