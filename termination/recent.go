package termination

import (
	"sync"
	"time"
)

// remember is how long a repeat of something finished is known for one.
const remember = 10 * time.Minute

// recent is a set that forgets. The zero value is empty.
type recent struct {
	mu    sync.Mutex
	added map[string]time.Time
	order []string // oldest first
}

func (r *recent) add(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.added == nil {
		r.added = map[string]time.Time{}
	}
	if !r.holds(key) {
		r.added[key], r.order = time.Now(), append(r.order, key)
	}
}

func (r *recent) has(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds(key)
}

func (r *recent) holds(key string) bool {
	for len(r.order) > 0 && time.Since(r.added[r.order[0]]) > remember {
		delete(r.added, r.order[0])
		r.order = r.order[1:]
	}
	_, ok := r.added[key]
	return ok
}
