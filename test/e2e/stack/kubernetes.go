package stack

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// ControlPlane is a running etcd, API server, controller manager and scheduler,
// with a stand-in for every node's kubelet. The node lifecycle controller is off:
// Nodes stay Ready with no heartbeat, and no taint follows a cordon.
type ControlPlane struct {
	// Config is an administrator's, with no rate limit. Copy it to change it.
	Config *rest.Config
	// Client is made from Config.
	Client *kubernetes.Clientset
	// Kubeconfig is the path of a file that holds Config.
	Kubeconfig string

	controllers *Process
	kubelet     *kubelet
}

// Kubernetes starts a control plane with no Nodes.
func Kubernetes(tb testing.TB) *ControlPlane {
	tb.Helper()
	env := bareEnv(tb)
	cp := &ControlPlane{Config: startAPIServer(tb, env, startEtcd(tb, env))}
	cp.Client, cp.Kubeconfig = kubernetes.NewForConfigOrDie(cp.Config), Kubeconfig(tb, cp.Config)

	cp.controllers = Start(tb, env, "kube-controller-manager", "--kubeconfig", cp.Kubeconfig,
		"--secure-port=0", "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000",
		"--controllers=deployment,replicaset,statefulset,daemonset,job,disruption,namespace,garbagecollector,podgc")
	Start(tb, env, "kube-scheduler", "--secure-port=0", "--config", write(tb, fmt.Appendf(nil, `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
clientConnection: {kubeconfig: %q, qps: 1000, burst: 2000}
`, cp.Kubeconfig)))
	cp.kubelet = startKubelet(tb, cp.Client)
	return cp
}

func startEtcd(tb testing.TB, env []string) (endpoint string) {
	tb.Helper()
	endpoint, peer := "http://127.0.0.1:"+FreePort(tb), "http://127.0.0.1:"+FreePort(tb)
	Start(tb, env, "etcd", "--data-dir", tb.TempDir(),
		"--listen-client-urls", endpoint, "--advertise-client-urls", endpoint,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer,
		// Without this, on etcd 3.4, a watch with no resource version fails after 3 s.
		"--experimental-watch-progress-notify-interval=200ms")
	return endpoint
}

func startAPIServer(tb testing.TB, env []string, etcd string) *rest.Config {
	tb.Helper()
	port, token := FreePort(tb), rand.Text()
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(tb, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	require.NoError(tb, err)
	signingFile := write(tb, signingKey)

	server := Start(tb, env, "kube-apiserver", "--etcd-servers", etcd,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port,
		"--tls-cert-file", write(tb, certificate), "--tls-private-key-file", write(tb, key), "--cert-dir", tb.TempDir(),
		"--token-auth-file", write(tb, []byte(token+",admin,admin,system:masters\n")), "--authorization-mode=RBAC",
		"--service-account-key-file", signingFile, "--service-account-signing-key-file", signingFile,
		"--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.0.0.0/24",
		"--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")

	config := &rest.Config{
		Host: "https://127.0.0.1:" + port, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}, QPS: -1,
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }, // also gives each clientset its own connection
	}
	client := kubernetes.NewForConfigOrDie(config)
	server.awaitReady(tb, func() bool {
		if client.RESTClient().Get().AbsPath("/readyz").Do(tb.Context()).Error() != nil {
			return false
		}
		_, err := client.CoreV1().Namespaces().Get(tb.Context(), metav1.NamespaceDefault, metav1.GetOptions{})
		return err == nil
	})
	return config
}

func write(tb testing.TB, content []byte) (path string) {
	tb.Helper()
	path = filepath.Join(tb.TempDir(), "file")
	require.NoError(tb, os.WriteFile(path, content, 0o600))
	return path
}

// Kubeconfig writes a control plane's configuration to a file, and returns its path.
func Kubeconfig(tb testing.TB, config *rest.Config) string {
	tb.Helper()
	const name = "e2e"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken, Impersonate: config.Impersonate.UserName}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	require.NoError(tb, err)
	return write(tb, content)
}

// ConfigWith returns the configuration of a new user who has only the given rules, cluster-wide.
func (cp *ControlPlane) ConfigWith(tb testing.TB, rules ...rbacv1.PolicyRule) *rest.Config {
	tb.Helper()
	ctx, user := tb.Context(), "user-"+rand.Text()
	// The role holds one more rule, on a made-up resource, to tell when it is in force.
	probe := rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"probes"}}
	name := metav1.ObjectMeta{Name: user}
	_, err := cp.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: name, Rules: append([]rbacv1.PolicyRule{probe}, rules...)}, metav1.CreateOptions{})
	require.NoError(tb, err)
	_, err = cp.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	require.NoError(tb, err)

	Await(tb, "the role to be in force", func() bool {
		review, err := cp.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "probes"}},
		}, metav1.CreateOptions{})
		require.NoError(tb, err)
		return review.Status.Allowed
	})
	config := rest.CopyConfig(cp.Config)
	config.Impersonate.UserName = user
	return config
}

// ClientWith returns a client made from [ControlPlane.ConfigWith].
func (cp *ControlPlane) ClientWith(tb testing.TB, rules ...rbacv1.PolicyRule) *kubernetes.Clientset {
	tb.Helper()
	return kubernetes.NewForConfigOrDie(cp.ConfigWith(tb, rules...))
}

// PauseControllers freezes the controller manager until the test ends.
func (cp *ControlPlane) PauseControllers(tb testing.TB) {
	tb.Helper()
	cp.controllers.Signal(tb, syscall.SIGSTOP)
	tb.Cleanup(func() { cp.controllers.Signal(tb, syscall.SIGCONT) })
}
