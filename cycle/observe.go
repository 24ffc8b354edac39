package cycle

import (
	"context"
	"slices"
	"time"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/awserr"
)

// observe brings the batch up to date with a read of the group: which instances are
// new, which have been lost, and what came of the requests that got no answer.
func (j *job) observe(ctx context.Context) {
	b := j.Batch
	known := map[string]bool{}
	for _, id := range slices.Concat(b.Before, ids(b.New)) {
		known[id] = true
	}
	for _, i := range j.group.Instances {
		if !known[i.ID] && counts(i) {
			b.New = append(b.New, &member{Node: Node{InstanceID: i.ID}, Units: unitsOf(i), At: time.Now()})
		}
	}

	switch {
	case b.Raising == 0:
	case j.group.Desired >= b.Raising:
		b.Added, b.Wanted, b.Raising, b.Unproven = b.Added+b.Wanted, 0, 0, true
	case !recent(j.Changed):
		b.Raising = 0
	}

	for _, m := range b.members() {
		switch {
		case m.Sent == "":
		case j.shows(m):
			j.applied(ctx, m)
		case !recent(m.At):
			m.Sent = ""
		}
	}
	j.observeOthers(ctx)
}

// observeOthers records what somebody else has done to the old instances.
func (j *job) observeOthers(ctx context.Context) {
	for _, m := range j.Batch.Old {
		switch {
		case !m.alive() || m.Sent != "":
		case m.Out && j.inGroup(m) && !recent(m.At): // somebody has attached it
			m.Out = false
		case !m.Out && m.Tagged && recent(m.At): // the read may be older than our attach
		case m.Out && j.shuttingDown(m), !m.Out && !j.inGroup(m):
			m.Fate = fateLost
			j.skip(ctx, m.Node, "it left the group by other means")
		}
	}
}

// shows reports whether the last read shows the member's request as applied.
func (j *job) shows(m *member) bool {
	switch m.Sent {
	case requestDetach:
		return !j.inGroup(m)
	case requestAttach:
		return j.inGroup(m)
	default:
		return j.shuttingDown(m)
	}
}

// intend records a request, just before it is made.
func (j *job) intend(ctx context.Context, r request, members []*member) error {
	j.Changed = time.Now()
	for _, m := range members {
		m.Sent, m.At = r, j.Changed
	}
	err := j.commit(ctx)
	if err != nil {
		withdraw(members...)
	}
	return err
}

// withdraw forgets a request that certainly changed nothing.
func withdraw(members ...*member) {
	for _, m := range members {
		m.Sent = ""
	}
}

// send records a request and makes it, once. With no clear answer, it is left to observe.
func (j *job) send(ctx context.Context, r request, members []*member, call func(context.Context) error) error {
	if err := j.intend(ctx, r, members); err != nil {
		return err
	}
	rejected := true
	err := change(ctx, func(ctx context.Context) error {
		err := call(ctx)
		rejected = awserr.Rejected(err)
		return err
	})
	for _, m := range members {
		if err == nil {
			j.applied(ctx, m)
		} else if rejected {
			withdraw(m)
		}
	}
	return err
}

// applied records that the member's request took effect.
func (j *job) applied(ctx context.Context, m *member) {
	switch m.Sent {
	case requestDetach:
		m.Out = true
		j.emit(ctx, belay.Event{Step: StepDetach, Resource: j.instance(m), Message: "detached"})
	case requestAttach: // which always raises the desired size
		m.Out = false
		j.Batch.Added += m.Units
		j.emit(ctx, belay.Event{Step: StepAttach, Resource: j.instance(m), Message: "attached"})
	case requestShrink:
		j.Batch.Added -= m.Units
		fallthrough
	case requestTerminate:
		m.Fate = fateTerminated
		if slices.Contains(j.Batch.Old, m) {
			j.Replaced = append(j.Replaced, m.Node)
		}
	}
	m.Sent = ""
}

func (j *job) skip(ctx context.Context, n Node, reason string) {
	n.Message = reason
	j.Skipped = append(j.Skipped, skipped(n))
	j.emit(ctx, belay.Event{Step: belay.StepWarn, Message: "skipping " + n.String() + ": " + reason, Detail: n})
}
