// Package kubewatch lists Kubernetes objects and follows their changes, through
// closed watches, expired resource versions and outages. Unlike an informer it
// keeps no store, logs nothing, starts no goroutine, and gives up on a denial.
package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/errclass"
	"github.com/belay/belay/internal/kubeerr"
	"github.com/belay/belay/internal/poll"
)

const (
	// lifetime bounds one watch, so that one which has gone silent is replaced.
	lifetime = 5 * time.Minute
	// steady is how long a watch must last for the next to be opened without a pause.
	steady = time.Second
	// pageSeconds bounds the request for one page, as the API server does by default.
	// It does not count the wait at the client's rate limiter.
	pageSeconds int64 = 60
	// openWithin bounds the opening of a watch, which does not wait at the rate limiter.
	openWithin = 30 * time.Second
)

// Client is the part of a typed client, such as CoreV1().Nodes(), that lists and watches.
type Client[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Source is a set of objects of type T, such as *corev1.Node.
type Source[T metav1.Object] struct {
	resource string
	selector metav1.ListOptions
	list     pager.ListPageFunc
	watch    func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// New returns the objects that selector's label and field selectors choose.
// Resource is their name in RBAC, such as "nodes". client-go's fake ignores
// field selectors, so check the field again.
func New[T metav1.Object, L runtime.Object](resource string, client Client[L], selector metav1.ListOptions) Source[T] {
	list := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
		seconds := pageSeconds
		o.TimeoutSeconds = &seconds
		return client.List(ctx, o)
	}
	return Source[T]{resource, selector, list, client.Watch}
}

// key tells this source's jitter from another's.
func (s Source[T]) key() string { return s.resource + s.selector.FieldSelector }

// List reads every page of the live objects, and the version to follow them from.
func (s Source[T]) List(ctx context.Context) (items []T, version string, err error) {
	action := kubeerr.Action("list " + s.resource)
	list, _, err := pager.New(s.list).List(ctx, s.selector)
	if err != nil {
		return nil, "", kubeerr.Wrap(action, err)
	}
	err = meta.EachListItemWithAlloc(list, func(object runtime.Object) error {
		item, ok := object.(T)
		if !ok {
			return fmt.Errorf("unexpected %T", object)
		}
		items = append(items, item)
		return nil
	})
	if err != nil {
		return nil, "", kubeerr.Wrap(action, err)
	}
	version, err = meta.NewAccessor().ResourceVersion(list)
	return items, version, kubeerr.Wrap(action, err)
}

// Handler receives what [Source.Follow] learns, one call at a time. All its fields are required.
type Handler[T metav1.Object] struct {
	// Listed gives the whole set: whatever is not in it has gone.
	Listed func([]T)
	// Changed gives an object that was added or changed, or has left the set.
	Changed func(item T, gone bool)
	// Health gives nil when a watch has opened, and otherwise an error that will be retried.
	Health func(error)
}

// Follow reports changes after version, or lists first if that is empty. It
// blocks until ctx ends, and then returns nil, or until an error that is not
// [belay.Retryable].
func (s Source[T]) Follow(ctx context.Context, version string, h Handler[T]) error {
	pauses := poll.NewBackoff(s.key(), 250*time.Millisecond, 10*time.Second)
	var credentials poll.Credentials
	for listed := version != ""; ; {
		var err error
		if !listed {
			var items []T
			if items, version, err = s.List(ctx); err == nil {
				h.Listed(items)
			}
		}
		began := time.Now()
		if err == nil {
			version, err = s.stream(ctx, version, h)
		}
		switch err = credentials.Check(err); {
		case ctx.Err() != nil:
			return nil
		case err == nil, apierrors.IsResourceExpired(err), apierrors.IsGone(err):
		case belay.Retryable(err):
			h.Health(err)
		default:
			return err
		}
		listed = err == nil && version != ""
		if err == nil && time.Since(began) >= steady {
			pauses.Reset()
		} else if !poll.Sleep(ctx, pauses.Next()) {
			return nil
		}
	}
}

// stream reads one watch to its end, and returns the last version that it saw.
func (s Source[T]) stream(ctx context.Context, version string, h Handler[T]) (string, error) {
	action := kubeerr.Action("watch " + s.resource)
	ctx, cancel := context.WithTimeout(ctx, poll.Jitter(s.key(), lifetime))
	defer cancel()
	options := s.selector
	options.ResourceVersion, options.AllowWatchBookmarks = version, true
	opening := time.AfterFunc(openWithin, cancel)
	w, err := s.watch(ctx, options)
	switch inTime := opening.Stop(); {
	case err != nil && !inTime:
		return version, errclass.Transient(fmt.Errorf("%s: no answer in %s", action, openWithin))
	case err != nil:
		return version, kubeerr.Wrap(action, err)
	}
	defer stop(w)
	h.Health(nil)
	for {
		select {
		case <-ctx.Done():
			return version, nil
		case event, open := <-w.ResultChan():
			item, ok := event.Object.(T)
			switch {
			case !open, ctx.Err() != nil:
				return version, nil
			case event.Type == watch.Error:
				return version, kubeerr.Wrap(action, apierrors.FromObject(event.Object))
			case !ok:
				return version, errclass.Transient(errors.New(string(action) + ": an event holds the wrong kind of object"))
			case event.Type != watch.Bookmark:
				h.Changed(item, event.Type == watch.Deleted)
			}
			version = item.GetResourceVersion()
		}
	}
}

// stop ends w and, if it is a real watch, waits for the goroutine that decodes it.
func stop(w watch.Interface) {
	w.Stop()
	if _, decodes := w.(*watch.StreamWatcher); decodes {
		for range w.ResultChan() { //nolint:revive // Closing the channel is that goroutine's last act.
		}
	}
}
