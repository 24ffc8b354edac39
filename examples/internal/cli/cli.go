// Package cli is what the example programs share of starting up and exiting.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
)

// The exit codes.
const (
	ExitOK = iota
	ExitFailed
	ExitUsage
	ExitLeft // something is left that needs attention
)

// ExitOn ends the program with code if there is an error. Asking for help is a success.
func ExitOn(err error, code int) {
	if errors.Is(err, flag.ErrHelp) {
		os.Exit(ExitOK)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
		os.Exit(code)
	}
}

// Context ends at the first interrupt or SIGTERM. A second one kills the program.
func Context() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// AWS returns the SDK's default configuration, in region if that is not empty, or exits.
func AWS(ctx context.Context, region string, needsRegion bool) aws.Config {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(region))
	ExitOn(err, ExitFailed)
	if needsRegion && cfg.Region == "" {
		ExitOn(errors.New("no region: pass -region or set AWS_REGION"), ExitUsage)
	}
	return cfg
}
