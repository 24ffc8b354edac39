package drain

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/kubewatch"
)

const (
	// reportEvery is how often a waiting drain reports, and checks again what no event announces.
	reportEvery = 10 * time.Second
	// watchLead is how many removals a drain may be ahead of its watch. That of
	// client-go's fake panics when its buffer is full.
	watchLead = 64
)

// evictUntilEmpty feeds [decide] from watches, until those show the node drained, or
// that only a live read can tell.
func (d *nodeDrain) evictUntilEmpty(ctx context.Context, began time.Time) error {
	if d.drained() || d.volumes.needsRead() {
		return nil
	}
	pdbs, leave := d.manager.pdbs.join(ctx, d.manager.client)
	defer leave()
	e := d.newEvictor(ctx, pdbs)
	defer e.stop()
	started := d.startWatches(ctx, e)

	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		s, alarm := d.snapshot(began), time.Time{}
		if e.fatal = cmp.Or(e.fatal, d.pods.refusal()); e.fatal == nil {
			e.abort(d.cordoner.verify())
		}
		if resume := e.lastAccepted.Add(echoWithin); s.now.Before(resume) && d.pods.count((*trackedPod).aheadOfWatch) >= watchLead {
			s.room, alarm = 0, resume
		}
		if started() { // a watch that is denied must fail the drain before any pod goes
			next := e.advance(s)
			alarm = earliest(alarm, earliest(next.wakeAt, next.retryAt))
		}
		if e.inFlight == 0 && (e.fatal != nil || d.drained() || d.volumes.needsRead()) {
			return e.fatal
		}
		select {
		case <-ctx.Done():
		case <-at(alarm):
		case <-ticker.C:
			d.reportWait(ctx)
		case <-e.inbox.wakeup:
		}
		e.inbox.deliver()
	}
	return cmp.Or(e.fatal, errclass.Stopped(ctx, e.retrying))
}

// at returns a channel that receives at t, or never if t is zero.
func at(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}

// startWatches follows the pods and the Node until e stops. Started reports whether both watches have opened or failed.
func (d *nodeDrain) startWatches(ctx context.Context, e *evictor) (started func() bool) {
	ours := func(node *corev1.Node) bool { return node.Name == d.node.Name }
	nodesListed := func(nodes []*corev1.Node) {
		var node *corev1.Node
		if i := slices.IndexFunc(nodes, ours); i >= 0 {
			node = nodes[i]
		}
		e.abort(d.node.see(node))
		e.abort(d.cordoner.verify())
	}
	nodeChanged := func(node *corev1.Node, gone bool) {
		if ours(node) && gone {
			nodesListed(nil)
		} else if ours(node) {
			nodesListed([]*corev1.Node{node})
		}
	}
	podWatch := watch(e, kubenode.Pods(d.manager.client, d.node.Name), d.pods.version,
		func(pods []*corev1.Pod) { d.pods.listed(ctx, pods) },
		func(pod *corev1.Pod, gone bool) { d.pods.changed(ctx, pod, gone) })
	nodeWatch := watch(e, kubenode.Named(d.manager.client, d.node.Name), "", nodesListed, nodeChanged)
	return func() bool { return *podWatch && *nodeWatch }
}

// watch follows source until e stops, and posts what it learns to e's inbox.
func watch[T metav1.Object](e *evictor, source kubewatch.Source[T], version string, listed func([]T), changed func(T, bool)) (started *bool) {
	started = new(bool)
	e.group.Go(func() {
		err := source.Follow(e.ctx, version, kubewatch.Handler[T]{
			Listed:  func(items []T) { e.inbox.post(func() { listed(items) }) },
			Changed: func(item T, gone bool) { e.inbox.post(func() { changed(item, gone) }) },
			Health:  func(err error) { e.inbox.post(func() { *started = true; e.willRetry(belay.Resource{}, err) }) },
		})
		e.inbox.post(func() { e.abort(err) })
	})
	return started
}

// inbox hands work to the evictor's goroutine. Posting never blocks, so a slow
// OnEvent can't hold up a watch.
type inbox struct {
	wakeup  chan struct{}
	mu      sync.Mutex
	updates []func()
}

func (in *inbox) post(update func()) {
	in.mu.Lock()
	in.updates = append(in.updates, update)
	in.mu.Unlock()
	signal(in.wakeup)
}

func (in *inbox) deliver() {
	in.mu.Lock()
	updates := in.updates
	in.updates = nil
	in.mu.Unlock()
	for _, apply := range updates {
		apply()
	}
}

func signal(wakeup chan<- struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}
