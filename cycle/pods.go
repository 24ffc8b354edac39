package cycle

import (
	"context"
	"slices"

	"github.com/belay/belay"
	"github.com/belay/belay/internal/engine"
	"github.com/belay/belay/internal/recovery"
	"github.com/belay/belay/internal/remedy"
	"github.com/belay/belay/internal/workloads"
)

// pods answers the engine's questions about what runs on a batch's Nodes.
type pods struct{ call *call }

func (p pods) Baseline(ctx context.Context, members []*engine.Member) (recovery.Baseline, error) {
	if !p.call.has(FeatureWorkloads) {
		return nil, nil
	}
	var nodes []string
	for _, m := range members {
		nodes = append(nodes, m.Name)
	}
	return p.call.view.baseline(ctx, nodes)
}

func (p pods) Health(ctx context.Context, baseline recovery.Baseline, move engine.Move, live bool) (recovery.Health, error) {
	if !p.call.has(FeatureWorkloads) { // an earlier call has recorded a baseline
		return recovery.Health{Live: true}, nil
	}
	check := workloads.Check{Draining: map[string]workloads.Kubelet{}, MinReady: p.call.options.MinReadyTime}
	for _, m := range move.Draining {
		switch {
		case m.Name == "":
		case !m.Dead:
			check.Draining[m.Name] = workloads.Alive
		case m.WasDead:
			check.Draining[m.Name] = workloads.WasDead
		default:
			check.Draining[m.Name] = workloads.Died
		}
	}
	for _, m := range move.Replacements {
		check.Replacements = append(check.Replacements, m.Name)
	}
	return p.call.view.health(ctx, baseline, check, live)
}

func (p pods) TiedToZone(ctx context.Context, m *engine.Member) (bool, error) {
	bound, err := p.call.view.podsOn(ctx, m.Name)
	return slices.ContainsFunc(bound, workloads.TiedToZone), err
}

func (pods) ShowWork(workload belay.Resource) string { return showWorkload(workload) }

func showWorkload(workload belay.Resource) string {
	return remedy.Command("kubectl", "get", "pods", "--namespace", workload.Scope, "--output", "wide")
}
