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
	if err != nil {
		return m, belay.Mark{State: belay.MarkUnreadable, Problem: err.Error()}
	}
	return m, belay.Mark{State: m.State(), Deadline: m.Deadline}
}

// State says how the mark stands now.
func (m Mark) State() belay.MarkState {
	switch {
	case m.Held():
		return belay.MarkHeld
	case m.Abandoned():
		return belay.MarkAbandoned
	}
	return belay.MarkLive
}
