package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestObviousCodeLeavesSomethingAndBelayNothing(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out strings.Builder
				began := time.Now()
				require.Zero(t, run(t.Context(), scenarios(), []string{" " + strings.ToUpper(s.name)}, &out), out.String())
				require.Less(t, time.Since(began), 10*time.Second)
				obvious, ours, _ := strings.Cut(out.String(), "With belay:")
				require.Contains(t, obvious, "LEFT BEHIND: ")
				require.Contains(t, ours, "nothing is left behind")
			})
		})
	}
}

func TestTourFailsIfBelayLeavesAnything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leaky := nodegroupScenario()
		leaky.belay = leaky.obvious
		require.Equal(t, 1, run(t.Context(), []scenario{leaky}, nil, &strings.Builder{}))
	})
}

func TestUnknownScenarioListsTheKnownOnes(t *testing.T) {
	var out strings.Builder
	require.Equal(t, 2, run(t.Context(), scenarios(), []string{"nope"}, &out))
	require.Regexp(t, `(?s)"nope".*nodegroup.*cache.*heartbeat`, out.String())
}
