package e2e

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/test/e2e/stack"
	"github.com/belay/belay/test/permissions"
)

// The API server decides what is allowed, so this also proves each rule's API group
// and each Role's namespace. AWS is the simulator, in real time.
func TestEachUseTakesExactlyItsRoles(t *testing.T) {
	cp, grants := stack.Kubernetes(t), permissions.Read(t)
	cp.SetTimes(0, permissions.Moment)
	for i, use := range permissions.Uses() {
		roles := slices.DeleteFunc(use.Granted(), func(name string) bool { return grants[name].Role == nil })
		if len(roles) == 0 || use.Run == nil {
			continue
		}
		t.Run(use.Name, func(t *testing.T) {
			config, namespace := userWith(t, cp, grants, roles), fmt.Sprint("use-", i)
			var log requestLog
			config.Wrap(log.wrap)
			t.Cleanup(func() { // after whatever the use starts has stopped
				assert.Empty(t, log.forbidden, "denied")
				assert.Empty(t, slices.DeleteFunc(grants.Actions(t, use.Needs...), func(action string) bool {
					return !strings.HasPrefix(action, "kube:") || slices.Contains(log.allowed, action)
				}), "never used")
				emptyCluster(t, cp, namespace)
			})

			cloud := permissions.NewCloud()
			cloud.Inject(belaytest.AllowOnly(grants.Actions(t, use.Granted()...)...))
			joined := map[string]bool{}
			cloud.OnInstance(func(i belaytest.Instance) {
				if i.State == ec2types.InstanceStateNameRunning && !joined[i.ID] && t.Context().Err() == nil {
					joined[i.ID] = true
					cp.AddNode(t, i.ID, i.ProviderID())
				}
			})
			use.Run(&permissions.World{
				T: t, Cloud: cloud, Cluster: cp, Namespace: namespace, Client: kubernetes.NewForConfigOrDie(config), Admin: cp.Client,
			})
		})
	}
}

// userWith returns the configuration of a new user who has only the named roles.
func userWith(t *testing.T, cp *stack.ControlPlane, grants permissions.Grants, names []string) *rest.Config {
	var clusterWide []rbacv1.PolicyRule
	var namespaced []*rbacv1.Role
	for _, name := range names {
		if role := grants[name].Role; role.Namespace == "" {
			clusterWide = append(clusterWide, role.Rules...)
		} else {
			namespaced = append(namespaced, role.DeepCopy())
		}
	}
	config := cp.ConfigWith(t, clusterWide...)
	ctx, rbac, user := t.Context(), cp.Client.RbacV1(), config.Impersonate.UserName
	for _, role := range namespaced {
		role.Name += "-" + user
		_, err := rbac.Roles(role.Namespace).Create(ctx, role, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = rbac.RoleBindings(role.Namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: role.ObjectMeta, RoleRef: rbacv1.RoleRef{Kind: role.Kind, Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)

		rule := role.Rules[0]
		asked := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: role.Namespace, Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0],
		}}}
		stack.Await(t, "the role to be in force", func() bool {
			review, err := cp.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, asked, metav1.CreateOptions{})
			require.NoError(t, err)
			return review.Status.Allowed
		})
	}
	return config
}

// emptyCluster removes what the next use would take for its own, since every cloud gives out the same ids.
func emptyCluster(t *testing.T, cp *stack.ControlPlane, namespace string) {
	ctx, now, all := context.WithoutCancel(t.Context()), *metav1.NewDeleteOptions(0), metav1.ListOptions{}
	require.NoError(t, cp.Client.CoreV1().Pods(namespace).DeleteCollection(ctx, now, all))
	require.NoError(t, cp.Client.CoreV1().Nodes().DeleteCollection(ctx, now, all))
	require.NoError(t, cp.Client.CoordinationV1().Leases(metav1.NamespaceSystem).DeleteCollection(ctx, now, all))
}

// requestLog sorts a client's requests by the server's verdict.
type requestLog struct {
	http.RoundTripper
	mu                 sync.Mutex
	allowed, forbidden []string
}

func (l *requestLog) wrap(next http.RoundTripper) http.RoundTripper {
	l.RoundTripper = next
	return l
}

func (l *requestLog) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.RoundTripper.RoundTrip(req)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
	case resp.StatusCode == http.StatusForbidden:
		l.forbidden = append(l.forbidden, actionOf(req))
	default:
		l.allowed = append(l.allowed, actionOf(req))
	}
	return resp, err
}

// actionOf names a request as [permissions.Grant] does.
func actionOf(req *http.Request) string {
	_, within, _ := strings.Cut(req.URL.Path, "/v1/")
	parts := append(strings.Split(within, "/"), "", "")
	if parts[0] == "namespaces" {
		parts = parts[2:]
	}
	verb := strings.ToLower(req.Method)
	switch {
	case req.Method == http.MethodPost:
		verb = "create"
	case req.Method == http.MethodPut:
		verb = "update"
	case req.URL.Query().Has("watch"):
		verb = "watch"
	case req.Method == http.MethodGet && parts[1] == "":
		verb = "list"
	}
	return "kube:" + verb + " " + path.Join(parts[0], parts[2])
}
