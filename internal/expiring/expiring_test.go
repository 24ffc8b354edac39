package expiring_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/belay/belay/internal/expiring"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func keys(m *expiring.Map[string, int]) (all []string) {
	for key := range m.All() {
		all = append(all, key)
	}
	return all
}

func TestMapExpiresOnlyAsOfTheTimeItIsGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, began := expiring.NewMap[string, int](time.Minute), time.Now()
		m.Set("renewed", 1)
		m.Set("kept", 2)
		m.Set("old", 3)
		time.Sleep(time.Second)
		m.Set("renewed", 4)
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"kept", "old", "renewed"}, keys(m))

		m.Expire(began.Add(time.Minute), func(key string) bool { return key == "kept" })
		assert.Equal(t, []string{"kept", "renewed"}, keys(m))
		value, found := m.Get("renewed")
		assert.True(t, found)
		assert.Equal(t, 4, value)

		for key := range m.All() {
			m.Delete(key)
		}
		assert.Zero(t, m.Len())
	})
}

func TestCacheKeepsTheFirstValueForOneLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := expiring.NewCache[string, int](time.Minute)
		assert.Equal(t, 1, c.Add("a", 1))
		time.Sleep(time.Minute - time.Nanosecond)
		assert.Equal(t, 1, c.Add("a", 2))
		assert.True(t, c.Has("a"))
		time.Sleep(time.Nanosecond)
		assert.False(t, c.Has("a"))
		assert.Equal(t, 3, c.Add("a", 3))
	})
}
