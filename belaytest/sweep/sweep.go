package sweep

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

// Operation is the code to sweep, bound to one run's world. Only Run is required.
type Operation struct {
	// Cluster is the world's cluster, if it has one.
	Cluster *cluster.Cluster
	// Run does the operation, with clients made from the process.
	Run func(context.Context, *belaytest.Process) error
	// Successor runs as soon as Run has ended, in a new process with no faults, as
	// a retried task or another replica would. Its outcome is judged in place of Run's.
	Successor func(context.Context, *belaytest.Process) error
	// Recover runs in a new process with no faults, when marks have been abandoned.
	// It returns what it reports and leaves on purpose, as a list or as the leftovers
	// of its error. If it is nil, what a crash leaves half done
	// must at least carry one of belay's marks.
	Recover func(context.Context, *belaytest.Process) (kept []belay.Resource, err error)
	// Finished reports whether a resource's change is work that stays even though
	// the operation failed, such as an earlier batch. Nil means that none does.
	// A Node stands for its cordon and its guard too.
	Finished func(belay.Resource) bool
	// KeepsWorkloads requires that none of Cluster's workloads ends worse off, as
	// [cluster.Baseline.Check] judges: once the world has settled after a success, or
	// after an error that names no leftover, and in every case after Recover.
	KeepsWorkloads bool
	// Check adds checks of its own, given Run's error, once the world has settled.
	// After a crash it is called only if there is a Successor.
	Check func(err error) error
}

// Options configures a sweep.
type Options struct {
	// Skip lists effects to leave out, such as the crashes for code that has no recovery.
	Skip []Effect
	// Add lists further effects to sweep, out of [Hang], [Expire] and [Busy].
	Add []Effect
	// Survive lists effects that pass by themselves. One alone must not fail an operation
	// whose clean run succeeds, or hold it up for more than 5 minutes. After a write that
	// hangs, the operation may fail if it names a leftover as [belay.LeftUnknown].
	Survive []Effect
	// Singles is the most schedules of one fault to run. Zero runs them all.
	Singles int
	// Pairs is the most schedules of two faults to run. Zero runs none.
	Pairs int
	// Seed chooses the schedules where there are too many.
	Seed uint64
	// Replay runs this schedule alone.
	Replay Schedule
	// Limit is how long, in simulated time, Run may take, and so how long its marks
	// may last. Zero means 3 hours.
	Limit time.Duration
}

// Report is what a sweep ran and found.
type Report struct {
	// Calls is the number of calls in the clean run.
	Calls int
	// Singles and Pairs count the schedules whose faults all struck.
	Singles, Pairs int
	// Missed counts those whose call never came, as when jitter saves a poll. They
	// are checked all the same.
	Missed   int
	Failures []Failure
}

// Failure is a schedule under which a check failed.
type Failure struct {
	// Schedule is empty if the clean run failed its checks.
	Schedule Schedule
	// Problems says what was wrong with the world.
	Problems []string
	// Err is what the operation returned.
	Err error
}

// String gives the problems, and the option that replays them.
func (f Failure) String() string {
	return fmt.Sprintf("%s\nthe operation returned: %v\nto replay: o.Replay = %#v", strings.Join(f.Problems, "\n"), f.Err, f.Schedule)
}

// Test sweeps an operation, and fails t with the first few failures. Arrange is
// called for each run, with an empty cloud, and must set up the same world each time.
func Test(t *testing.T, arrange func(*belaytest.Cloud) Operation, opts ...func(*Options)) Report {
	t.Helper()
	report := Explore(t, arrange, opts...)
	const shown = 5
	for _, f := range report.Failures[:min(len(report.Failures), shown)] {
		t.Error(f)
	}
	if more := len(report.Failures) - shown; more > 0 {
		t.Errorf("and %d more schedules failed", more)
	}
	return report
}

// Explore is [Test] without failing t, for code that is expected to leak.
func Explore(t *testing.T, arrange func(*belaytest.Cloud) Operation, opts ...func(*Options)) Report {
	t.Helper()
	s := &sweeper{t: t, arrange: arrange}
	for _, apply := range opts {
		apply(&s.options)
	}
	if s.options.Singles < 0 || s.options.Pairs < 0 || s.options.Limit < 0 {
		t.Fatal("sweep: Singles, Pairs and Limit must not be negative")
	}
	s.options.Limit = cmp.Or(s.options.Limit, 3*time.Hour)

	clean := s.try(nil)
	s.report.Calls = len(clean.calls)
	switch {
	case len(s.report.Failures) > 0:
		return s.report
	case len(s.options.Replay) > 0:
		s.try(s.options.Replay)
		return s.report
	}

	singles := faultsAt(clean.calls, 0, s.options)
	if s.options.Singles > 0 {
		singles = sample(singles, s.options.Singles, s.options.Seed)
	}
	var pairs []Schedule
	for _, first := range singles {
		if r := s.try(Schedule{first}); s.options.Pairs > 0 && r.reacted && r.struck == 1 {
			for _, second := range faultsAt(r.calls, r.firstStrike, s.options) {
				pairs = append(pairs, Schedule{first, second})
			}
		}
	}
	for _, pair := range sample(pairs, s.options.Pairs, s.options.Seed) {
		s.try(pair)
	}
	return s.report
}

// sample ranks each schedule by its own hash. A change to the operation adds and drops a
// few calls, and with a shuffle that would change the whole sample.
func sample[T Fault | Schedule](all []T, most int, seed uint64) []T {
	byRank := map[string]T{}
	for _, one := range all {
		rank := sha256.Sum256(fmt.Append(nil, seed, one))
		byRank[string(rank[:])] = one
	}
	var chosen []T
	for _, rank := range slices.Sorted(maps.Keys(byRank))[:min(len(byRank), most)] {
		chosen = append(chosen, byRank[rank])
	}
	return chosen
}

type sweeper struct {
	t       *testing.T
	arrange func(*belaytest.Cloud) Operation
	options Options
	clean   *run
	report  Report
}

// try runs one schedule, and adds it to the report. The first must be the empty one.
func (s *sweeper) try(schedule Schedule) *run {
	r := &run{schedule: schedule, limit: s.options.Limit, survive: s.options.Survive}
	s.clean = cmp.Or(s.clean, r)
	r.clean = s.clean
	r.inBubble(s.t, s.arrange)

	switch {
	case r.struck < len(schedule):
		s.report.Missed++
	case len(schedule) == 1:
		s.report.Singles++
	case len(schedule) > 1:
		s.report.Pairs++
	}
	if len(r.problems) > 0 {
		s.report.Failures = append(s.report.Failures, Failure{schedule, r.problems, r.err})
	}
	return r
}
