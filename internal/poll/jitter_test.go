package poll_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay/internal/poll"
)

func TestJitterReplaysInSimulatedTime(t *testing.T) {
	run := func() (pauses []time.Duration) {
		synctest.Test(t, func(*testing.T) {
			backoff := poll.NewBackoff("a", time.Second, time.Minute)
			for range 20 {
				pause := poll.Jitter("a", time.Second) + backoff.Next()
				pauses = append(pauses, pause)
				time.Sleep(pause)
			}
		})
		return pauses
	}
	require.Equal(t, run(), run())
}

func TestJitterSpreadsByKeyAndByTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var byKey, byTime [10]int
		for i := range 1000 {
			byKey[poll.Spread(strconv.Itoa(i), 10)]++
		}
		for range 1000 {
			time.Sleep(time.Second)
			byTime[poll.Spread("same", 10)]++
		}
		for i := range 10 {
			require.InDelta(t, 100, byKey[i], 40)
			require.InDelta(t, 100, byTime[i], 40)
		}
	})
}
