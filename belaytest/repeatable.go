package belaytest

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

// draw returns a number from 0 up to 1 that depends only on the seed, the clock,
// the process and the subject. Unlike the next number of a stream, it is the same
// whichever goroutine asks first.
func (p *Process) draw(subject string) float64 {
	hash := fnv.New64a()
	fmt.Fprint(hash, p.cloud.gate.seed, p.serial, subject)
	return rand.New(rand.NewPCG(hash.Sum64(), uint64(time.Now().UnixNano()))).Float64()
}

// steady returns the call as [Options.Repeatable] traces it: the name of a new
// Kubernetes Event loses its last part, which by convention is random.
func (p *Process) steady(call Call) Call {
	if dot := strings.LastIndex(call.Resource, "."); dot > 0 && call.Action == "kube:create events" && p.cloud.gate.repeatable.Load() {
		call.Resource = call.Resource[:dot]
	}
	return call
}

// stagger returns how long a call takes to reach the cloud. Go runs what is due at one
// instant in any order, so under [Options.Repeatable] each call has an instant of its own.
func (p *Process) stagger(call Call) time.Duration {
	if !p.cloud.gate.repeatable.Load() {
		return 0
	}
	return time.Duration(p.draw(call.Action+" "+call.Resource) * float64(time.Millisecond))
}

// retryer returns the SDK's standard retryer with seeded jitter under
// [Options.Repeatable], and otherwise nil, which leaves the choice to the SDK.
func (p *Process) retryer() func() aws.Retryer {
	if !p.cloud.gate.repeatable.Load() {
		return nil
	}
	return func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) { o.Backoff = retry.BackoffDelayerFunc(p.retryPause) })
	}
}

// retryPause has the range of the SDK's own pauses.
func (p *Process) retryPause(attempt int, err error) (time.Duration, error) {
	first := 50 * time.Millisecond
	if retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() {
		first = time.Second
	}
	longest := min(first<<min(max(attempt-1, 0), 16), retry.DefaultMaxBackoff)
	return time.Duration(p.draw("retry") * float64(longest)), nil
}
