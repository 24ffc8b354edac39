// Package bubble lets a benchmark run in simulated time. Only tests import it.
package bubble

import (
	"testing"
	"testing/synctest"
)

// Bench runs measure in a [synctest] bubble, and fails b if it fails or leaves a
// goroutine behind. The bubble needs a *testing.T, which a benchmark doesn't
// have, so this runs measure as a test of its own. Like any test it is repeated
// for -count, so it should set its figures rather than add to them.
func Bench(b *testing.B, measure func(t *testing.T)) {
	b.Helper()
	all := func(_, _ string) (bool, error) { return true, nil }
	test := testing.InternalTest{Name: b.Name(), F: func(t *testing.T) { synctest.Test(t, measure) }}
	if !testing.RunTests(all, []testing.InternalTest{test}) {
		b.FailNow()
	}
}
