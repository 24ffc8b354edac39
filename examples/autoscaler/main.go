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
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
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
	flag.Parse()

	if err := start(s); err != nil {
		fmt.Fprintln(os.Stderr, "autoscaler:", err)
		os.Exit(1)
	}
}

func start(s settings) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if err := s.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal doesn't wait for a drain's undo

	awsConfig, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	if awsConfig.Region == "" {
		return errors.New("no region: set AWS_REGION")
	}
	kubeConfig, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return err
	}
	kube, err := kubernetes.NewForConfig(kubeConfig)
	if err != nil {
		return err
	}
	return run(ctx, autoscaling.NewFromConfig(awsConfig), kube, s, slog.Default())
}
