// Janitor finds what has leaked between a cluster and its AWS account, and repairs it
// on request. It runs on the AWS SDK's default configuration, in a cluster or from a
// kubeconfig.
//
//	janitor -cluster prod                     # report
//	janitor -cluster prod -repair all         # say what would be repaired
//	janitor -cluster prod -repair all -apply  # repair
//	janitor -cluster prod -repair instance-without-node -apply -watch
//	janitor -cluster prod -ack standby-instance:i-0123456789abcdef0
//
// The report goes to standard output, and progress to standard error. It exits with
// 0 if nothing needs attention or all of it was repaired, 1 on a failure, 2 on bad
// usage, and 3 if findings remain.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/examples/internal/kubeconfig"
)

func main() {
	s, err := parse(os.Args[1:], os.Stderr)
	cli.ExitOn(err, cli.ExitUsage)
	ctx := cli.Context()
	cfg := cli.AWS(ctx, s.region, true)
	if !s.noKubernetes {
		s.options.Kubernetes, err = kubeconfig.Connect(s.kubeconfig, s.context, 50)
		if errors.Is(err, kubeconfig.ErrNoCluster) {
			err = fmt.Errorf("%w, or pass -no-kubernetes to look at AWS alone", err)
		}
		cli.ExitOn(err, cli.ExitFailed)
	}
	os.Exit(run(ctx, cfg, s, os.Stdout, os.Stderr))
}
