// Package cycle replaces the nodes of an Auto Scaling group a batch at a time:
// it adds capacity, waits for it to serve, drains the old nodes, waits for their
// workloads to run elsewhere, and only then terminates them.
//
// It evicts nothing until a batch's replacements serve, terminates no node that
// live reads don't show cordoned and empty, and takes no instance out of its
// group without first tagging it with the way back. After a failure, finished
// batches stay, and the current one is undone or named in a [*belay.Error].
//
// It judges a workload only by whether its pods are Ready, and doesn't stop AWS or an
// autoscaler from removing nodes meanwhile. AWS has no compare-and-set, so a change that
// another program makes to the group's sizes just before one of ours can be overwritten.
//
// A group has one cycle at a time, which holds a Kubernetes Lease and records on it
// each change before making it. So any process can go on with a cycle
// ([Manager.Resume]) or take its batch back ([Manager.Undo], [Manager.Recover]),
// and a reconciler can drive one in steps ([Manager.StartCycle]).
//
// [Manager.Remove] removes one node without waiting for another.
package cycle
