package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// The weights of the real scheduler's default profile. Each score is from 0 to 1.
const (
	taintWeight  = 3
	spreadWeight = 2
	roomWeight   = 1
)

// best returns the first of the feasible nodes with the highest score.
func (a *attempt) best(feasible, nodes []*nodeInfo) *nodeInfo {
	if len(feasible) == 1 {
		return feasible[0]
	}
	taints := make([]float64, len(feasible))
	for i, n := range feasible {
		for _, t := range n.Spec.Taints {
			if t.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(a.pod, t) {
				taints[i]++
			}
		}
	}
	crowding := a.crowding(feasible, nodes)
	mostTaints, mostCrowding := max(slices.Max(taints), 1), max(slices.Max(crowding), 1)

	scores := make([]float64, len(feasible))
	for i, n := range feasible {
		room := (free(n.scored.cpu+a.scored.cpu, n.allocatable.cpu) + free(n.scored.memory+a.scored.memory, n.allocatable.memory)) / 2
		scores[i] = taintWeight*(1-taints[i]/mostTaints) + spreadWeight*(1-crowding[i]/mostCrowding) + roomWeight*room
	}
	return feasible[slices.Index(scores, slices.Max(scores))]
}

// free returns the share of a resource that is not used.
func free(used, allocatable int64) float64 {
	if used >= allocatable {
		return 0
	}
	return 1 - float64(used)/float64(allocatable)
}
