package mark

import "github.com/belay/belay"

// Read returns the mark that op left under key in a resource's tags or
// annotations, and how it stands. The mark is zero if there is no readable one.
func Read(op Op, stored map[string]string, key string) (Mark, belay.Mark) {
	text, ok := stored[key]
	if !ok {
		return Mark{}, belay.Mark{}
	}
	m, err := Parse(op, text)
	switch {
	case err != nil:
		return m, belay.Mark{State: belay.MarkUnreadable, Problem: err.Error()}
	case m.Held():
		return m, belay.Mark{State: belay.MarkHeld}
	case m.Abandoned():
		return m, belay.Mark{State: belay.MarkAbandoned, Deadline: m.Deadline}
	default:
		return m, belay.Mark{State: belay.MarkLive, Deadline: m.Deadline}
	}
}
