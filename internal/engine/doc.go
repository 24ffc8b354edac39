// Package engine replaces the instances of an Auto Scaling group a batch at a time.
// It knows groups, instances and a [Record]. What runs on the instances is behind
// [Cluster], and where the record is kept behind [Store], so it links no Kubernetes.
//
// Start at runbook.go, which lists the stages of a batch, each with its undo. One
// pass reads a [Snapshot], brings the record up to date with it (observe.go), and runs
// the stages until one has to wait. A blocking call and a step make the same passes.
package engine
