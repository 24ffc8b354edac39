package sweep

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/belaytest/internal/busy"
)

// Effect is what a [Fault] does to its call. Later releases may add effects.
type Effect string

// The effects.
const (
	Deny        Effect = "deny"         // this call and all like it from then on
	Throttle    Effect = "throttle"     // three attempts, which outlasts the SDK's retries
	Fail        Effect = "fail"         // one server error
	Outage      Effect = "outage"       // server errors for this call and all like it from then on
	Stale       Effect = "stale"        // a read that is a minute old
	LoseReply   Effect = "lose-reply"   // a write that is applied, with a broken connection
	ApplyLate   Effect = "apply-late"   // a broken connection, and the write lands 2 s later
	Cancel      Effect = "cancel"       // the context ends as the call arrives
	CancelAfter Effect = "cancel-after" // the context ends once the write is applied
	Crash       Effect = "crash"        // the process dies as the call arrives
	CrashAfter  Effect = "crash-after"  // the process dies once the write is applied
)

// The effects that a sweep has only if [Options.Add] lists them.
const (
	Hang   Effect = "hang"   // one call that is never answered
	Expire Effect = "expire" // one refusal for expired credentials
	Busy   Effect = "busy"   // one refusal by a group with a scaling activity in progress
)

// Fault is an effect at one call. It addresses the call by what it is about
// rather than by its place in the trace, so that concurrent calls replay.
type Fault struct {
	Effect Effect
	// Action and Resource are those of the [belaytest.Call]. An empty Resource matches any.
	Action, Resource string
	// Occurrence counts the matching calls, from 1.
	Occurrence int
}

// Schedule is the faults of one run.
type Schedule []Fault

// faultsAt returns every fault that suits a call, from calls[from] on.
func faultsAt(calls []belaytest.Call, from int, o Options) []Fault {
	type address struct{ action, resource string }
	seen := map[address]int{}
	var faults []Fault
	for i, call := range calls {
		seen[address{call.Action, ""}]++
		if call.Resource != "" {
			seen[address{call.Action, call.Resource}]++
		}
		if i < from {
			continue
		}
		for _, effect := range o.effectsFor(call) {
			faults = append(faults, Fault{effect, call.Action, call.Resource, seen[address{call.Action, call.Resource}]})
		}
	}
	return faults
}

func (o Options) effectsFor(call belaytest.Call) []Effect {
	effects := []Effect{Deny, Throttle, Fail, Outage, Cancel, Crash, Stale}
	if call.Writes {
		effects = []Effect{Deny, Throttle, Fail, Outage, Cancel, Crash, LoseReply, ApplyLate, CancelAfter, CrashAfter}
	}
	for _, effect := range []Effect{Hang, Expire, Busy} {
		if slices.Contains(o.Add, effect) && (effect != Busy || busy.Refuses(call.Action)) {
			effects = append(effects, effect)
		}
	}
	return slices.DeleteFunc(effects, func(e Effect) bool { return slices.Contains(o.Skip, e) })
}

// at narrows one of the simulator's faults to this call and those after it.
func (f Fault) at(fault belaytest.Fault) belaytest.Fault {
	return fault.On(f.Resource).Skip(f.Occurrence - 1)
}

func (f Fault) simulated(cancel context.CancelFunc) belaytest.Fault {
	switch f.Effect {
	case Deny:
		return f.at(belaytest.Deny(f.Action))
	case Throttle:
		return f.at(belaytest.Throttle(f.Action)).Times(3)
	case Fail:
		return f.at(belaytest.Fail(f.Action)).Once()
	case Outage:
		return f.at(belaytest.Fail(f.Action))
	case Stale:
		return f.at(belaytest.Stale(f.Action, time.Minute)).Once()
	case LoseReply:
		return f.at(belaytest.LoseReply(f.Action)).Once()
	case ApplyLate:
		return f.at(belaytest.ApplyLate(f.Action, 2*time.Second)).Once()
	case Hang:
		return f.at(belaytest.Hang(f.Action)).Once()
	case Expire:
		return f.at(belaytest.Expire(f.Action)).Once()
	case Busy:
		return f.at(belaytest.Busy(f.Action)).Once()
	case Cancel:
		return f.at(belaytest.Before(f.Action, cancel)).Once()
	case CancelAfter:
		return f.at(belaytest.After(f.Action, cancel)).Once()
	case Crash:
		return f.at(belaytest.Crash(f.Action)).Once()
	case CrashAfter:
		return f.at(belaytest.CrashAfter(f.Action)).Once()
	}
	panic(fmt.Sprintf("sweep: unknown effect %q", f.Effect))
}
