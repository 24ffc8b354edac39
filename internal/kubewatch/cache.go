package kubewatch

import (
	"cmp"
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Cache keeps a copy of a [Source]'s objects, to save a poller its requests. Like any
// watch it can lag, so nothing is destroyed on its word. The zero value is empty.
type Cache[T metav1.Object] struct {
	mu       sync.Mutex
	items    map[types.UID]T
	watching bool
}

// Run keeps the cache up to date, as [Source.Follow] does. Trim drops from each object what is not needed.
func (c *Cache[T]) Run(ctx context.Context, source Source[T], trim func(T)) error {
	defer c.locked(func() { c.items, c.watching = nil, false })
	put := func(item T) {
		trim(item)
		c.items[item.GetUID()] = item
	}
	return source.Follow(ctx, "", Handler[T]{
		Listed: func(all []T) {
			c.locked(func() {
				c.items = make(map[types.UID]T, len(all))
				for _, item := range all {
					put(item)
				}
			})
		},
		Changed: func(item T, gone bool) {
			c.locked(func() {
				if put(item); gone {
					delete(c.items, item.GetUID())
				}
			})
		},
		Health: func(err error) { c.locked(func() { c.watching = err == nil }) },
	})
}

// Select returns the objects that match, by name. They must not be changed. It
// reports false while there is no watch open, and the caller should then ask the server.
func (c *Cache[T]) Select(match func(T) bool) (found []T, ok bool) {
	c.locked(func() {
		for _, item := range c.items {
			if c.watching && match(item) {
				found = append(found, item)
			}
		}
		ok = c.watching
	})
	slices.SortFunc(found, func(a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return found, ok
}

func (c *Cache[T]) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}
