// Package kubeconfig connects the example programs to their cluster.
package kubeconfig

import (
	"errors"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNoCluster is a program that is outside a cluster, and has no kubeconfig.
var ErrNoCluster = errors.New("no cluster: pass -kubeconfig or set KUBECONFIG")

// Connect finds the cluster as kubectl does, and failing that as a pod does. The
// path and the context may be empty. The client makes up to qps requests a second.
func Connect(path, context string, qps int) (kubernetes.Interface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, ErrNoCluster
	}
	if err != nil {
		return nil, err
	}
	cfg.QPS, cfg.Burst = float32(qps), qps
	return kubernetes.NewForConfig(cfg)
}
