// Provision creates or deletes an EKS managed node group, on the AWS SDK's default
// configuration. A create that fails or is interrupted is rolled back.
//
//	provision create -cluster prod -name gpu -role ARN -subnets subnet-1,subnet-2
//	provision delete -cluster prod -name gpu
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
	"github.com/aws/aws-sdk-go-v2/service/eks"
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

	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	os.Exit(run(ctx, eks.NewFromConfig(cfg), req, interrupts, os.Stdout))
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "provision:", err)
		os.Exit(code)
	}
}
