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
	"os"
	"os/signal"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/service/eks"

	"github.com/belay/belay/examples/internal/cli"
)

func main() {
	req, err := parse(os.Args[1:], os.Stderr)
	cli.ExitOn(err, cli.ExitUsage)
	ctx := context.Background()
	client := eks.NewFromConfig(cli.AWS(ctx, req.region, true))

	interrupts := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	os.Exit(run(ctx, client, req, interrupts, os.Stdout))
}
