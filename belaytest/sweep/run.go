package sweep

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/cluster"
)

// settleTime lets launches, deletions and late calls end before the world is judged.
const settleTime = 15 * time.Minute

// stallTime is the most that a fault in [Options.Survive] may cost.
const stallTime = 5 * time.Minute

// run is one schedule in one fresh world.
type run struct {
	schedule Schedule
	limit    time.Duration
	survive  []Effect
	clean    *run // which may be this one

	cloud     *belaytest.Cloud
	operation Operation
	before    world                     // as arranged
	workloads *cluster.Baseline         // as arranged, if they are to be kept
	owners    map[string]belay.Resource // of what was arranged
	after     world                     // once the operation has returned and the world has settled

	mu          sync.Mutex // for what the operation's calls write
	touched     map[belay.Resource]bool
	struck      int
	firstStrike int // how many calls had been made by then

	calls    []belaytest.Call
	took     time.Duration
	err      error
	crashed  bool
	reacted  bool // it lived to deal with a failure, so its later calls are worth a second fault
	problems []string
}

func (r *run) inBubble(t *testing.T, arrange func(*belaytest.Cloud) Operation) {
	defer func() {
		// synctest panics if a goroutine is stuck for good, which has been reported.
		if len(r.problems) > 0 {
			_ = recover()
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		r.cloud = belaytest.New()
		r.operation = arrange(r.cloud)
		r.before, r.owners, r.touched = r.look(), r.nodegroupOwners(), map[belay.Resource]bool{}
		if r.operation.KeepsWorkloads {
			if r.operation.Cluster == nil {
				t.Fatal("sweep: KeepsWorkloads needs a Cluster")
			}
			r.workloads = r.operation.Cluster.Baseline()
		}

		r.operate(t.Context())
		r.judgeSurvival()
		r.reacted = !r.crashed && (r.err != nil || r.operation.Successor != nil)
		if r.operation.Successor != nil {
			r.err, r.crashed = r.operation.Successor(t.Context(), r.cloud.NewProcess()), false
		}
		time.Sleep(settleTime)
		r.after = r.look()
		r.noteChanges()
		r.judgeOutcome()

		kept := r.recover(t.Context())
		r.noteChanges()
		r.judgeRecovery(r.look(), kept)
		r.judgeForeign()
	})
}

// operate runs the operation under the schedule's faults, and ends its process.
func (r *run) operate(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	process := r.cloud.NewProcess()
	defer process.Crash()

	faults := []belaytest.Fault{belaytest.After("*", r.noteChanges).Writes()}
	for _, f := range r.schedule {
		faults = append(faults, f.at(belaytest.Before(f.Action, r.noteStrike)).Once(), f.simulated(cancel))
	}
	defer r.cloud.Inject(faults...)()
	returned := make(chan struct{})
	var watchdog sync.WaitGroup
	overdue := false
	watchdog.Go(func() {
		select {
		case <-returned:
			return
		case <-process.Crashed():
		case <-time.After(r.limit):
			overdue = true
			process.Crash()
		}
		cancel() // a dead process does nothing more, so it need not wait out its timeouts
	})

	arranged, goroutines := len(r.cloud.Calls("*")), bubbled()
	began := time.Now()
	r.err = r.operation.Run(ctx, process)
	r.took = time.Since(began)
	close(returned)
	watchdog.Wait()
	r.calls = r.cloud.Calls("*")[arranged:]
	r.firstStrike -= arranged
	select {
	case <-process.Crashed():
		r.crashed = true
	default:
	}

	if overdue {
		r.fail(fmt.Sprintf("the operation had not returned after %s", r.limit))
	}
	synctest.Wait()
	for id, stack := range bubbled() {
		if goroutines[id] == "" {
			r.fail("a goroutine outlived the operation: " + stack)
		}
	}
}

// recover runs the recovery, once every mark is abandoned.
func (r *run) recover(ctx context.Context) []belay.Resource {
	if r.operation.Recover == nil {
		return nil
	}
	time.Sleep(r.limit)
	ctx, cancel := context.WithTimeout(ctx, r.limit)
	defer cancel()
	kept, err := r.operation.Recover(ctx, r.cloud.NewProcess())
	left := belay.Leftovers(err)
	failed := err != nil && len(left) == 0
	for _, l := range left {
		kept, failed = append(kept, l.Resource), failed || l.State == belay.LeftFailed
	}
	if failed {
		r.fail("recovery failed: " + err.Error())
	}
	time.Sleep(settleTime)
	return kept
}

func (r *run) noteStrike() {
	made := len(r.cloud.Calls("*"))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.struck++; r.struck == 1 {
		r.firstStrike = made
	}
}

// noteChanges records what differs from the arranged world, however briefly.
func (r *run) noteChanges() {
	now := r.look()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range []world{r.before, now} {
		for resource := range w {
			if now[resource] != r.before[resource] && r.arranged(bearer(resource)) {
				r.touched[bearer(resource)] = true
			}
		}
	}
}

func (r *run) fail(problem string) { r.problems = append(r.problems, problem) }

// bubbled returns the stacks of the goroutines in the caller's bubble, by id.
func bubbled() map[string]string {
	dump := make([]byte, 16<<10)
	for {
		n := runtime.Stack(dump, true)
		if n < len(dump) {
			dump = dump[:n]
			break
		}
		dump = make([]byte, 4*len(dump))
	}
	// Each stack starts "goroutine 7 [sleep, synctest bubble 3]:", and ours is first.
	bubbleOf := func(stack string) string {
		header, _, _ := strings.Cut(stack, "]")
		_, bubble, _ := strings.Cut(header, "synctest bubble ")
		return bubble
	}
	stacks := map[string]string{}
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		if bubbleOf(stack) == bubbleOf(string(dump)) {
			id, _, _ := strings.Cut(stack, " [")
			stacks[id] = stack
		}
	}
	return stacks
}
