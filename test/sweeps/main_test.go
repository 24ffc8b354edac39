package sweeps

import (
	"context"
	"flag"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/sweep"
	"github.com/belay/belay/internal/poll"
)

var (
	full  = flag.Bool("full", false, "run every single fault, and pairs, in place of a sample")
	pairs = flag.Int("pairs", 200, "with -full, the most schedules of two faults for each operation")
	seed  = flag.Uint64("seed", 1, "chooses the sample and the pairs")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func run(t *testing.T, name string, arrange func(*belaytest.Cloud) sweep.Operation) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		began := time.Now()
		r := sweep.Test(t, arrange, func(o *sweep.Options) {
			if o.Singles, o.Seed = 12, *seed; *full {
				o.Singles, o.Pairs = 0, *pairs
			}
		})
		t.Logf("%s: calls=%d singles=%d pairs=%d missed=%d failed=%d per-second=%.0f", t.Name(), r.Calls, r.Singles, r.Pairs, r.Missed,
			len(r.Failures), float64(r.Singles+r.Pairs+r.Missed)/time.Since(began).Seconds())
	})
}

// reconcile repeats a step as a host would: until it is done or fails for good,
// for at most 10 minutes. Like a host's status, its error keeps what any step named.
func reconcile(ctx context.Context, step func(context.Context) (belay.Progress, error)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	var named []belay.Leftover
	for {
		progress, err := step(ctx)
		named = append(named, belay.Leftovers(err)...)
		if err == nil && progress.Done {
			return nil
		}
		if err != nil {
			progress.RetryAfter = 20 * time.Second
		}
		if (err != nil && !belay.Retryable(err)) || !poll.Sleep(ctx, progress.RetryAfter) {
			if err == nil {
				err = ctx.Err()
			}
			return &belay.Error{Op: "reconcile", Cause: err, Left: named}
		}
	}
}

// having adds to err the resource that an earlier step's success told its caller of.
func having(resource belay.Resource, err error) error {
	if err == nil {
		return nil
	}
	return &belay.Error{Op: "reconcile", Cause: err, Left: []belay.Leftover{{Resource: resource, State: belay.LeftKept}}}
}
