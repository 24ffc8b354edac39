package belaytest

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// page returns the page of sorted keys that follows token, and the token for the
// next page, if there is one. A token is the last key given, so a listing neither
// skips nor repeats an item when others come and go.
func (c *Cloud) page(keys []string, token *string, size int) (page []string, next *string) {
	size = min(size, cmp.Or(c.options.PageSize, size))
	if token != nil {
		keys = keys[sort.Search(len(keys), func(i int) bool { return keys[i] > *token }):]
	}
	if len(keys) <= size {
		return keys, nil
	}
	return keys[:size], aws.String(keys[size-1])
}

// pageOf returns copies of one page of items, in the order of their keys.
func pageOf[T any](c *Cloud, items map[string]T, token *string, size int) (page []T, next *string) {
	keys, next := c.page(slices.Sorted(maps.Keys(items)), token, size)
	for _, key := range keys {
		page = append(page, deepCopy(items[key]))
	}
	return page, next
}

// pageSize returns the size that a call asked for, or fallback, and whether it is from 1 to most.
func pageSize(asked *int32, fallback, most int) (int, bool) {
	if asked == nil {
		return fallback, true
	}
	return int(*asked), *asked >= 1 && int(*asked) <= most
}
