package cluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// filter is what a list or a watch selects.
type filter struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
	shelf     shelf // holds all that can match
}

func newFilter(r *request) (f filter, err error) {
	f.namespace, f.shelf = r.namespace, inNamespace(r.namespace)
	if f.labels, err = labels.Parse(r.query.LabelSelector); err != nil {
		return f, err
	}
	if f.fields, err = fields.ParseSelector(r.query.FieldSelector); err != nil {
		return f, err
	}
	known := selectable(r.table.newObject())
	for _, term := range f.fields.Requirements() {
		if !known.Has(term.Field) {
			return f, fmt.Errorf("field label not supported: %s", term.Field)
		}
	}
	if name, ok := f.fields.RequiresExactMatch("metadata.name"); ok {
		f.shelf = named(name)
	} else if node, ok := f.fields.RequiresExactMatch("spec.nodeName"); ok {
		f.shelf = onNode(node)
	}
	return f, nil
}

func (f filter) matches(o object) bool {
	return o != nil && (f.namespace == "" || o.GetNamespace() == f.namespace) &&
		f.labels.Matches(labels.Set(o.GetLabels())) && (f.fields.Empty() || f.fields.Matches(selectable(o)))
}

// unseen returns the changes that a read misses, oldest first. Only a read at
// resource version 0 may miss any.
func (r *request) unseen(stale time.Duration) []change {
	if stale <= 0 || r.query.ResourceVersion != "0" {
		return nil
	}
	history, asOf := r.table.history, time.Now().Add(-stale)
	i := len(history)
	for i > 0 && !history[i-1].setUp && history[i-1].at.After(asOf) {
		i--
	}
	return history[i:]
}

func (c *Cluster) read(r *request, stale time.Duration) (runtime.Object, error) {
	key := key(r.namespace, r.name)
	o, unseen := r.table.byKey[key], r.unseen(stale)
	if i := slices.IndexFunc(unseen, func(ch change) bool { return ch.key() == key }); i >= 0 {
		o = unseen[i].old
	}
	if o == nil {
		return nil, apierrors.NewNotFound(r.table.groupResource(), r.name)
	}
	return o, nil
}

// listing is what a list selected at one version. It is kept while it is read in pages.
type listing struct {
	items   []runtime.Object
	version uint64
	at      time.Time
}

func (c *Cluster) newListing(r *request, stale time.Duration) listing {
	l := listing{version: c.version, at: time.Now()}
	found := map[string]object{}
	for key := range r.table.shelves[r.filter.shelf] {
		found[key] = r.table.byKey[key]
	}
	for _, ch := range slices.Backward(r.unseen(stale)) {
		found[ch.key()], l.version = ch.old, ch.version-1
	}
	for _, key := range slices.Sorted(maps.Keys(found)) {
		if o := found[key]; r.filter.matches(o) {
			l.items = append(l.items, o)
		}
	}
	return l
}

func (c *Cluster) list(r *request, stale time.Duration) (runtime.Object, error) {
	maps.DeleteFunc(c.listings, func(_ int, l listing) bool { return time.Since(l.at) > historyAge })
	var l listing
	var id, from int
	if r.query.Continue == "" {
		l, id = c.newListing(r, stale), c.next()
	} else {
		var held bool
		if _, err := fmt.Sscanf(r.query.Continue, "%d-%d", &id, &from); err != nil || from < 0 {
			return nil, apierrors.NewBadRequest("invalid continue token")
		}
		if l, held = c.listings[id]; !held || from > len(l.items) {
			return nil, apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result.")
		}
	}

	list, page := r.table.newList(), l.items[from:]
	header := must(meta.ListAccessor(list))
	header.SetResourceVersion(formatVersion(l.version))
	// At version 0 the real server answers from its cache, and ignores the limit.
	if limit := int(r.query.Limit); limit > 0 && limit < len(page) && r.query.ResourceVersion != "0" {
		page, c.listings[id] = page[:limit], l
		header.SetContinue(fmt.Sprintf("%d-%d", id, from+limit))
	}
	return list, meta.SetList(list, page)
}
