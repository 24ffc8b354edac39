// Autoscaler is a small cluster autoscaler on belay's cache, scaler and drain, with
// the default AWS and Kubernetes configurations.
//
//	autoscaler -groups web,web-spot -pods-per-node 20
//
// It adds nodes for pods that can't be scheduled, from the first group that has
// room and can launch, and drains and removes a node when the others have room for
// its pods. It sizes by counting pods, and ignores their requests and affinities.
// Run one copy, and no other autoscaler on the same groups.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/belay/belay/examples/internal/cli"
	"github.com/belay/belay/examples/internal/kubeconfig"
)

func main() {
	var s settings
	flag.Func("groups", "Auto Scaling group `names`, separated by commas, in order of preference", func(list string) error {
		s.groups = append(s.groups, strings.Split(list, ",")...)
		return nil
	})
	flag.IntVar(&s.podsPerNode, "pods-per-node", 20, "how many pods a node takes, not counting those of DaemonSets")
	flag.DurationVar(&s.interval, "interval", 15*time.Second, "time between passes")
	flag.DurationVar(&s.patience, "patience", 10*time.Minute, "how long to wait for a node to join, a drain to end, or spare room to be needed")
	region := flag.String("region", "", "AWS region (default: from the environment)")
	path := flag.String("kubeconfig", "", "kubeconfig `file` (default: as kubectl, or in the cluster)")
	flag.Parse()
	if flag.NArg() > 0 {
		cli.ExitOn(fmt.Errorf("unexpected argument %q", flag.Arg(0)), cli.ExitUsage)
	}
	cli.ExitOn(s.check(), cli.ExitUsage)

	ctx := cli.Context()
	groups := autoscaling.NewFromConfig(cli.AWS(ctx, *region, true))
	cluster, err := kubeconfig.Connect(*path, "", 50)
	cli.ExitOn(err, cli.ExitFailed)
	cli.ExitOn(run(ctx, groups, cluster, s, slog.Default()), cli.ExitFailed)
}
