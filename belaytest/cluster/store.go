package cluster

import (
	"maps"
	"slices"
	"sort"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A table forgets a change once it is older than historyAge and has historySize after it.
const (
	historyAge  = 5 * time.Minute
	historySize = 1000
)

// store is the cluster's etcd.
type store struct {
	nodes, pods, budgets, daemonSets, namespaces *table
	leases, events, attachments, claims, volumes *table

	tables    []*table
	version   uint64 // of the latest change
	serial    int
	settingUp bool
	unsettled []change // what the controllers have yet to see
	listings  map[int]listing
}

// table holds the objects of one kind.
type table struct {
	kind
	byKey   map[string]object
	shelves map[shelf]sets.Set[string]
	watches map[shelf]sets.Set[*watcher]
	hooks   []func(change)

	history   []change
	forgotten uint64 // the version up to which history is gone
}

// change is one write. A creation has no old object, and a removal no new one.
type change struct {
	table    *table
	old, new object
	version  uint64
	at       time.Time
	setUp    bool
}

// versions returns a change's objects, either of which may be nil.
func versions[T object](ch change) (before, after T) {
	before, _ = ch.old.(T)
	after, _ = ch.new.(T)
	return before, after
}

func (ch change) key() string {
	if ch.new != nil {
		return keyOf(ch.new)
	}
	return keyOf(ch.old)
}

func newStore() store {
	s := store{listings: map[int]listing{}}
	add := func(gv schema.GroupVersion, name, resource string, namespaced bool) *table {
		t := &table{
			kind:    kind{gv.WithKind(name), resource, namespaced},
			byKey:   map[string]object{},
			shelves: map[shelf]sets.Set[string]{},
			watches: map[shelf]sets.Set[*watcher]{},
		}
		s.tables = append(s.tables, t)
		return t
	}
	core := corev1.SchemeGroupVersion
	s.nodes = add(core, "Node", "nodes", false)
	s.pods = add(core, "Pod", "pods", true)
	s.namespaces = add(core, "Namespace", "namespaces", false)
	s.events = add(core, "Event", "events", true)
	s.claims = add(core, "PersistentVolumeClaim", "persistentvolumeclaims", true)
	s.volumes = add(core, "PersistentVolume", "persistentvolumes", false)
	s.budgets = add(policyv1.SchemeGroupVersion, "PodDisruptionBudget", "poddisruptionbudgets", true)
	s.daemonSets = add(appsv1.SchemeGroupVersion, "DaemonSet", "daemonsets", true)
	s.leases = add(coordinationv1.SchemeGroupVersion, "Lease", "leases", true)
	s.attachments = add(storagev1.SchemeGroupVersion, "VolumeAttachment", "volumeattachments", false)
	return s
}

// next returns a number that the cluster has not used before.
func (s *store) next() int {
	s.serial++
	return s.serial
}

func formatVersion(v uint64) string { return strconv.FormatUint(v, 10) }

// put stores an object, which the caller must not change afterwards.
func (s *store) put(t *table, o object) {
	s.version++
	o.SetResourceVersion(formatVersion(s.version))
	o.GetObjectKind().SetGroupVersionKind(t.gvk)
	s.commit(change{table: t, old: t.byKey[keyOf(o)], new: o})
}

func (s *store) remove(t *table, o object) {
	s.version++
	s.commit(change{table: t, old: t.byKey[keyOf(o)]})
}

func (s *store) commit(ch change) {
	ch.version, ch.at, ch.setUp = s.version, time.Now(), s.settingUp
	t, key := ch.table, ch.key()
	var was, is []shelf
	if ch.old != nil {
		was = shelves(ch.old)
	}
	if ch.new != nil {
		is, t.byKey[key] = shelves(ch.new), ch.new
	} else {
		delete(t.byKey, key)
	}
	for _, sh := range was {
		if !slices.Contains(is, sh) {
			unshelve(t.shelves, sh, key)
			t.notify(sh, ch)
		}
	}
	for _, sh := range is {
		if !slices.Contains(was, sh) {
			shelve(t.shelves, sh, key)
		}
		t.notify(sh, ch)
	}

	t.history = append(t.history, ch)
	for len(t.history) > historySize && ch.at.Sub(t.history[0].at) > historyAge {
		t.forgotten = t.history[0].version
		t.history[0], t.history = change{}, t.history[1:]
	}
	s.unsettled = append(s.unsettled, ch)
	for _, hook := range t.hooks {
		hook(ch)
	}
}

func shelve[T comparable](index map[shelf]sets.Set[T], sh shelf, item T) {
	if index[sh] == nil {
		index[sh] = sets.New[T]()
	}
	index[sh].Insert(item)
}

func unshelve[T comparable](index map[shelf]sets.Set[T], sh shelf, item T) {
	if delete(index[sh], item); len(index[sh]) == 0 {
		delete(index, sh)
	}
}

// since returns the changes made after a version.
func (t *table) since(version uint64) []change {
	return t.history[sort.Search(len(t.history), func(i int) bool { return t.history[i].version > version }):]
}

// get returns the object with that key, or nil.
func get[T object](t *table, key string) T {
	o, _ := t.byKey[key].(T)
	return o
}

// current returns the stored version of o, or nil if it has gone or its name is another's.
func current[T object](t *table, o T) T {
	if now, ok := t.byKey[keyOf(o)].(T); ok && now.GetUID() == o.GetUID() {
		return now
	}
	var gone T
	return gone
}

// all returns the objects on a shelf, sorted by key.
func all[T object](t *table, sh shelf) []T {
	found := make([]T, 0, len(t.shelves[sh]))
	for _, key := range slices.Sorted(maps.Keys(t.shelves[sh])) {
		found = append(found, t.byKey[key].(T))
	}
	return found
}

// edit stores a changed copy of o, which must be current.
func edit[T object](c *Cluster, t *table, o T, change func(T)) {
	o = clone(o)
	change(o)
	c.put(t, o)
}

// now returns the time as the API stores it, to the second.
func now() time.Time { return time.Now().Truncate(time.Second) }
