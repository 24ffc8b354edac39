package cycle_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
	"github.com/belay/belay/cycle"
)

var seeds = flag.Uint64("seeds", 6, "how many seeds the property test tries")

// meddle does one thing that an autoscaler or the Spot market might.
func (w *world) meddle(random *rand.Rand) {
	g := w.Group(group)
	alive := slices.DeleteFunc(w.Instances(), going)
	victim := alive[random.IntN(len(alive))]
	w.outside(func() {
		switch random.IntN(4) {
		case 0:
			w.Kill(victim.ID)
		case 1:
			w.SetDesired(group, g.Desired+1+random.IntN(2))
		case 2:
			w.SetDesired(group, g.Desired-1)
		default:
			node := w.cluster.Node(w.cluster.NodeName(victim.ID))
			if victim.Lifecycle == "InService" && g.Desired > g.Min && (node == nil || node.Annotations[guardKey] == "") {
				w.ScaleIn(victim.ID)
			}
		}
	})
}

// The world checks the invariants after every call. This adds what must hold at the end.
func TestCyclesBesideAnAutoscalerAndSpotLosses(t *testing.T) {
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		size, batch, mode := 2+random.IntN(2), 1+random.IntN(2), []option{nil, detaching}[random.IntN(2)]
		spec := belaytest.Group{Min: 1, Desired: size, Max: size + random.IntN(6)}
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, spec, func(t *testing.T, w *world) {
				patience := 24 * time.Hour
				if random.IntN(3) == 0 {
					patience = time.Duration(random.IntN(300)) * time.Second
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				var others sync.WaitGroup
				others.Go(func() {
					for range 4 {
						time.Sleep(time.Second + time.Duration(random.Int64N(int64(90*time.Second))))
						w.meddle(random)
					}
				})
				report, err := w.Cycle(ctx, group, cycle.Selector{All: true}, mode, raising, batchOf(batch))
				others.Wait()

				require.Subset(t, []belay.Kind{belay.KindCapacity, belay.KindMaxSize}, leftKinds(err), "%v", err)
				w.requireNoMarks()
				if !slices.Contains(leftKinds(err), belay.KindMaxSize) {
					require.Equal(t, spec.Max, w.Group(group).Max)
				}
				if ctx.Err() == nil {
					require.Empty(t, report.Remaining, "%v", err)
					require.Empty(t, w.survivors())
				}
			}, func(o *belaytest.Options) { o.Seed, o.LaunchJitter = seed, 40*time.Second })
		})
	}
}
