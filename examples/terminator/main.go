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
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay/belay"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	s, err := parse(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	exitOn(err, exitUsage)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(s.region))
	exitOn(err, exitFailed)
	if cfg.Region == "" && (s.queue != "" || len(s.scope.Hooks) > 0) {
		exitOn(errors.New("no region: pass -region or set AWS_REGION"), exitUsage)
	}
	cluster, err := connect(s)
	exitOn(err, exitFailed)
	health, err := net.Listen("tcp", s.health)
	exitOn(err, exitFailed)

	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: s.level}))
	err = run(ctx, s, clients{aws: cfg, metadata: imds.NewFromConfig(cfg), cluster: cluster}, health, log)
	if errors.Is(err, belay.ErrInvalid) {
		exitOn(err, exitUsage)
	}
	exitOn(err, exitFailed)
}

// connect finds the cluster as kubectl does, and failing that as a pod does.
func connect(s settings) (kubernetes.Interface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.kubeconfig
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	cfg.QPS, cfg.Burst = float32(s.qps), s.qps
	return kubernetes.NewForConfig(cfg)
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "terminator:", err)
		os.Exit(code)
	}
}
