package conformance

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/belay/belay/test/e2e/stack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type scenario struct {
	name string
	run  func(*testing.T, *world)
	// alone is set if the scenario pauses the controllers, which the others share.
	alone bool
}

func scenarios() []scenario {
	return slices.Concat(evictionScenarios(), apiScenarios(), drainScenarios(), schedulerScenarios())
}

func TestConformanceOfSimulator(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { s.run(t, newWorld(t, newSimulated(), "test")) })
		})
	}
}

func TestConformanceOfControlPlane(t *testing.T) {
	cp := stack.Kubernetes(t)
	cp.SetTimes(podTime, podTime)
	for i, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			if !s.alone {
				t.Parallel()
			}
			s.run(t, newWorld(t, controlPlane{cp}, fmt.Sprintf("test-%d", i)))
		})
	}
}
