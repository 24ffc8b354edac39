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
	"github.com/belay/belay/internal/kubewatch"
)

// reportEvery is how often a waiting drain reports, and checks again what no event announces.
const reportEvery = 10 * time.Second

// run is one stretch of removing pods. All its state belongs to the calling
// goroutine: watches and requests run in others, and post their news to inbox.
type run struct {
	*nodeDrain
	ctx     context.Context
	cancel  context.CancelFunc
	group   sync.WaitGroup
	inbox   inbox
	tracker *pdbTracker

	// began is what ForceAfter counts from.
	began time.Time
	// single is true in a step, which tries each pod once.
	single bool
	// opening counts the watches that have neither opened nor failed yet.
	opening  int
	inFlight int
	// unseen counts the removals that were accepted, and that the watch does not show yet.
	unseen       int
	lastAccepted time.Time
	// alarm is when a pod next needs attention, if no news comes first.
	alarm time.Time
	// fatal ends the run. Trouble is an error that is being retried.
	fatal, trouble error
	warned         bool
	// queued is the blocker of every pod that only waits for its turn.
	queued Blocker
}

func (j *nodeDrain) newRun(ctx context.Context, began time.Time) *run {
	r := &run{nodeDrain: j, began: began, inbox: inbox{wakeup: make(chan struct{}, 1)}}
	r.queued = Blocker{Reason: BlockedTurn, Message: "its turn has not come"}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

// stop ends the run's goroutines, and records what its last requests did.
func (r *run) stop() {
	r.cancel()
	r.group.Wait()
	r.inbox.deliver()
}

// follow removes pods, driven by watches, until those show the node drained, or
// that only a live read can tell.
func (j *nodeDrain) follow(ctx context.Context, began time.Time) error {
	if j.drained() {
		return nil
	}
	r := j.newRun(ctx, began)
	var leave func()
	r.tracker, leave = j.m.budgets.join(ctx, j.m.client)
	defer leave()
	defer r.stop()
	watch(r, j.podSource(), j.pods.version,
		func(pods []*corev1.Pod) { j.listed(ctx, pods) },
		func(pod *corev1.Pod, gone bool) { j.changed(ctx, pod, gone) })
	watch(r, j.nodeSource(), "", r.nodesListed, r.nodeChanged)

	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		r.advance()
		if r.inFlight == 0 && (r.fatal != nil || j.drained() || j.volumesInDoubt()) {
			return r.fatal
		}
		select {
		case <-ctx.Done():
		case <-at(r.alarm):
		case <-ticker.C:
			r.reportWait()
		case <-r.inbox.wakeup:
		}
		r.inbox.deliver()
	}
	return cmp.Or(r.fatal, errclass.Stopped(ctx, r.trouble))
}

// at returns a channel that receives at t, or never if t is zero.
func at(t time.Time) <-chan time.Time {
	if t.IsZero() {
		return nil
	}
	return time.After(time.Until(t))
}

// watch follows source for as long as the run lasts.
func watch[T metav1.Object](r *run, source kubewatch.Source[T], version string, listed func([]T), changed func(T, bool)) {
	r.opening++
	opened := sync.OnceFunc(func() { r.opening-- })
	r.group.Go(func() {
		err := source.Follow(r.ctx, version, kubewatch.Handler[T]{
			Listed:  func(items []T) { r.inbox.post(func() { listed(items) }) },
			Changed: func(item T, gone bool) { r.inbox.post(func() { changed(item, gone) }) },
			Health:  func(err error) { r.inbox.post(func() { opened(); r.retrying(nodeResource(r.name), err) }) },
		})
		if err != nil {
			r.inbox.post(func() { r.abort(err) })
		}
	})
}

// abort ends the run without waiting for the requests that are queued.
func (r *run) abort(err error) {
	if err != nil && r.fatal == nil {
		r.fatal = err
		r.cancel()
	}
}

// retrying records an error that will be retried or, with nil, that the API server answers again.
func (r *run) retrying(resource belay.Resource, err error) {
	if r.trouble = err; err != nil {
		r.emit(r.ctx, belay.Event{Step: belay.StepRetry, Resource: resource, Message: "will try again", Err: err})
	}
}

func (r *run) nodesListed(nodes []*corev1.Node) {
	if i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == r.name }); i >= 0 {
		r.nodeChanged(nodes[i], false)
	} else {
		r.abort(r.see(nil))
	}
}

func (r *run) nodeChanged(node *corev1.Node, gone bool) {
	if node.Name != r.name {
		return
	}
	if gone {
		node = nil
	}
	r.abort(r.see(node))
	r.abort(r.verifyCordon())
}

func (r *run) reportWait() {
	blockers := r.blockers()
	message := "removing pods"
	if len(blockers) > 0 {
		message = "waiting for " + blockers.String()
	}
	r.emit(r.ctx, belay.Event{Step: belay.StepWait, Message: message, Detail: blockers})
}

func (r *run) warnOfBudgets(err error) {
	if !r.warned && r.ctx.Err() == nil {
		r.warned = true
		r.op.Warn(r.ctx, "can't follow disruption budgets, so blocked evictions are retried on a timer", err)
	}
}

// inbox hands work to the run's goroutine. Posting never blocks, so a slow
// OnEvent can't hold up a watch.
type inbox struct {
	wakeup chan struct{}
	mu     sync.Mutex
	news   []func()
}

func (in *inbox) post(news func()) {
	in.mu.Lock()
	in.news = append(in.news, news)
	in.mu.Unlock()
	signal(in.wakeup)
}

func (in *inbox) deliver() {
	in.mu.Lock()
	news := in.news
	in.news = nil
	in.mu.Unlock()
	for _, apply := range news {
		apply()
	}
}

func signal(wakeup chan<- struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}
