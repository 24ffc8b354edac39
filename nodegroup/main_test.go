package nodegroup_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/nodegroup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	create   = "eks:CreateNodegroup"
	describe = "eks:DescribeNodegroup"
	remove   = "eks:DeleteNodegroup"
)

var gpu = belay.Resource{Kind: belay.KindNodegroup, Scope: "prod", ID: "gpu"}

// world is a cloud, and a manager in a process of its own.
type world struct {
	*belaytest.Cloud
	*nodegroup.Manager
	t *testing.T
}

// simulate runs test in simulated time.
func simulate(t *testing.T, test func(t *testing.T, w world), opts ...func(*belaytest.Options)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, world{Cloud: belaytest.New(append(opts, belaytest.Strict)...), t: t}.restarted())
	})
}

// restarted returns the same cloud with a manager in a new process.
func (w world) restarted() world {
	w.Manager = nodegroup.New(eks.NewFromConfig(w.Config()))
	return w
}

func input() *eks.CreateNodegroupInput {
	return &eks.CreateNodegroupInput{
		ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu"),
		NodeRole: aws.String("arn:aws:iam::123456789012:role/node"), Subnets: []string{"subnet-1", "subnet-2"},
	}
}

func deleteInput() *eks.DeleteNodegroupInput {
	return &eks.DeleteNodegroupInput{ClusterName: aws.String("prod"), NodegroupName: aws.String("gpu")}
}

func (w world) create(opts ...func(*nodegroup.CreateOptions)) error {
	_, err := w.CreateNodegroup(w.t.Context(), input(), opts...)
	return err
}

// createUntil creates under a context that is cancelled after d.
func (w world) createUntil(d time.Duration, opts ...func(*nodegroup.CreateOptions)) error {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer time.AfterFunc(d, cancel).Stop()
	_, err := w.CreateNodegroup(ctx, input(), opts...)
	return err
}

func (w world) delete(opts ...func(*nodegroup.DeleteOptions)) error {
	return w.Manager.DeleteNodegroup(w.t.Context(), deleteInput(), opts...)
}

func (w world) failCreate() {
	w.FailCreate("gpu", types.NodegroupIssueCodeNodeCreationFailure, "Instances failed to join")
}

func (w world) addGPU() belaytest.Nodegroup {
	return w.AddNodegroup(belaytest.Nodegroup{Cluster: "prod", Name: "gpu"})
}

// only returns the one node group that there must be, which must have the status.
func (w world) only(status types.NodegroupStatus) belaytest.Nodegroup {
	w.t.Helper()
	all := w.Nodegroups()
	require.Len(w.t, all, 1)
	require.Equal(w.t, status, all[0].Status)
	return all[0]
}

func (w world) accepted(action string) (n int) {
	for _, call := range w.Calls(action) {
		if call.Applied {
			n++
		}
	}
	return n
}

func (w world) requireRolledBack(err error) {
	w.t.Helper()
	var failed *belay.Error
	require.ErrorAs(w.t, err, &failed)
	require.Equal(w.t, []belay.Resource{gpu}, failed.Undone)
	require.Empty(w.t, failed.Left)
	require.Empty(w.t, w.Nodegroups())
	require.Empty(w.t, w.Instances())
}

func requireLeft(t *testing.T, err error, state belay.LeftState) belay.Leftover {
	t.Helper()
	var failed *belay.Error
	require.ErrorAs(t, err, &failed)
	require.Empty(t, failed.Undone)
	require.Len(t, failed.Left, 1)
	require.Equal(t, gpu, failed.Left[0].Resource)
	require.Equal(t, state, failed.Left[0].State, err)
	require.Contains(t, failed.Left[0].Remedy, "--cluster-name prod --nodegroup-name gpu")
	return failed.Left[0]
}

func requireNothingChanged(t *testing.T, err, class error) {
	t.Helper()
	require.ErrorIs(t, err, class)
	var failed *belay.Error
	require.NotErrorAs(t, err, &failed)
}

func keyed(o *nodegroup.CreateOptions) { o.Key = "run-7/task-2" }

func keep(o *nodegroup.CreateOptions) { o.KeepOnFailure = true }

func timeout(d time.Duration) func(*nodegroup.CreateOptions) {
	return func(o *nodegroup.CreateOptions) { o.Timeout = d }
}

func record(events *[]belay.Event) func(*nodegroup.CreateOptions) {
	return func(o *nodegroup.CreateOptions) { o.OnEvent = func(e belay.Event) { *events = append(*events, e) } }
}

// eitherWay runs test under both outcomes of something that AWS leaves open.
func eitherWay(t *testing.T, set func(*belaytest.Options, bool), test func(t *testing.T, w world)) {
	for name, value := range map[string]bool{"no": false, "yes": true} {
		t.Run(name, func(t *testing.T) { simulate(t, test, func(o *belaytest.Options) { set(o, value) }) })
	}
}

func refuseBusyDelete(o *belaytest.Options, on bool) { o.RefuseBusyDelete = on }

func ignoreTokens(o *belaytest.Options, on bool) { o.IgnoreRequestTokens = on }
