package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/test/e2e/stack"
	"github.com/belay/belay/test/permissions"
)

// impatient is for a cycle that is meant to fail.
func impatient(o *cycle.CycleOptions) {
	o.ReadyTimeout, o.RecoveryTimeout = 8*time.Second, 15*time.Second
}

// Kubernetes's own scheduler and controllers decide where the pods end up.
func TestRollKeepsTheServiceUp(t *testing.T) {
	moto, plane := stack.Moto(t), stack.Kubernetes(t)
	plane.SetTimes(100*time.Millisecond, 100*time.Millisecond)
	for n, c := range []struct {
		name string
		test func(*testing.T, *roll, *stack.AWS)
	}{
		{"a bad image is found on the first batch and undone", badImageIsUndone},
		{"a startup taint that stays stops the roll before any eviction", stuckTaintEvictsNothing},
		{"a pod with a zonal volume ends running", zonalVolumeEndsRunning},
		{"zones end as even as they began", zonesStayEven},
		{"each pod moves once", podsMoveOnce},
		{"pods spread by host name don't deadlock", hostSpreadDoesNotDeadlock},
		{"the first release's role completes a roll", releasedRoleRolls},
	} {
		for _, mode := range []string{"surge", "detach"} {
			t.Run(c.name+" by "+mode, func(t *testing.T) {
				t.Parallel()
				c.test(t, &roll{
					t: t, name: fmt.Sprint(mode, "-", n), plane: plane, user: plane.Config,
					mode: func(o *cycle.CycleOptions) { o.Detach = mode == "detach" },
				}, moto)
			})
		}
	}
}

func badImageIsUndone(t *testing.T, r *roll, moto *stack.AWS) {
	r.start(moto, 3, zoneA, zoneB, zoneC)
	r.runOnEach(2)
	r.register = func(n *corev1.Node) { r.plane.CrashPodsOn(n.Name) }

	_, err := r.cycle(impatient)

	require.ErrorContains(t, err, r.name+"/ReplicaSet/web")
	require.ErrorContains(t, err, "CrashLoopBackOff")
	require.ElementsMatch(t, r.old, r.requireTidy(6))
	require.Len(t, r.joined, 4)
}

// aws/aws-node-termination-handler#1126
func stuckTaintEvictsNothing(t *testing.T, r *roll, moto *stack.AWS) {
	const taint = "ebs.csi.aws.com/agent-not-ready"
	r.start(moto, 2, zoneA)
	r.runOnEach(1)
	r.register = func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: taint, Effect: corev1.TaintEffectNoSchedule}}
	}

	_, err := r.cycle(impatient)

	require.ErrorContains(t, err, taint)
	require.Zero(t, r.evictions())
	require.ElementsMatch(t, r.old, r.requireTidy(2))
}

// freelawproject/courtlistener#3245
func zonalVolumeEndsRunning(t *testing.T, r *roll, moto *stack.AWS) {
	r.start(moto, 3, zoneA, zoneB, zoneC)
	r.proxy.breakTies(zoneC, zoneA, zoneB)
	r.run(cluster.Workload{Name: "db", Kind: cluster.StatefulSet, Node: r.old[1], Edit: stack.ZonalVolume(t, r.plane.Client, r.name, zoneB)})

	_, err := r.cycle()

	require.NoError(t, err)
	require.Equal(t, 1, r.serving(r.instances()), "db-0 runs when the cycle returns")
	require.Empty(t, r.turnedAway(), "its zone always had a node")
	r.requireReplaced(1)
}

func zonesStayEven(t *testing.T, r *roll, moto *stack.AWS) {
	r.start(moto, 6, zoneA, zoneB, zoneC)
	r.proxy.breakTies(zoneB, zoneA, zoneC)

	_, err := r.cycle(func(o *cycle.CycleOptions) { o.BatchSize = 2 })

	require.NoError(t, err)
	r.requireReplaced(0)
	count := map[string]int{}
	for _, i := range r.group().Instances {
		count[i.Zone]++
	}
	require.Equal(t, map[string]int{zoneA: 2, zoneB: 2, zoneC: 2}, count)
}

// kubernetes/kops#7958
func podsMoveOnce(t *testing.T, r *roll, moto *stack.AWS) {
	r.start(moto, 5, zoneA)
	r.runOnEach(4)

	_, err := r.cycle()

	require.NoError(t, err)
	require.LessOrEqual(t, r.evictions(), 21)
	r.requireReplaced(20)
}

// kubernetes/kubernetes#106127
func hostSpreadDoesNotDeadlock(t *testing.T, r *roll, moto *stack.AWS) {
	r.start(moto, 2, zoneA)
	r.run(cluster.Workload{Name: "web", Replicas: 4, Edit: stack.SpreadByHost("web")})
	r.run(cluster.Workload{Name: "broken", Kind: cluster.DaemonSet, State: cluster.CrashLooping})

	_, err := r.cycle()

	require.NoError(t, err)
	require.NotEmpty(t, r.turnedAway(), "a pod had to wait for a Node to be deleted")
	r.requireReplaced(4)
}

func releasedRoleRolls(t *testing.T, r *roll, moto *stack.AWS) {
	allow := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	r.user = userWith(t, r.plane, permissions.Grants{
		"nodes": {Role: &rbacv1.Role{Rules: []rbacv1.PolicyRule{
			allow("", "nodes", "get", "list", "patch", "delete"), allow("", "pods", "list"),
			allow("", "pods/eviction", "create"), allow("policy", "poddisruptionbudgets", "list"),
		}}},
		"lease": {Role: &rbacv1.Role{
			TypeMeta: metav1.TypeMeta{Kind: "Role"}, ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "lease"},
			Rules: []rbacv1.PolicyRule{allow("coordination.k8s.io", "leases", "get", "create", "update")},
		}},
	}, []string{"nodes", "lease"})
	r.start(moto, 2, zoneA, zoneB)
	r.runOnEach(2)
	r.run(cluster.Workload{Name: "logs", Kind: cluster.DaemonSet})
	r.plane.AddBudget(t, cluster.Budget{Namespace: r.name, Workload: "web0", MaxUnavailable: "1"})

	_, err := r.cycle()

	require.NoError(t, err)
	r.requireReplaced(6)
}
