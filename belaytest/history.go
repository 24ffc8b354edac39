package belaytest

import (
	"slices"
	"time"
)

// history keeps every state that a resource has had, for reads that lag. A state
// is never changed once stored: replace its maps and slices, don't write to them.
type history[T any] struct {
	versions []version[T]
}

type version[T any] struct {
	since time.Time
	state T
}

// start stores the first state. What a test sets up starts at the zero time, so
// that no read is too stale to see it.
func (h *history[T]) start(since time.Time, state T) {
	h.versions = []version[T]{{since, state}}
}

func (h *history[T]) now() T { return h.versions[len(h.versions)-1].state }

func (h *history[T]) update(change func(*T)) {
	state := h.now()
	change(&state)
	h.versions = append(h.versions, version[T]{time.Now(), state})
}

// at returns the state at time t, and false if the resource was not there yet.
func (h *history[T]) at(t time.Time) (state T, ok bool) {
	for _, v := range slices.Backward(h.versions) {
		if !v.since.After(t) {
			return v.state, true
		}
	}
	return state, false
}
