package main

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/belay/belay/belaytest"
)

func gpuPool() *NodePool {
	return &NodePool{
		ObjectMeta: metav1.ObjectMeta{Name: "gpu", CreationTimestamp: metav1.Now()},
		Spec:       Spec{NodeRole: "arn:aws:iam::123456789012:role/node", Subnets: []string{"subnet-1"}, Size: 2},
	}
}

// world is one pool in a fake cluster, and a simulated cloud.
type world struct {
	*belaytest.Cloud
	t       *testing.T
	cluster client.WithWatch
}

func simulate(t *testing.T, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) {
		pool := gpuPool()
		pool.UID = "uid-1"
		test(t, &world{belaytest.New(belaytest.Strict), t, fake.NewClientBuilder().WithScheme(newScheme()).WithObjects(pool).WithStatusSubresource(pool).Build()})
	})
}

// reconcile runs a new operator for one reconcile, and waits as long as it asks.
func (w *world) reconcile() {
	ctx := w.t.Context()
	steps, err := newSteps(ctx, settings{cluster: "prod"}, clients{aws: w.Config(), log: slog.New(slog.DiscardHandler)}, func(manager.Runnable) error { return nil })
	require.NoError(w.t, err)
	began := time.Now()
	result, err := reconcile.AsReconciler(w.cluster, &reconciler{w.cluster, steps}).Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKey{Name: "gpu"}})
	require.Less(w.t, time.Since(began), time.Second, "a reconcile must not wait")
	if err != nil {
		result.RequeueAfter = 10 * time.Second
	}
	if pool := w.pool(); pool != nil && pool.Status.Phase != Failed {
		require.Positive(w.t, result.RequeueAfter, "nothing would wake the reconciler")
	}
	time.Sleep(result.RequeueAfter)
}

// pool returns the pool, or nil once it has gone.
func (w *world) pool() *NodePool {
	pool := gpuPool()
	err := w.cluster.Get(w.t.Context(), client.ObjectKeyFromObject(pool), pool)
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(w.t, err)
	return pool
}

func (w *world) until(done func(*NodePool) bool) *NodePool {
	for range 500 {
		if pool := w.pool(); done(pool) {
			return pool
		}
		w.reconcile()
	}
	w.t.Fatalf("the pool is stuck: %+v", w.pool())
	return nil
}

func (w *world) reach(phase Phase) Status {
	return w.until(func(p *NodePool) bool { return p.Status.Phase == phase }).Status
}

func (w *world) deletePool() {
	require.NoError(w.t, w.cluster.Delete(w.t.Context(), w.pool()))
	w.until(func(p *NodePool) bool { return p == nil })
}

func TestPoolGetsItsGroupDespiteALostReplyAndTakesItAlong(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Inject(belaytest.LoseReply("eks:CreateNodegroup").Once())
		require.Equal(t, Status{Phase: Ready, Instances: 2}, w.reach(Ready))
		require.Len(t, w.Calls("eks:CreateNodegroup"), 1)

		w.FailDelete("gpu", types.NodegroupIssueCodeEc2SecurityGroupDeletionFailure, "in use")
		w.deletePool()
		require.Empty(t, w.Nodegroups())
		require.Empty(t, w.Instances())
	})
}

func TestFailedCreateIsRolledBackAndNotTriedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
		require.Contains(t, w.reach(Failed).Failure.Message, "Instances failed to join")
		w.reconcile()
		require.Empty(t, w.Nodegroups())
		require.Len(t, w.Calls("eks:CreateNodegroup"), 1)
	})
}

func TestGroupThatTurnsActiveBeforeItsRollbackIsKept(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Configure(func(o *belaytest.Options) { o.NodegroupCreateTime = 2 * time.Hour })
		w.reconcile()
		time.Sleep(time.Hour)
		require.Equal(t, "Timeout", w.reach(RollingBack).Failure.Reason)

		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive)
		require.Equal(t, Status{Phase: Ready, Instances: 2}, w.reach(Ready))
	})
}

func TestDegradedGroupIsShownUntilItIsMended(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Configure(func(o *belaytest.Options) { o.NodegroupCreateTime = 2 * time.Hour })
		w.reconcile()
		time.Sleep(time.Minute)
		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusDegraded)
		for range 4 {
			w.reconcile()
			require.Equal(t, Creating, w.pool().Status.Phase)
			require.Contains(t, w.pool().Status.LastError.Message, "DEGRADED")
		}

		w.SetNodegroupStatus("prod", "gpu", types.NodegroupStatusActive)
		require.Zero(t, w.reach(Ready).LastError)
		require.Empty(t, w.Calls("eks:DeleteNodegroup"))
	})
}

func TestPoolDeletedBeforeReadsShowItsGroupLeavesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.Configure(func(o *belaytest.Options) { o.ReadLag = 30 * time.Second })
		w.reconcile()
		require.Len(t, w.Nodegroups(), 1)
		w.deletePool()
		require.Empty(t, w.Nodegroups())
	})
}

func TestPoolWithATakenNameSaysSoAndSparesTheGroup(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		theirs := w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
		require.Equal(t, "Exists", w.reach(Creating).LastError.Reason)
		w.deletePool()
		require.Equal(t, []belaytest.Nodegroup{theirs}, w.Nodegroups())
	})
}

func TestDenialIsShownUntilItIsMended(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		mend := w.Inject(belaytest.Deny("eks:DescribeNodegroup").Skip(1))
		denial := w.until(func(p *NodePool) bool { return p.Status.LastError.Reason == "Denied" }).Status.LastError
		require.Contains(t, denial.Message, "eks:DescribeNodegroup")
		mend()
		require.Zero(t, w.reach(Ready).LastError)
	})
}

func TestNoGroupIsMadeBeforeTheFinalizerIsStored(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.cluster = interceptor.NewClient(w.cluster, interceptor.Funcs{
			Update: func(context.Context, client.WithWatch, client.Object, ...client.UpdateOption) error {
				return errors.New("outage")
			},
		})
		w.reconcile()
		require.Empty(t, w.Nodegroups())
	})
}
