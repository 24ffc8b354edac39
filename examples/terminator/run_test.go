package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pipes is a listener in memory, since a socket would stop simulated time.
type pipes struct {
	conns chan net.Conn
	once  sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.conns) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (p *pipes) status(t *testing.T, path string) int {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		p.conns <- far
		return near, nil
	}}}
	reply, err := client.Get("http://127.0.0.1" + path)
	require.NoError(t, err)
	defer reply.Body.Close()
	return reply.StatusCode
}

type world struct {
	*belaytest.Cloud
	*cluster.Cluster
	url, id string
	health  *pipes
	log     strings.Builder
}

func newWorld() *world {
	w := &world{Cloud: belaytest.New(belaytest.Strict), health: &pipes{conns: make(chan net.Conn)}}
	w.id = w.AddGroup(belaytest.Group{Name: "web", Desired: 2, Tags: map[string]string{"cluster": "prod"}, Hooks: []belaytest.Hook{{Name: "drain"}}})[0]
	w.url, w.Cluster = w.AddQueue(belaytest.Queue{Name: "events"}), cluster.New(w.Cloud, cluster.Strict)
	w.AddWorkload(cluster.Workload{Name: "app", Node: w.NodeName(w.id)})
	return w
}

// start runs the program. Stop is its SIGTERM, and returns its error.
func (w *world) start(t *testing.T, args string) (stop func() error) {
	s, err := parse(strings.Fields(strings.ReplaceAll(args, "URL", w.url)), io.Discard)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() {
		result <- run(ctx, s, clients{w.Config(), w.Metadata(w.id), w.Client()}, w.health, slog.New(slog.NewTextHandler(&w.log, nil)))
	}()
	time.Sleep(time.Second)
	return func() error { cancel(); return <-result }
}

func TestBothModesDrainAndComplete(t *testing.T) {
	for _, args := range []string{"-queue URL -tag cluster=prod -hook drain", "-metadata -group web -hook drain"} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld()
			stop := w.start(t, args)
			w.ScaleIn(w.id)
			time.Sleep(10 * time.Second)
			require.NoError(t, stop())
			assert.Empty(t, w.PodsOn(w.NodeName(w.id)))
			assert.Equal(t, belaytest.ActionCompleted, w.LifecycleActions()[0].State)
			assert.Contains(t, w.log.String(), "Drained: node "+w.NodeName(w.id))
		})
	}
}

func TestShutdownMidDrainReleasesTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.AddBudget(cluster.Budget{Workload: "app", MaxUnavailable: "0"})
		stop := w.start(t, "-queue URL -group api,web -hook drain")
		w.ScaleIn(w.id)
		time.Sleep(time.Minute)
		require.NoError(t, stop())
		assert.False(t, w.Messages(w.url)[0].Hidden)
		assert.Equal(t, belaytest.ActionWaiting, w.LifecycleActions()[0].State)
	})
}

func TestOutageFailsHealthButNotLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		stop := w.start(t, "-queue URL -all")
		assert.Equal(t, http.StatusOK, w.health.status(t, "/healthz"))
		w.Inject(belaytest.Fail("sqs:*"))
		time.Sleep(time.Minute)
		assert.Equal(t, http.StatusServiceUnavailable, w.health.status(t, "/healthz"))
		assert.Equal(t, http.StatusOK, w.health.status(t, "/livez"))
		require.NoError(t, stop())
	})
}

func TestWhatCannotWorkFailsAtTheStart(t *testing.T) {
	for args, want := range map[string]error{
		"-queue URL-typo -all":          belay.ErrNotFound,
		"-queue URL -all -on spot=melt": belay.ErrInvalid,
	} {
		synctest.Test(t, func(t *testing.T) { require.ErrorIs(t, newWorld().start(t, args)(), want) })
	}
}

func TestBadUsageNamesTheFlag(t *testing.T) {
	for args, want := range map[string]string{
		"":                         "-queue or -metadata",
		"-queue q -metadata":       "-queue or -metadata",
		"-queue q":                 "which instances",
		"-queue q -all -group web": "which instances",
		"-metadata -hook drain":    "one -group with one -hook",
		"-metadata -qps 0":         "-qps",
		"-metadata now":            `"now"`,
	} {
		_, err := parse(strings.Fields(args), io.Discard)
		require.ErrorContains(t, err, want, args)
	}
}

func TestEachKindOfHookHasItsOwnTimeoutFlag(t *testing.T) {
	s, err := parse(strings.Fields("-metadata -on-timeout continue -on-launch-timeout abandon"), io.Discard)
	require.NoError(t, err)
	assert.EqualValues(t, "continue", s.options.TimeoutResult)
	assert.EqualValues(t, "abandon", s.options.LaunchTimeoutResult)
}
