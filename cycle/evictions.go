package cycle

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/engine"
)

// evictEvery is the longest that a watch stands in for Evict, which also keeps the drain's time limits.
const evictEvery = 90 * time.Second

// evictions remembers the answers of Evict that left nothing to ask, by instance id.
type evictions struct {
	mu   sync.Mutex
	last map[string]eviction
}

type eviction struct {
	at       time.Time
	stopping drain.Blockers
}

func (e *evictions) note(m *engine.Member, blockers drain.Blockers) {
	if onlyStopping(blockers) {
		e.set(m, eviction{time.Now(), blockers})
	} else {
		e.forget(m)
	}
}

func (e *evictions) forget(m *engine.Member) { e.set(m, eviction{}) }

func (e *evictions) set(m *engine.Member, to eviction) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.last[m.InstanceID] = to
}

func (e *evictions) get(m *engine.Member) eviction {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.last[m.InstanceID]
}

func onlyStopping(blockers drain.Blockers) bool {
	return !slices.ContainsFunc(blockers, func(b drain.Blocker) bool { return b.Reason != drain.BlockedStopping })
}

// stillStopping tells from the watch what Evict would answer, where it has nothing more to ask.
func (d *drains) stillStopping(m *engine.Member) (blockers drain.Blockers, known bool) {
	last := d.evicted.get(m)
	pods, watching := d.view.pods.Select(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == m.Name })
	blockers = slices.DeleteFunc(slices.Clone(last.stopping), func(b drain.Blocker) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Namespace == b.Resource.Scope && pod.Name == b.Resource.ID })
	})
	// The caller's gate is promised a drained node, and the last pods may have left volumes behind.
	node := d.nodes.last[m.InstanceID]
	unsure := len(blockers) == 0 && len(last.stopping) > 0 && (d.options.BeforeTerminate != nil || node == nil || len(node.Status.VolumesAttached) > 0)
	return blockers, watching && !unsure && !m.Dead && time.Since(last.at) < evictEvery
}
