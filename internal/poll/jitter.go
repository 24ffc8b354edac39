package poll

import (
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Spread returns a duration from zero up to d, which must be positive.
//
// It is seeded by the clock and by key, which names what is being waited for. A real
// clock never repeats, so processes drift apart. A simulated one does, so a test
// replays exactly. Waits that begin at one instant differ if their keys do.
func Spread(key string, d time.Duration) time.Duration {
	hash := fnv.New64a()
	hash.Write([]byte(key))
	return time.Duration(rand.New(rand.NewPCG(hash.Sum64(), uint64(time.Now().UnixNano()))).Int64N(int64(d)))
}

// Jitter returns d, give or take a tenth. See [Spread] for key.
func Jitter(key string, d time.Duration) time.Duration { return d - d/10 + Spread(key, d/5+1) }

// Backoff gives pauses that grow, with jitter, and never stop.
type Backoff struct {
	key    string
	pauses backoff.BackOff
}

// NewBackoff returns pauses that grow from about first to about longest. See [Spread] for key.
func NewBackoff(key string, first, longest time.Duration) *Backoff {
	return &Backoff{key, backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(first), backoff.WithMaxInterval(longest),
		backoff.WithMaxElapsedTime(0), backoff.WithRandomizationFactor(0))}
}

// Next returns the next pause, give or take a half.
func (b *Backoff) Next() time.Duration {
	d := b.pauses.NextBackOff()
	return d/2 + Spread(b.key, d+1)
}

// Reset starts again from the first pause.
func (b *Backoff) Reset() { b.pauses.Reset() }
