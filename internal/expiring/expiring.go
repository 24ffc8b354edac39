// Package expiring has maps whose entries last for a fixed time. It starts no goroutine.
package expiring

import (
	"container/list"
	"iter"
	"sync"
	"time"
)

// Map keeps each entry until its owner calls [Map.Expire], so the owner chooses which
// time counts, such as that of the last good listing. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	lifetime time.Duration
	byKey    map[K]*list.Element
	order    list.List // of entry, oldest first
}

type entry[K comparable, V any] struct {
	key   K
	value V
	until time.Time
}

// NewMap returns an empty map whose entries last for lifetime.
func NewMap[K comparable, V any](lifetime time.Duration) *Map[K, V] {
	return &Map[K, V]{lifetime: lifetime, byKey: map[K]*list.Element{}}
}

// Get returns the key's value, however old it is.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	if e := m.byKey[key]; e != nil {
		return e.Value.(entry[K, V]).value, true
	}
	return value, false
}

// Has reports whether the key has a value, however old it is.
func (m *Map[K, V]) Has(key K) bool { return m.byKey[key] != nil }

// Set gives the key a value, and a whole lifetime from now.
func (m *Map[K, V]) Set(key K, value V) {
	m.Delete(key)
	m.byKey[key] = m.order.PushBack(entry[K, V]{key, value, time.Now().Add(m.lifetime)})
}

// Delete removes the key, if it is there.
func (m *Map[K, V]) Delete(key K) {
	if e := m.byKey[key]; e != nil {
		m.order.Remove(e)
		delete(m.byKey, key)
	}
}

// Len returns the number of entries.
func (m *Map[K, V]) Len() int { return len(m.byKey) }

// All yields the entries, oldest first. The loop may delete the entry that it is given.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for e := range m.entries {
			if !yield(e.key, e.value) {
				return
			}
		}
	}
}

// Expire removes the entries whose lifetime has ended by t, except those for which
// keep, which may be nil, holds.
func (m *Map[K, V]) Expire(t time.Time, keep func(K) bool) {
	for e := range m.entries {
		if t.Before(e.until) {
			return
		}
		if keep == nil || !keep(e.key) {
			m.Delete(e.key)
		}
	}
}

func (m *Map[K, V]) entries(yield func(entry[K, V]) bool) {
	for e, next := m.order.Front(), (*list.Element)(nil); e != nil; e = next {
		if next = e.Next(); !yield(e.Value.(entry[K, V])) {
			return
		}
	}
}

// Cache is a [Map] that expires by the clock, and is safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries *Map[K, V]
}

// NewCache returns an empty cache whose entries last for lifetime.
func NewCache[K comparable, V any](lifetime time.Duration) *Cache[K, V] {
	return &Cache[K, V]{entries: NewMap[K, V](lifetime)}
}

// Has reports whether the key has a value that has not expired.
func (c *Cache[K, V]) Has(key K) bool {
	_, found := c.Get(key)
	return found
}

// Add gives the key a value unless it has one, and returns the one that it then has.
func (c *Cache[K, V]) Add(key K, value V) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Expire(time.Now(), nil)
	if old, found := c.entries.Get(key); found {
		return old
	}
	c.entries.Set(key, value)
	return value
}

// Get returns the key's value, unless that has expired.
func (c *Cache[K, V]) Get(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Expire(time.Now(), nil)
	return c.entries.Get(key)
}

// Set gives the key a value, and a whole lifetime from now.
func (c *Cache[K, V]) Set(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Expire(time.Now(), nil)
	c.entries.Set(key, value)
}

// Delete removes the key, if it is there.
func (c *Cache[K, V]) Delete(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Delete(key)
}
