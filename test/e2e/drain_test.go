package e2e

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/drain"
	"github.com/belay/belay/test/e2e/stack"
)

// drainWorld is one node, and a namespace of the same name.
type drainWorld struct {
	*stack.ControlPlane
	t    *testing.T
	name string
}

func (w drainWorld) add(spec cluster.Workload) {
	spec.Namespace, spec.Node = w.name, w.name
	w.AddWorkload(w.t, spec)
}

func (w drainWorld) drain(o drain.DrainOptions) (*drain.Report, error) {
	o.AllowUnmanaged = true
	return drain.New(w.Client).Drain(w.t.Context(), w.name, func(to *drain.DrainOptions) { *to = o })
}

func TestDrainAmongOtherTools(t *testing.T) {
	cp := stack.Kubernetes(t)
	for name, test := range map[string]func(*testing.T, drainWorld){
		"webhook-400":     func(t *testing.T, w drainWorld) { webhookBlocksOnePod(t, w, http.StatusBadRequest) },
		"webhook-403":     func(t *testing.T, w drainWorld) { webhookBlocksOnePod(t, w, http.StatusForbidden) },
		"webhook-500":     func(t *testing.T, w drainWorld) { webhookBlocksOnePod(t, w, http.StatusInternalServerError) },
		"policy":          admissionPolicyYieldsToForce,
		"applied-cordon":  cordonThatAnotherToolAppliesStays,
		"sync-failed":     budgetThatFailsToSyncIsNamed,
		"no-eviction-api": missingEvictionAPIIsNamed,
	} {
		t.Run(name, func(t *testing.T) {
			// The taint keeps other tests' pods off.
			cp.AddNode(t, name, "", func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: "test", Effect: corev1.TaintEffectNoSchedule}}
			})
			test(t, drainWorld{cp, t, name})
		})
	}
}

func evictionRule() registrationv1.RuleWithOperations {
	return registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{registrationv1.Create},
		Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods/eviction"}},
	}
}

func (w drainWorld) namespaceSelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: w.name}}
}

// awaitDenial waits until admission control refuses to evict the pod db-0.
func (w drainWorld) awaitDenial() {
	stack.Await(w.t, "admission control", func() bool {
		err := w.Client.CoreV1().Pods(w.name).EvictV1(w.t.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Name: "db-0"}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
		return err != nil && strings.Contains(err.Error(), "not now")
	})
}

// denyByWebhook refuses to evict the pod db-0, until relent is called.
func (w drainWorld) denyByWebhook(code int32) (relent func()) {
	var relented atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if !assert.NoError(w.t, json.NewDecoder(r.Body).Decode(&review)) {
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: relented.Load() || review.Request.Name != "db-0",
			Result: &metav1.Status{Code: code, Message: "not now"},
		}
		assert.NoError(w.t, json.NewEncoder(out).Encode(review))
	}))
	w.t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	_, err := w.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(w.t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: w.name},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "guard.example.com", ClientConfig: registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: authority},
			Rules: []registrationv1.RuleWithOperations{evictionRule()}, NamespaceSelector: w.namespaceSelector(),
			SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	require.NoError(w.t, err)
	w.awaitDenial()
	return func() { relented.Store(true) }
}

func webhookBlocksOnePod(t *testing.T, w drainWorld, code int32) {
	w.add(cluster.Workload{Name: "db", Kind: cluster.Unmanaged})
	w.add(cluster.Workload{Name: "web", Kind: cluster.Unmanaged})
	relent := w.denyByWebhook(code)

	// The webhook relents once its denial has been named, and the other pod has gone.
	var named, otherGone bool
	report, err := w.drain(drain.DrainOptions{Timeout: time.Minute, OnEvent: func(e belay.Event) {
		if b, ok := e.Detail.(drain.Blocker); ok {
			named = b.Reason == drain.BlockedAdmission && strings.Contains(b.Message, `"guard.example.com" denied the request: not now`)
		}
		if otherGone = otherGone || e.Step == drain.StepGone; named && otherGone {
			relent()
		}
	}})

	require.NoError(t, err)
	assert.Len(t, report.Removed(), 2)
	assert.Empty(t, w.PodsOn(t, w.name))
}

func admissionPolicyYieldsToForce(t *testing.T, w drainWorld) {
	w.add(cluster.Workload{Name: "db", Kind: cluster.Unmanaged})
	admission, name := w.Client.AdmissionregistrationV1(), metav1.ObjectMeta{Name: w.name}
	_, err := admission.ValidatingAdmissionPolicies().Create(t.Context(), &registrationv1.ValidatingAdmissionPolicy{
		ObjectMeta: name,
		Spec: registrationv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &registrationv1.MatchResources{
				NamespaceSelector: w.namespaceSelector(), ResourceRules: []registrationv1.NamedRuleWithOperations{{RuleWithOperations: evictionRule()}},
			},
			Validations: []registrationv1.Validation{{Expression: "false", Message: "not now"}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(t.Context(), &registrationv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: name,
		Spec:       registrationv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: w.name, ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	w.awaitDenial()

	report, err := w.drain(drain.DrainOptions{Timeout: time.Minute, Force: drain.ForceAll, ForceAfter: time.Second})

	require.NoError(t, err)
	assert.Equal(t, drain.OutcomeForced, report.Pods[0].Outcome)
	assert.Empty(t, w.PodsOn(t, w.name))
}

func cordonThatAnotherToolAppliesStays(t *testing.T, w drainWorld) {
	apply := func(spec *applycorev1.NodeSpecApplyConfiguration) {
		_, err := w.Client.CoreV1().Nodes().Apply(t.Context(), applycorev1.Node(w.name).WithSpec(spec), metav1.ApplyOptions{FieldManager: "tool"})
		require.NoError(t, err)
	}
	_, err := w.drain(drain.DrainOptions{ExcludeFromLoadBalancers: true})
	require.NoError(t, err)
	apply(applycorev1.NodeSpec().WithUnschedulable(true))

	_, err = drain.New(w.Client).Uncordon(t.Context(), w.name)

	require.NoError(t, err)
	node := w.Node(t, w.name)
	assert.True(t, node.Spec.Unschedulable)
	assert.NotContains(t, node.Labels, corev1.LabelNodeExcludeBalancers)
	assert.Zero(t, drain.ReadMark(node))
	apply(nil)
	assert.False(t, w.Node(t, w.name).Spec.Unschedulable, "it goes when the tool lets go of it")
}

func budgetThatFailsToSyncIsNamed(t *testing.T, w drainWorld) {
	w.add(cluster.Workload{Name: "job", Kind: cluster.Job}) // which has no scale to take a share of
	w.AddBudget(t, cluster.Budget{Namespace: w.name, Workload: "job", MaxUnavailable: "1"})

	report, err := w.drain(drain.DrainOptions{DryRun: true})

	require.NoError(t, err)
	assert.Contains(t, report.Blockers.String(), "blocked by budget sync-failed/job (SyncFailed: ")
	_, err = w.drain(drain.DrainOptions{Timeout: 5 * time.Second})
	assert.ErrorContains(t, err, "SyncFailed")
}

// withoutEviction sends evictions to a subresource that the API server really lacks, since that one can't be turned off.
type withoutEviction struct{ next http.RoundTripper }

func (w withoutEviction) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if pod, ok := strings.CutSuffix(r.URL.Path, "/eviction"); ok {
		r.URL.Path = pod + "/unserved"
	}
	return w.next.RoundTrip(r)
}

func missingEvictionAPIIsNamed(t *testing.T, w drainWorld) {
	w.add(cluster.Workload{Name: "web"})
	config := rest.CopyConfig(w.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return withoutEviction{next} })

	_, err := drain.New(kubernetes.NewForConfigOrDie(config)).Drain(t.Context(), w.name, func(o *drain.DrainOptions) { o.Timeout = 30 * time.Second })

	assert.ErrorContains(t, err, "the API server has no eviction API")
	assert.False(t, w.Node(t, w.name).Spec.Unschedulable)
}
