package kubenode_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/belay/belay/internal/kubenode"
)

func TestSelfFindsItsNode(t *testing.T) {
	pod := func(namespace, name, node string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{NodeName: node}}
	}
	client := fake.NewClientset(pod("ops", "roll", "a"), pod("ops", "twin", "b"), pod("shop", "twin", "c"))
	for name, c := range map[string]struct {
		env            map[string]string
		override, want string
	}{
		"outside a cluster":       {env: map[string]string{"HOSTNAME": "roll"}},
		"by the host name":        {env: map[string]string{"HOSTNAME": "roll.sub.ops.svc", "POD_NAMESPACE": "ops", "KUBERNETES_SERVICE_HOST": "set"}, want: "a"},
		"by NODE_NAME":            {env: map[string]string{"NODE_NAME": "n"}, want: "n"},
		"overridden":              {env: map[string]string{"NODE_NAME": "n"}, override: "shop/twin", want: "c"},
		"turned off":              {env: map[string]string{"NODE_NAME": "n"}, override: kubenode.NoPod},
		"a name that is shared":   {override: "twin"},
		"a pod that is not there": {override: "ops/gone"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, key := range []string{"POD_NAME", "POD_NAMESPACE", "NODE_NAME", "HOSTNAME", "KUBERNETES_SERVICE_HOST"} {
				t.Setenv(key, c.env[key])
			}
			node, err := kubenode.FindSelf(c.override).NodeName(t.Context(), client)
			require.NoError(t, err)
			assert.Equal(t, c.want, node)
		})
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
