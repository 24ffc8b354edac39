package engine

import (
	"context"
	"time"

	"github.com/belay/belay/internal/request"
)

// outcomes says what became of a request about several members. One that it leaves out was not applied.
type outcomes map[string]request.Outcome

// alike is the outcomes of a request that applies to all of its members, or to none.
func alike(members []*Member, outcome request.Outcome) outcomes {
	all := outcomes{}
	for _, m := range members {
		all[m.InstanceID] = outcome
	}
	return all
}

// send records a change to some members, and then requests it, once. One that gets
// no clear answer stays in the record, until a snapshot shows what came of it.
func (j *journal) send(ctx context.Context, c change, members []*Member, do func(context.Context) (outcomes, error)) error {
	j.Changed = time.Now()
	for _, m := range members {
		m.Sent, m.At = c, j.Changed
	}
	var answered outcomes
	err := j.commit(ctx)
	if err == nil {
		err = request.Graceful(ctx, func(ctx context.Context) (err error) {
			answered, err = do(ctx)
			return err
		})
	}
	for _, m := range members {
		switch answered[m.InstanceID] {
		case request.Applied:
			j.emit(ctx, j.applied(m)...)
		case request.NotApplied:
			m.Sent = ""
		case request.MaybeApplied:
		}
	}
	return err
}
