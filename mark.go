package belay

import "time"

// MarkState says how the mark on a resource stands. Later releases may add states.
type MarkState string

// The states of a mark. Only a cycle's Lease, whose owner rechecks it before each
// change, is abandoned with no margin.
const (
	MarkNone       MarkState = ""           // there is no mark
	MarkLive       MarkState = "live"       // its operation may still be running
	MarkHeld       MarkState = "held"       // its end state is meant to last, so it is never repaired while that stands
	MarkAbandoned  MarkState = "abandoned"  // its operation is past its deadline by a margin of 2 minutes for clock skew, and may be recovered
	MarkUnreadable MarkState = "unreadable" // damaged, or from a newer belay, so it is left alone
)

// Mark describes the tag or annotation with which an operation claimed a resource
// before changing it. Each package that writes marks has a function that reads
// them, and a Recover method for the abandoned ones.
type Mark struct {
	State MarkState `json:"state,omitempty"`
	// Deadline is when the operation, undo included, was to have ended. It is
	// zero unless the mark is live or abandoned.
	Deadline time.Time `json:"deadline,omitzero"`
	// Problem says why the mark is unreadable.
	Problem string `json:"problem,omitempty"`
}
