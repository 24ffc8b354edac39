// Janitor finds what has leaked between a cluster and its AWS account, and repairs it
// on request. It runs on the AWS SDK's default configuration, in a cluster or from a
// kubeconfig.
//
//	janitor -cluster prod                     # report
//	janitor -cluster prod -repair all         # say what would be repaired
//	janitor -cluster prod -repair all -apply  # repair
//	janitor -cluster prod -repair instance-without-node -apply -watch
//
// The report goes to standard output, and progress to standard error. It exits with
// 0 if nothing needs attention or all of it was repaired, 1 on a failure, 2 on bad
// usage, and 3 if findings remain.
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
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	exitOK = iota
	exitFailed
	exitUsage
	exitFindings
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
	if cfg.Region == "" {
		exitOn(errors.New("no region: pass -region or set AWS_REGION"), exitUsage)
	}
	if !s.noKubernetes {
		s.options.Kubernetes, err = connect(s)
		exitOn(err, exitFailed)
	}
	os.Exit(run(ctx, cfg, s, os.Stdout, os.Stderr))
}

// connect finds the cluster as kubectl does, and failing that as a pod does.
func connect(s settings) (kubernetes.Interface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = s.kubeconfig
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: s.context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster: pass -kubeconfig, or -no-kubernetes to look at AWS alone")
	}
	if err != nil {
		return nil, err
	}
	cfg.QPS, cfg.Burst = 50, 50
	return kubernetes.NewForConfig(cfg)
}

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "janitor:", err)
		os.Exit(code)
	}
}
