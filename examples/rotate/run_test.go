package main

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
	"github.com/belay/belay/cycle"
	"github.com/belay/belay/examples/internal/cli"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type world struct {
	*belaytest.Cloud
	cluster *cluster.Cluster
	old     []string
}

func inWorld(t *testing.T, test func(*testing.T, world)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := belaytest.New(belaytest.Strict)
		w := world{Cloud: cloud, old: cloud.AddGroup(belaytest.Group{Name: "web", Desired: 2, Max: 3})}
		w.cluster = cluster.New(cloud, cluster.Strict)
		w.cluster.AddWorkload(cluster.Workload{Name: "shop", Replicas: 2})
		test(t, w)
	})
}

// rotate runs a command line, and sends it any signal after half a minute.
func (w world) rotate(t *testing.T, line string, signal os.Signal) (code int, output string) {
	req, err := parse(strings.Fields(line+" -group web"), io.Discard)
	require.NoError(t, err)
	signals := make(chan os.Signal, 1)
	if signal != nil {
		defer time.AfterFunc(30*time.Second, func() { signals <- signal }).Stop()
	}
	var out strings.Builder
	m := cycle.New(autoscaling.NewFromConfig(w.Config()), ec2.NewFromConfig(w.Config()), w.cluster.Client())
	code = run(t.Context(), m, req, signals, &out)
	time.Sleep(time.Minute)
	return code, out.String()
}

func TestPlanChangesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.cluster.AddBudget(cluster.Budget{Workload: "shop", MinAvailable: "2"})
		code, out := w.rotate(t, "plan -all -batch 100% -raise-max", nil)
		require.Equal(t, cli.ExitOK, code)
		require.Regexp(t, `(?s)Batch 1 of 1:.*`+w.old[1]+`.*May hold up.*raised to 4`, out)
		code, out = w.rotate(t, "run -all -batch 2", nil)
		require.Equal(t, cli.ExitUsage, code)
		require.Contains(t, out, "web is full")
		require.Equal(t, w.old, w.Group("web").Instances)
	})
}

func TestBadImageIsNamedAndUndoneUnlessTheCheckIsOff(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		w.cluster.CrashPods(cluster.Crash{})
		code, out := w.rotate(t, "run -all -recovery-timeout 3m", nil)
		require.Equal(t, cli.ExitFailed, code)
		require.Contains(t, out, "workloads did not recover in 1m0s: default/Deployment/shop")
		require.Equal(t, 1, strings.Count(out, "only node in "+w.Instance(w.old[0]).Zone), "each warning is shown once")
		require.ElementsMatch(t, w.old, w.Group("web").Instances)

		code, _ = w.rotate(t, "run -all -disable Workloads,events", nil)
		require.Equal(t, cli.ExitOK, code)
	})
}

func TestInterruptUndoesTheBatch(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		code, out := w.rotate(t, "run -all -detach", os.Interrupt)
		require.Equal(t, cli.ExitFailed, code)
		require.Contains(t, out, "Undone: instance web/"+w.old[0])
		require.ElementsMatch(t, w.old, w.Group("web").Instances)
	})
}

func TestQuitStopsAfterTheBatchAndResumeFinishes(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		code, _ := w.rotate(t, "run -all", syscall.SIGQUIT)
		require.Equal(t, cli.ExitLeft, code)
		_, out := w.rotate(t, "status", nil)
		require.Equal(t, "The run is held.\nNodes: 1 replaced, 0 skipped, 1 remaining.\n", out)
		code, out = w.rotate(t, "resume", nil)
		require.Equal(t, cli.ExitOK, code)
		require.Contains(t, out, "terminated (2/2)")
		require.NotContains(t, w.Group("web").Instances, w.old[1])
	})
}

func TestLeftoverIsNamedAndUndoneLater(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		allow := w.Inject(belaytest.Deny("autoscaling:AttachInstances"))
		code, out := w.rotate(t, "run -detach -nodes "+w.old[0], os.Interrupt)
		require.Equal(t, cli.ExitLeft, code)
		require.Contains(t, out, "aws autoscaling attach-instances")
		allow()
		code, _ = w.rotate(t, "undo", nil)
		require.Equal(t, cli.ExitOK, code)
		require.ElementsMatch(t, w.old, w.Group("web").Instances)
	})
}

func TestBadCommandLinesAreExplained(t *testing.T) {
	for line, text := range map[string]string{
		"":                             "the command is",
		"run -all":                     "-group is required",
		"run -group web":               "choose nodes",
		"run -group web -all extra":    "unexpected argument",
		"run -group web -all -nodes ,": "names no node",
		"run -group web -batch -1":     "positive",
		"run -group web -batch 101%":   "up to 100%",
		"resume -group web -all":       "takes no choice",
	} {
		_, err := parse(strings.Fields(line), io.Discard)
		require.ErrorContains(t, err, text)
	}
}
