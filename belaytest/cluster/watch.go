package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// watchTimeout is when the server ends a watch that asked for no timeout.
const watchTimeout = 30 * time.Minute

// CloseWatches ends every open watch, as a restart of the API server does.
func (c *Cluster) CloseWatches() {
	c.lock()
	defer c.unlock()
	for _, t := range c.tables {
		for _, watchers := range t.watches {
			for w := range watchers {
				w.end(io.EOF)
			}
		}
	}
}

// Compact forgets history. A watch that then starts from an earlier resource
// version gets 410 Gone, as does the next page of a list. Open watches carry on.
func (c *Cluster) Compact() {
	c.lock()
	defer c.unlock()
	c.version++
	clear(c.listings)
	for _, t := range c.tables {
		t.history, t.forgotten = nil, c.version
	}
}

// watcher is the body of the reply to a watch. Its reader does all its work.
type watcher struct {
	cluster *Cluster
	request *request
	from    uint64 // the version after which it follows changes
	crashed <-chan struct{}
	timeout *time.Timer
	wake    chan struct{}
	encoded bytes.Buffer // the reader's alone

	// The cluster's lock guards the rest.
	queue []watch.Event
	ended error // what Read returns once the queue is empty
}

// newWatcher prepares a watch. It follows nothing until started, since its reply may be lost.
func (c *Cluster) newWatcher(r *request, stale time.Duration) (*watcher, error) {
	w := &watcher{cluster: c, request: r, from: c.version, wake: make(chan struct{}, 1)}
	q := r.query
	version, err := strconv.ParseUint(cmp.Or(q.ResourceVersion, "0"), 10, 64)
	if err != nil {
		return nil, apierrors.NewBadRequest("invalid resource version: " + q.ResourceVersion)
	}
	initial := version == 0
	if q.SendInitialEvents != nil {
		initial = *q.SendInitialEvents
	}
	switch {
	case initial:
		l := c.newListing(r, stale)
		for _, o := range l.items {
			w.send(watch.Added, o)
		}
		if w.from = l.version; q.SendInitialEvents != nil {
			w.bookmark(l.version, map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		}
	case version > 0:
		w.from = version
	}
	return w, nil
}

func (w *watcher) start(crashed <-chan struct{}) {
	r, timeout := w.request, watchTimeout
	if s := r.query.TimeoutSeconds; s != nil && *s > 0 {
		timeout = time.Duration(*s) * time.Second
	}
	w.crashed, w.timeout = crashed, time.NewTimer(timeout)

	w.cluster.lock()
	defer w.cluster.unlock()
	if w.from < r.table.forgotten {
		expired := apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", w.from, r.table.forgotten))
		w.send(watch.Error, typed(expired.ErrStatus))
		w.end(io.EOF)
		return
	}
	for _, ch := range r.table.since(w.from) {
		w.observe(ch)
	}
	shelve(r.table.watches, r.filter.shelf, w)
}

// notify shows a change to the watches of one shelf.
func (t *table) notify(sh shelf, ch change) {
	for w := range t.watches[sh] {
		w.observe(ch)
	}
}

func (w *watcher) observe(ch change) {
	f := w.request.filter
	switch was, is := f.matches(ch.old), f.matches(ch.new); {
	case was && is:
		w.send(watch.Modified, ch.new)
	case is:
		w.send(watch.Added, ch.new)
	case was:
		last := clone(ch.old)
		last.SetResourceVersion(formatVersion(ch.version))
		w.send(watch.Deleted, last)
	}
}

func (w *watcher) bookmark(version uint64, annotations map[string]string) {
	if r := w.request; r.query.AllowWatchBookmarks {
		o := r.table.newObject()
		o.GetObjectKind().SetGroupVersionKind(r.table.gvk)
		o.SetResourceVersion(formatVersion(version))
		o.SetAnnotations(annotations)
		w.send(watch.Bookmark, o)
	}
}

func (w *watcher) send(event watch.EventType, o runtime.Object) {
	w.queue = append(w.queue, watch.Event{Type: event, Object: o})
	w.signal()
}

func (w *watcher) end(err error) {
	unshelve(w.request.table.watches, w.request.filter.shelf, w)
	w.ended = cmp.Or(w.ended, err)
	w.timeout.Stop()
	w.signal()
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Close implements [io.Closer].
func (w *watcher) Close() error {
	w.cluster.lock()
	defer w.cluster.unlock()
	w.queue = nil
	w.end(io.EOF)
	return nil
}

// Read implements [io.Reader]. It blocks until there is an event or the watch ends.
func (w *watcher) Read(p []byte) (int, error) {
	ctx := w.request.http.Context()
	for timedOut := false; w.encoded.Len() == 0; {
		events, ended := w.take(timedOut)
		for _, event := range events {
			if err := w.encode(event); err != nil {
				return 0, err
			}
		}
		if len(events) > 0 {
			break
		}
		if ended != nil {
			return 0, ended
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-w.crashed:
		case <-w.timeout.C:
			timedOut = true
		}
	}
	return w.encoded.Read(p)
}

// take empties the queue, and says whether the watch has ended.
func (w *watcher) take(timedOut bool) ([]watch.Event, error) {
	w.cluster.lock()
	defer w.cluster.unlock()
	cut := w.request.http.Context().Err()
	select {
	case <-w.crashed:
		// The watch just ends, since client-go would log any other error.
		cut = io.ErrUnexpectedEOF
	default:
	}
	switch {
	case cut != nil:
		w.queue = nil
		w.end(cut)
	case timedOut && w.ended == nil:
		w.bookmark(w.cluster.version, nil)
		w.end(io.EOF)
	}
	events := w.queue
	w.queue = nil
	return events, w.ended
}

func (w *watcher) encode(event watch.Event) error {
	format := w.request.format
	raw, err := runtime.Encode(format.Serializer, event.Object)
	if err != nil {
		return err
	}
	frame, err := runtime.Encode(format.StreamSerializer, &metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: raw}})
	if err != nil {
		return err
	}
	_, err = format.StreamSerializer.NewFrameWriter(&w.encoded).Write(frame)
	return err
}
