package sweeps

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/cycle"
)

// requireSameCalls sweeps an operation twice. Each schedule must make the same calls at
// the same times with the same results, its recovery included.
func requireSameCalls(t *testing.T, arrange func(*belaytest.Cloud) sweep.Operation) {
	traces := func() (traces [][]string) {
		var last *belaytest.Cloud
		keep := func() {
			var trace []string
			for _, c := range last.Calls("*") {
				trace = append(trace, fmt.Sprint(c.At.UTC(), " ", c.Action, " ", c.Resource, " ", c.Effect, " ", c.Applied))
			}
			traces = append(traces, trace)
		}
		sweep.Explore(t, func(cloud *belaytest.Cloud) sweep.Operation {
			if last != nil {
				keep()
			}
			last = cloud
			return strictly(arrange)(cloud)
		}, fromFlags)
		keep()
		return traces
	}
	first, second := traces(), traces()
	require.Len(t, second, len(first))
	for i := range first {
		require.Equal(t, first[i], second[i], "schedule %d of %d", i, len(first))
	}
}

// A cycle has every source of jitter: the SDK's retries, polls, watches and a Lease.
func TestScheduleReplaysExactly(t *testing.T) {
	requireSameCalls(t, aFleet(nothing, func(ctx context.Context, f fleet, m *cycle.Manager) error {
		_, err := m.Cycle(ctx, "web", cycle.Selector{Nodes: []string{f.old}}, f.options(false))
		return err
	}))
}
