package kubenode

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubewatch"
)

const (
	// NoPod is the override which says that the process runs in no pod.
	NoPod = "-"

	namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
)

// Self is the pod and the Node in which this process runs, as far as they are known.
type Self struct{ Namespace, Pod, Node string }

// FindSelf returns the pod that override names, as "namespace/name" or "name". With no override
// it goes by the usual variables of the downward API and then, in a cluster, by the host name,
// which is the pod's unless that sets its own or uses the host's network. It makes no request.
func FindSelf(override string) Self {
	switch namespace, name, both := strings.Cut(check.Name(override), "/"); {
	case both:
		return Self{Namespace: namespace, Pod: name}
	case namespace == NoPod:
		return Self{}
	case namespace != "":
		return Self{Pod: namespace}
	}
	self := Self{Namespace: env("POD_NAMESPACE"), Pod: env("POD_NAME"), Node: env("NODE_NAME")}
	if env("KUBERNETES_SERVICE_HOST") == "" {
		return self
	}
	if self.Pod == "" {
		host, _ := os.Hostname()
		self.Pod, _, _ = strings.Cut(cmp.Or(env("HOSTNAME"), host), ".") // setHostnameAsFQDN appends the domain
	}
	if self.Namespace == "" {
		namespace, _ := os.ReadFile(namespaceFile) // without it, the name alone has to do
		self.Namespace = check.Name(string(namespace))
	}
	return self
}

// CheckOverride refuses an override that can name no pod. Option is the caller's name for it.
func CheckOverride(option, override string) error {
	if name := check.Name(override); name == "" || name == NoPod {
		return nil
	}
	for _, part := range strings.SplitN(check.Name(override), "/", 2) {
		if len(validation.IsDNS1123Subdomain(part)) > 0 {
			return errclass.Invalid(option, fmt.Sprintf(`%.320q is not a pod's "namespace/name"`, override))
		}
	}
	return nil
}

func env(name string) string { return check.Name(os.Getenv(name)) }

// Is reports whether the process runs in pod.
func (s Self) Is(pod *corev1.Pod) bool {
	return s.Pod != "" && pod.Name == s.Pod && (s.Namespace == "" || pod.Namespace == s.Namespace)
}

// NodeName returns the name of the process's Node, or "" if that can't be told. It may list pods, once.
func (s Self) NodeName(ctx context.Context, client kubernetes.Interface) (string, error) {
	if s.Node != "" || s.Pod == "" {
		return s.Node, nil
	}
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", s.Pod).String()}
	pods, _, err := kubewatch.New[*corev1.Pod]("pods", client.CoreV1().Pods(s.Namespace), named).List(ctx)
	if pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !s.Is(pod) }); len(pods) != 1 {
		return "", err
	}
	return pods[0].Spec.NodeName, nil
}
