package inventory_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/belaytest"
)

func TestUnknownInstanceCondemnsNoOtherNode(t *testing.T) {
	for _, strict := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.Configure(func(o *belaytest.Options) { o.StrictIDFilter = strict })
			w.workers(1)
			stopped := w.AddInstance(nil) // only a look by its id finds it
			w.Stop(stopped)
			w.kube.AddNode("stale", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-0fffffffffffffff0" })
			w.kube.StopKubelet("stale")
			time.Sleep(pastGrace)

			require.Equal(t, []string{"node-without-instance stale repaired"}, summary(w.repair()))
			require.NotNil(t, w.kube.Node(w.kube.NodeName(stopped)))
		})
	}
}

func TestManagedGroupIsInScopeWhicheverTagsEKSAdds(t *testing.T) {
	certain := tags{"eks:cluster-name": "prod", "k8s.io/cluster-autoscaler/enabled": "true"}
	likely := tags{"eks:cluster-name": "prod", "k8s.io/cluster-autoscaler/prod": "owned", "kubernetes.io/cluster/prod": "owned"}
	for _, added := range []tags{certain, likely} {
		inWorld(t, func(t *testing.T, w *world) {
			ours := w.AddGroup(belaytest.Group{Name: "ours", Desired: 2, Tags: added})
			theirs := w.AddGroup(belaytest.Group{Name: "theirs", Desired: 2, Tags: tags{"eks:cluster-name": "staging", "k8s.io/cluster-autoscaler/enabled": "true"}})
			time.Sleep(pastGrace)
			w.deleteNodes(ours[0], theirs[0])
			require.Equal(t, []string{"instance-without-node " + ours[0] + " repaired"}, summary(w.repair()))
			require.True(t, w.running(theirs[0]))
		})
	}
}
