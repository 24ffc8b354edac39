package termination

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/belay/belay/internal/errclass"
)

var errOvertaken = errors.New("overtaken by a notice with an earlier deadline")

// jobs merges the notices of each instance into one piece of work. It has no
// goroutine: the notice with the earliest deadline does the work in its own, under
// its own hold, while the others wait for the result.
type jobs struct {
	mu         sync.Mutex
	byInstance map[string]*job
	news       news
}

type job struct {
	claims  []*claim
	done    bool
	leader  *claim                  // whose work is running, if any's is
	stop    context.CancelCauseFunc // stops that work
	changed chan struct{}           // closed and replaced when a claim may be able to go on
}

// claim is one notice's interest in a job.
type claim struct {
	notice   Notice
	deadline time.Time
	callOff  context.CancelCauseFunc
}

// do returns nil once work has succeeded for n's instance, whether the call that
// succeeded was this one's or another's. One failing leaves the others their turn.
func (js *jobs) do(ctx context.Context, n Notice, work func(context.Context) error) error {
	ctx, callOff := context.WithCancelCause(ctx)
	defer callOff(nil)
	c := &claim{notice: n, callOff: callOff}
	c.deadline, _ = ctx.Deadline()
	j := js.join(c)
	if j == nil {
		return SkipWork
	}
	defer js.leave(j, c)

	for {
		turn, changed, done := js.ask(ctx, j, c)
		switch {
		case done:
			return nil
		case turn != nil:
			err := work(turn)
			js.finish(j, err == nil)
			if err == nil || !errors.Is(context.Cause(turn), errOvertaken) {
				return err
			}
		case ctx.Err() != nil:
			return errclass.Stopped(ctx, nil)
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// join returns nil for maintenance that has been cancelled or moved.
func (js *jobs) join(c *claim) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.news.overrules(c.notice) {
		return nil
	}
	j := js.byInstance[c.notice.InstanceID]
	if j == nil || j.done {
		j = &job{changed: make(chan struct{})}
		js.byInstance[c.notice.InstanceID] = j
	}
	j.claims = append(j.claims, c)
	if j.leader != nil && c.deadline.Before(j.leader.deadline) {
		j.stop(errOvertaken)
	}
	return j
}

// ask gives c a context to work under if it is its turn, and else a channel to wait on.
func (js *jobs) ask(ctx context.Context, j *job, c *claim) (turn context.Context, changed <-chan struct{}, done bool) {
	js.mu.Lock()
	defer js.mu.Unlock()
	first := slices.MinFunc(j.claims, func(a, b *claim) int { return a.deadline.Compare(b.deadline) })
	if !j.done && j.leader == nil && first == c && ctx.Err() == nil {
		j.leader = c
		turn, j.stop = context.WithCancelCause(ctx)
	}
	return turn, j.changed, j.done
}

func (js *jobs) finish(j *job, succeeded bool) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j.stop(nil)
	j.leader, j.done = nil, succeeded
	j.wake()
}

func (js *jobs) leave(j *job, c *claim) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j.claims = slices.DeleteFunc(j.claims, func(other *claim) bool { return other == c })
	if id := c.notice.InstanceID; len(j.claims) == 0 && js.byInstance[id] == j {
		delete(js.byInstance, id)
	}
	j.wake()
}

func (j *job) wake() {
	close(j.changed)
	j.changed = make(chan struct{})
}

// supersede calls off the work, begun or not, for maintenance that n cancels or moves.
func (js *jobs) supersede(n Notice) {
	if n.Kind != KindMaintenance {
		return
	}
	js.mu.Lock()
	defer js.mu.Unlock()
	js.news.add(n)
	if j := js.byInstance[n.InstanceID]; j != nil {
		for _, c := range j.claims {
			if js.news.overrules(c.notice) {
				c.callOff(SkipWork)
			}
		}
	}
}
