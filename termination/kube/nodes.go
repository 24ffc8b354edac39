package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"

	"github.com/belay/belay/internal/kubenode"
	"github.com/belay/belay/internal/kubewatch"
	"github.com/belay/belay/internal/observe"
	"github.com/belay/belay/internal/poll"
	"github.com/belay/belay/internal/request"
)

// nodes finds Nodes by instance id, which the API server can't select on.
type nodes struct {
	watched, all kubewatch.Source[*corev1.Node]
	narrow       bool // the watch is of one Node
	listing      singleflight.Group

	mu         sync.Mutex
	byInstance index
	changed    chan struct{} // closed and replaced at each change
	listed     bool
	watchErr   error
}

func newNodes(client kubernetes.Interface, only string) *nodes {
	var selector metav1.ListOptions
	if only != "" {
		selector.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, only).String()
	}
	return &nodes{
		watched: kubewatch.New[*corev1.Node]("nodes", client.CoreV1().Nodes(), selector),
		all:     kubenode.All(client), narrow: only != "",
		byInstance: index{}, changed: make(chan struct{}), watchErr: errors.New("nodes have not been listed yet"),
	}
}

// follow keeps the index up to date. It fails only if no watch has ever opened:
// after that, no trouble is a reason to drop the instances that are being held.
func (ns *nodes) follow(ctx context.Context, op *observe.Op) error {
	opened := false
	health := func(err error) {
		ns.update(func() { ns.watchErr = err })
		if opened = opened || err == nil; err != nil {
			op.Warn(ctx, "cannot follow nodes", err)
		}
	}
	for {
		err := ns.watched.Follow(ctx, "", kubewatch.Handler[*corev1.Node]{
			Listed:  func(all []*corev1.Node) { ns.update(func() { ns.byInstance, ns.listed = newIndex(all), true }) },
			Changed: func(node *corev1.Node, gone bool) { ns.update(func() { ns.byInstance.change(node, gone) }) },
			Health:  health,
		})
		if err == nil || !opened {
			return err
		}
		if health(err); !poll.Sleep(ctx, poll.Jitter("nodes", 10*time.Second)) {
			return nil
		}
	}
}

func (ns *nodes) update(change func()) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	change()
	close(ns.changed)
	ns.changed = make(chan struct{})
}

func (ns *nodes) health() error {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.watchErr
}

// lastSeen returns the instance's Node, which may be nil, as the watch last showed it.
// The error is why that may be out of date. There is none for an instance that had
// no Node when the watch last worked.
func (ns *nodes) lastSeen(instance string) (*corev1.Node, error) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	node := ns.byInstance.node(instance)
	if node == nil && ns.listed {
		return nil, nil
	}
	return node, ns.watchErr
}

// await returns the instance's Node, which may be nil, once until holds for it and
// for whether the watch is open. It returns nil when ctx ends first.
func (ns *nodes) await(ctx context.Context, instance string, until func(node *corev1.Node, current bool) bool) *corev1.Node {
	for {
		ns.mu.Lock()
		node, current, changed := ns.byInstance.node(instance), ns.watchErr == nil, ns.changed
		ns.mu.Unlock()
		if until(node, current) {
			return node
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func isCurrent(_ *corev1.Node, current bool) bool { return current }
func exists(node *corev1.Node, _ bool) bool       { return node != nil }
func isReady(node *corev1.Node, current bool) bool {
	return current && node != nil && kubenode.Ready(node)
}

// find returns the instance's Node, after waiting up to grace for one to appear.
// Nil with no error is proof that there is none.
func (ns *nodes) find(ctx context.Context, instance string, grace time.Duration) (*corev1.Node, error) {
	waiting, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if node := ns.await(waiting, instance, exists); node != nil {
		return node, nil
	}
	listed, err := ns.list(ctx) // the watch may be behind, or narrowed to one Node
	if err != nil {
		return nil, err
	}
	return listed.nodeOrNone(instance)
}

// list reads the live Nodes. A burst shares one listing.
func (ns *nodes) list(ctx context.Context) (index, error) {
	listed, err, _ := ns.listing.Do("", func() (any, error) {
		ctx, cancel := poll.WithTimeout(ctx, request.Timeout)
		defer cancel()
		all, _, err := ns.all.List(ctx)
		return newIndex(all), err
	})
	return listed.(index), err
}

// every returns all the cluster's Nodes by instance, from the watch if that shows them.
func (ns *nodes) every(ctx context.Context) (map[string]*corev1.Node, error) {
	always := func(*corev1.Node) bool { return true }
	if !ns.narrow && ns.health() == nil {
		return ns.matching(always), nil
	}
	listed, err := ns.list(ctx)
	return listed.matching(always), err
}

// matching is [index.matching] for the watched Nodes.
func (ns *nodes) matching(test func(*corev1.Node) bool) map[string]*corev1.Node {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.byInstance.matching(test)
}
