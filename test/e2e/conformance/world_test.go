package conformance

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/test/e2e/stack"
)

const (
	podTime = 200 * time.Millisecond // to become Ready, and to stop
	never   = time.Hour
)

// backend is what a scenario can't do through the API.
type backend interface {
	AddNode(tb testing.TB, name, providerID string, edits ...func(*corev1.Node))
	AddWorkload(testing.TB, cluster.Workload) []string
	AddBudget(testing.TB, cluster.Budget)
	StopKubelet(tb testing.TB, node string)
	PauseControllers(testing.TB)
	client() kubernetes.Interface
	// clientWithout may do all that a drain needs but for one permission, such as "patch nodes".
	clientWithout(tb testing.TB, permission string) kubernetes.Interface
}

type controlPlane struct{ *stack.ControlPlane }

func (c controlPlane) client() kubernetes.Interface { return c.Client }

func (c controlPlane) clientWithout(tb testing.TB, permission string) kubernetes.Interface {
	tb.Helper()
	var rules []rbacv1.PolicyRule
	for _, p := range []string{
		"get nodes", "list nodes", "watch nodes", "patch nodes", "list pods", "watch pods",
		"create pods/eviction", "list poddisruptionbudgets", "watch poddisruptionbudgets",
	} {
		if verb, resource, _ := strings.Cut(p, " "); p != permission {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{"", "policy"}, Verbs: []string{verb}, Resources: []string{resource}})
		}
	}
	return c.ClientWith(tb, rules...)
}

type simulated struct {
	cloud   *belaytest.Cloud
	cluster *cluster.Cluster
}

func newSimulated() simulated {
	cloud := belaytest.New(belaytest.Strict, func(o *belaytest.Options) { o.Latency = time.Millisecond })
	return simulated{cloud, cluster.New(cloud, cluster.Strict, func(o *cluster.Options) { o.ReadyTime, o.StopTime = podTime, podTime })}
}

func (s simulated) AddNode(_ testing.TB, name, providerID string, edits ...func(*corev1.Node)) {
	s.cluster.AddNode(name, append(edits, func(n *corev1.Node) { n.Spec.ProviderID = providerID })...)
}

func (s simulated) AddWorkload(_ testing.TB, w cluster.Workload) []string {
	return s.cluster.AddWorkload(w)
}
func (s simulated) AddBudget(_ testing.TB, b cluster.Budget) { s.cluster.AddBudget(b) }
func (s simulated) StopKubelet(_ testing.TB, node string)    { s.cluster.StopKubelet(node) }
func (s simulated) PauseControllers(testing.TB)              { s.cluster.PauseBudgets() }
func (s simulated) client() kubernetes.Interface             { return s.cluster.Client() }

func (s simulated) clientWithout(_ testing.TB, permission string) kubernetes.Interface {
	p := s.cloud.NewProcess()
	s.cloud.Inject(belaytest.Deny("kube:" + permission).From(p))
	return s.cluster.ClientFor(p)
}

// world is a scenario's own part of a cluster: a namespace, and two nodes that only its pods use.
type world struct {
	backend
	t           *testing.T
	api         kubernetes.Interface
	pods        typedcorev1.PodInterface
	nodes       typedcorev1.NodeInterface
	namespace   string
	node, spare string
}

func newWorld(t *testing.T, b backend, name string) *world {
	api := b.client()
	w := &world{b, t, api, api.CoreV1().Pods(name), api.CoreV1().Nodes(), name, name + "-a", name + "-b"}
	for _, node := range []string{w.node, w.spare} {
		b.AddNode(t, node, "aws:///us-east-1a/"+node, func(n *corev1.Node) { n.Labels["world"] = name })
	}
	_, err := api.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return w
}

// run starts a workload on the node.
func (w *world) run(spec cluster.Workload) {
	edit := spec.Edit
	spec.Namespace, spec.Node, spec.Edit = w.namespace, w.node, func(p *corev1.Pod) {
		if p.Spec.NodeSelector = map[string]string{"world": w.namespace}; edit != nil {
			edit(p)
		}
	}
	w.AddWorkload(w.t, spec)
}

func (w *world) protect(b cluster.Budget) {
	b.Namespace = w.namespace
	w.AddBudget(w.t, b)
}

func withFinalizer(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} }

// pod returns a pod, or nil.
func (w *world) pod(name string) *corev1.Pod {
	pod, err := w.pods.Get(w.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(w.t, err)
	return pod
}

func (w *world) getNode() *corev1.Node {
	node, err := w.nodes.Get(w.t.Context(), w.node, metav1.GetOptions{})
	require.NoError(w.t, err)
	return node
}

func (w *world) budget(name string) *policyv1.PodDisruptionBudget {
	budget, err := w.api.PolicyV1().PodDisruptionBudgets(w.namespace).Get(w.t.Context(), name, metav1.GetOptions{})
	require.NoError(w.t, err)
	return budget
}

// counts is a budget's status.
type counts struct{ expected, desired, healthy, allowed int32 }

func (w *world) awaitBudget(name string, want counts) {
	w.t.Helper()
	stack.Await(w.t, "the status of budget "+name, func() bool {
		s := w.budget(name).Status
		return want == counts{s.ExpectedPods, s.DesiredHealthy, s.CurrentHealthy, s.DisruptionsAllowed}
	})
}

func (w *world) list(options metav1.ListOptions) (names []string) {
	list, err := w.pods.List(w.t.Context(), options)
	require.NoError(w.t, err)
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names
}

func on(node string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}
}

// evict makes one attempt, whatever Retry-After says.
func (w *world) evict(pod string, options *metav1.DeleteOptions) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}, DeleteOptions: options}
	return w.api.CoreV1().RESTClient().Post().Namespace(w.namespace).Resource("pods").Name(pod).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(w.t.Context()).Error()
}

// refused asserts that err has a code, and a message or cause with that text.
func refused(t *testing.T, err error, code int, text string) metav1.Status {
	t.Helper()
	var refusal *apierrors.StatusError
	require.ErrorAs(t, err, &refusal)
	status := refusal.Status()
	require.EqualValues(t, code, status.Code, status.Message)
	said := status.Message
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			said += "\n" + string(cause.Type) + ": " + cause.Message
		}
	}
	require.Contains(t, said, text)
	return status
}
