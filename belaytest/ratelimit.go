package belaytest

import "time"

// RateLimit throttles the calls that exceed a rate, as an account's limit does. All the
// calls that it matches, from any process, share one bucket of burst tokens, which
// starts full and gains perSecond of them each second.
func RateLimit(action string, perSecond float64, burst int) Fault {
	f := Throttle(action)
	f.allowed = bucket{perSecond: perSecond, size: float64(burst)}
	return f
}

// bucket is a token bucket. The zero value never has a token.
type bucket struct {
	perSecond, size float64
	spent           float64
	asOf            time.Time
}

func (b *bucket) take(now time.Time) bool {
	b.spent, b.asOf = max(b.spent-now.Sub(b.asOf).Seconds()*b.perSecond, 0), now
	if b.spent+1 > b.size {
		return false
	}
	b.spent++
	return true
}
