package belaytest

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belay/belay/belaytest/internal/busy"
)

// Effect is what a fault did to a call. It is also the error with which
// [Process.Serve] tells a simulated service to fail the call.
type Effect string

// The effects.
const (
	Denied    Effect = "denied"     // refused for want of a permission
	Throttled Effect = "throttled"  // refused for its rate
	Failed    Effect = "failed"     // a server error, with nothing applied
	ReplyLost Effect = "reply-lost" // a broken connection, though the call is applied
	Crashed   Effect = "crashed"    // the calling process is dead
	Expired   Effect = "expired"    // refused because its credentials have expired
	GroupBusy Effect = "group-busy" // refused because a scaling activity is in progress
)

// Error implements error.
func (e Effect) Error() string { return "belaytest: " + string(e) }

// Fault breaks the calls that it matches, once given to [Cloud.Inject].
//
// Each constructor takes a [Call.Action], such as "eks:DescribeNodegroup". A final
// "*" matches any ending, so "eks:*" is all of EKS and "*" is everything. A fault
// applies to every such call until narrowed by its methods, which return copies.
// The SDK makes up to three attempts at a call, and each attempt counts as one.
type Fault struct {
	action   string
	except   []string
	resource string
	process  *Process
	writes   bool
	skip     int
	times    int
	share    float64
	serial   int    // among those that hit a share
	allowed  bucket // calls that it lets through
	plan     plan
}

// plan is what is to happen to one call.
type plan struct {
	refuse      Effect // instead of applying it
	spoil       Effect // after applying it
	denied      string // the action that is missing
	delay       time.Duration
	stale       time.Duration
	late        time.Duration
	first, then []func()
}

func newFault(action string, p plan) Fault {
	return Fault{action: action, times: math.MaxInt, share: 1, plan: p}
}

// Deny refuses calls as a missing permission does, including those that only
// [Call.Needs] the action.
func Deny(action string) Fault { return newFault(action, plan{refuse: Denied}) }

// AllowOnly denies every action but these, as a policy that lists them does.
func AllowOnly(actions ...string) Fault {
	f := Deny("*")
	f.except = slices.Clone(actions)
	return f
}

// Throttle refuses calls with the service's rate-limit error.
func Throttle(action string) Fault { return newFault(action, plan{refuse: Throttled}) }

// Fail answers calls with a server error, without applying them.
func Fail(action string) Fault { return newFault(action, plan{refuse: Failed}) }

// Expire refuses calls as each service does once the caller's credentials have expired:
// ExpiredToken, EKS's ExpiredTokenException, EC2's RequestExpired, or 401 from Kubernetes.
func Expire(action string) Fault { return newFault(action, plan{refuse: Expired}) }

// Busy refuses calls with ScalingActivityInProgress. It matches only the calls for which
// AWS documents that error: SetDesiredCapacity, TerminateInstanceInAutoScalingGroup
// and UpdateAutoScalingGroup.
func Busy(action string) Fault { return newFault(action, plan{refuse: GroupBusy}) }

// Delay holds calls up for d before they are applied.
func Delay(action string, d time.Duration) Fault { return newFault(action, plan{delay: d}) }

// Hang never answers calls, and does not apply them. Each ends only with its context.
func Hang(action string) Fault { return Delay(action, 100*365*24*time.Hour) }

// LoseReply applies calls, and then breaks the connection.
func LoseReply(action string) Fault { return newFault(action, plan{spoil: ReplyLost}) }

// ApplyLate breaks the connection at once, and applies the call d later.
func ApplyLate(action string, d time.Duration) Fault {
	return newFault(action, plan{refuse: ReplyLost, late: d})
}

// Stale answers reads with the world as it was age ago.
func Stale(action string, age time.Duration) Fault { return newFault(action, plan{stale: age}) }

// Crash kills the calling [Process] just before the call is applied.
func Crash(action string) Fault { return newFault(action, plan{refuse: Crashed}) }

// CrashAfter kills the calling [Process] just after the call is applied.
func CrashAfter(action string) Fault { return newFault(action, plan{spoil: Crashed}) }

// Before runs do as a call arrives, to stage a race or a cancellation. It may use the cloud.
func Before(action string, do func()) Fault { return newFault(action, plan{first: []func(){do}}) }

// After runs do once a call has been applied, before its reply. It may use the cloud.
func After(action string, do func()) Fault { return newFault(action, plan{then: []func(){do}}) }

// On narrows the fault to calls with the given [Call.Resource].
func (f Fault) On(resource string) Fault {
	f.resource = resource
	return f
}

// From narrows the fault to the calls of one process.
func (f Fault) From(p *Process) Fault {
	f.process = p
	return f
}

// Writes narrows the fault to calls that are meant to change something.
func (f Fault) Writes() Fault {
	f.writes = true
	return f
}

// Skip lets the first n matching calls through.
func (f Fault) Skip(n int) Fault {
	f.skip = n
	return f
}

// Times ends the fault after it has hit n calls.
func (f Fault) Times(n int) Fault {
	f.times = n
	return f
}

// Once is Times(1).
func (f Fault) Once() Fault { return f.Times(1) }

// Share makes the fault hit only that share of the calls, from 0 to 1, at random.
func (f Fault) Share(share float64) Fault {
	f.share = share
	return f
}

// match returns which of the call's actions the fault is about, or "".
func (f *Fault) match(p *Process, call Call) string {
	if (f.resource != "" && f.resource != call.Resource) || (f.process != nil && f.process != p) || (f.writes && !call.Writes) {
		return ""
	}
	if f.plan.refuse == GroupBusy && !busy.Refuses(call.Action) {
		return ""
	}
	if f.covers(call.Action) {
		return call.Action
	}
	if i := slices.IndexFunc(call.Needs, f.covers); i >= 0 && f.plan.refuse == Denied {
		return call.Needs[i]
	}
	return ""
}

func (f *Fault) covers(action string) bool {
	return fits(action, f.action) && !slices.ContainsFunc(f.except, func(pattern string) bool { return fits(action, pattern) })
}

func fits(action, pattern string) bool {
	if prefix, open := strings.CutSuffix(pattern, "*"); open {
		return strings.HasPrefix(action, prefix)
	}
	return action == pattern
}
