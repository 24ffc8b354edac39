package drain_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
)

// form drains node a in one of the two ways, and returns the last report.
type form func(*world, options) (*drain.Report, error)

// inSteps is a drain by Cordon and Evict, each from a new process.
func (w *world) inSteps(o options) (*drain.Report, error) {
	o.OnEvent = func(e belay.Event) { w.events = append(w.events, e) }
	status, err := w.process().Cordon(w.t.Context(), "a", with(o))
	for end := time.Now().Add(cmp.Or(o.Timeout, 30*time.Minute)); err == nil; time.Sleep(status.RetryAfter) {
		if status, err = w.process().Evict(w.t.Context(), "a", with(o)); status.Done {
			break
		}
		if time.Now().After(end) {
			err = fmt.Errorf("%w; waiting for %s", belay.ErrTimeout, status.Blockers)
		}
	}
	return &status.Report, err
}

// inBothForms runs test with Drain, and with the steps.
func inBothForms(t *testing.T, test func(*testing.T, *world, form)) {
	each(t, map[string]form{"blocking": (*world).drain, "in steps": (*world).inSteps}, test)
}

// eachInBothForms is inBothForms for each case.
func eachInBothForms[T any](t *testing.T, cases map[string]T, test func(*testing.T, *world, form, T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inBothForms(t, func(t *testing.T, w *world, run form) { test(t, w, run, c) })
		})
	}
}

// must drains, and checks that Check, from another process, agrees that the node is drained.
func (run form) must(w *world, o options) *drain.Report {
	w.t.Helper()
	report, err := run(w, o)
	require.NoError(w.t, err)
	status, err := w.process().Check(w.t.Context(), "a", with(o))
	require.NoError(w.t, err)
	require.True(w.t, status.Done, status.Blockers)
	return report
}

// warnings returns the messages of the warnings so far, one a line.
func (w *world) warnings() (text string) {
	for _, e := range w.stepsOf(belay.StepWarn) {
		text += e.String() + "\n"
	}
	return text
}
