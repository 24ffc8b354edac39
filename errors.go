package belay

import (
	"context"
	"errors"
	"strings"
)

// The classes of failure, for [errors.Is]. They describe an error's first
// cause, never what went wrong while undoing.
var (
	// ErrInvalid is input that belay or the service refused.
	ErrInvalid = errors.New("invalid input")
	// ErrDenied is a missing permission. The text names the IAM action or RBAC verb.
	ErrDenied = errors.New("denied")
	// ErrExists is a name that is already taken.
	ErrExists = errors.New("already exists")
	// ErrNotFound is a resource that the service says is not there. An outage is never ErrNotFound.
	ErrNotFound = errors.New("not found")
	// ErrConflict is a resource that another operation holds or has changed under this
	// one, or whose state does not allow it.
	ErrConflict = errors.New("conflict")
	// ErrTimeout is a deadline that passed, whether an option's or the context's.
	ErrTimeout = errors.New("timed out")
)

// class is a class of failure, with the word for it in [Code] and in JSON.
type class struct {
	code string
	err  error
}

// classes begins with why a wait ended, since that error also carries the last one met.
func classes() []class {
	return []class{
		{"Canceled", context.Canceled}, {"Timeout", ErrTimeout}, {"Denied", ErrDenied}, {"Invalid", ErrInvalid},
		{"Exists", ErrExists}, {"NotFound", ErrNotFound}, {"Conflict", ErrConflict},
	}
}

// Code returns one word for err's class, for a host that stores or sends errors as
// text, such as in a Kubernetes status. It is the first that matches of "Canceled",
// "Timeout", "Denied", "Invalid", "Exists", "NotFound" and "Conflict". For any
// other error it is "Failed", and for nil it is empty. Later releases may add words.
func Code(err error) string {
	if err == nil {
		return ""
	}
	for _, c := range classes() {
		if errors.Is(err, c.err) {
			return c.code
		}
	}
	return "Failed"
}

// Error reports an operation that failed after it had changed something.
type Error struct {
	// Op is the operation and its subject, such as "create node group prod/gpu".
	Op string
	// Cause is the first thing that went wrong.
	Cause error
	// Undone lists the changes that were confirmed taken back.
	Undone []Resource
	// Left lists what is still there, or may be.
	Left []Leftover
}

// Error gives the cause, then what was undone, then each leftover after its reason.
func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString(e.Op)
	if e.Cause != nil && e.Op != "" {
		b.WriteString(": ")
	}
	if e.Cause != nil {
		b.WriteString(e.Cause.Error())
	}
	separator := "; undone: "
	for _, r := range e.Undone {
		b.WriteString(separator + r.String())
		separator = ", "
	}
	for _, l := range e.Left {
		b.WriteString("; " + l.String())
	}
	return b.String()
}

// Unwrap returns the cause alone, so that a failure to undo can't be mistaken for it.
func (e *Error) Unwrap() error { return e.Cause }

// LeftState says how a [Leftover] stands. Later releases may add states.
type LeftState string

// The states of a leftover.
const (
	LeftKept    LeftState = "kept"    // left on purpose
	LeftGoing   LeftState = "going"   // its removal was accepted, but not seen to end
	LeftFailed  LeftState = "failed"  // its removal was refused, or failed
	LeftUnknown LeftState = "unknown" // it may not exist, or may not be ours
)

// Leftover is something that an operation changed and did not take back.
type Leftover struct {
	Resource Resource
	State    LeftState
	// Reason says why it was left.
	Reason error
	// Remedy is a shell command that inspects or removes it.
	Remedy string
}

// String gives the reason, the resource and the remedy.
func (l Leftover) String() string {
	s := "left: " + l.Resource.String()
	if l.Reason != nil {
		s = l.Reason.Error() + "; " + s
	}
	if l.Remedy != "" {
		s += " (" + l.Remedy + ")"
	}
	return s
}

// Leftovers returns the leftovers of every [*Error] that err wraps or joins,
// outermost first.
func Leftovers(err error) []Leftover {
	var left []Leftover
	switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first of several.
	case *Error:
		if e != nil {
			left = append(append(left, e.Left...), Leftovers(e.Cause)...)
		}
	case interface{ Unwrap() error }:
		left = Leftovers(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range e.Unwrap() {
			left = append(left, Leftovers(joined)...)
		}
	}
	return left
}

// Retryable reports whether the same call is safe to make again and may then
// succeed: after throttling, a server error, a lost connection, a cancellation,
// or a timeout that a new call starts afresh. It is false for an error that belay
// knows nothing of, such as the caller's own, unless that has a method
// RetryableError() bool, as in the AWS SDK. The outermost error with that method decides.
func Retryable(err error) bool {
	var r interface{ RetryableError() bool }
	return errors.As(err, &r) && r.RetryableError()
}
