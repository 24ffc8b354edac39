// Terminator cordons and drains the Kubernetes nodes that AWS takes away. It runs in
// a cluster or from a kubeconfig, on the AWS SDK's default configuration.
//
// From a queue, as a Deployment of any number of replicas:
//
//	terminator -queue URL -tag kubernetes.io/cluster/prod -hook drain
//
// From the instance metadata service, as a DaemonSet:
//
//	terminator -metadata -node "$NODE_NAME"
//
// On SIGTERM it releases its messages for another replica, and exits with 0. It
// exits with 1 on a failure and 2 on bad usage. Over HTTP, /livez answers while the
// program runs, and /healthz says whether it can reach its source and the cluster.
package main

import (
	"errors"
	"log/slog"
	"net"
	"os"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/belay/belay"
	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/examples/internal/kubeconfig"
)

func main() {
	s, err := parse(os.Args[1:], os.Stderr)
	cli.ExitOn(err, cli.ExitUsage)
	ctx := cli.Context()
	cfg := cli.AWS(ctx, s.region, s.queue != "" || len(s.scope.Hooks) > 0)
	cluster, err := kubeconfig.Connect(s.kubeconfig, "", s.qps)
	cli.ExitOn(err, cli.ExitFailed)
	health, err := net.Listen("tcp", s.health)
	cli.ExitOn(err, cli.ExitFailed)

	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: s.level}))
	err = run(ctx, s, clients{aws: cfg, metadata: imds.NewFromConfig(cfg), cluster: cluster}, health, log)
	if errors.Is(err, belay.ErrInvalid) {
		cli.ExitOn(err, cli.ExitUsage)
	}
	cli.ExitOn(err, cli.ExitFailed)
}
