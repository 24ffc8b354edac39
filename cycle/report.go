package cycle

import (
	"slices"

	"github.com/belay/belay"
	"github.com/belay/belay/drain"
)

// Report says how far a cycle has got. From a dry run it is the plan.
type Report struct {
	belay.Progress
	Group  string `json:"group"`
	DryRun bool   `json:"dryRun,omitempty"`
	// Mark says how the cycle stands by its Lease: live, held after a stop, abandoned
	// once the Lease has lapsed or an undo has failed, and none once it has ended.
	Mark belay.Mark `json:"mark,omitzero"`
	// Replaced lists the nodes that the cycle has terminated.
	Replaced []Node `json:"replaced,omitempty"`
	// Skipped lists the chosen nodes that it has passed over, each with the reason.
	Skipped []Node `json:"skipped,omitempty"`
	// Remaining lists the others by batch, the current one first.
	Remaining [][]Node `json:"remaining,omitempty"`
	// RaisedMax is the maximum that the cycle has given the group, or would. Zero means none.
	RaisedMax int `json:"raisedMax,omitempty"`
	// Drains has the plan for each node. Only a dry run of a new cycle fills it in.
	Drains []drain.Report `json:"drains,omitempty"`
	// Undone lists what the call took back.
	Undone []belay.Resource `json:"undone,omitempty"`
}

// Node is an instance and its Node.
type Node struct {
	InstanceID string `json:"instanceID"`
	// Name is empty if the instance has no Node.
	Name string `json:"name,omitempty"`
	// Message says why the node was skipped. It is for people, and may change.
	Message string `json:"message,omitempty"`
}

// String returns text such as "ip-10-0-0-5 (i-0abc)".
func (n Node) String() string {
	if n.Name == "" {
		return n.InstanceID
	}
	return n.Name + " (" + n.InstanceID + ")"
}

func (j *job) report(progress belay.Progress) Report {
	r := Report{Progress: progress, Group: j.name, DryRun: j.o.DryRun, Drains: j.drains, Undone: j.undone}
	if j.lease != nil {
		r.Mark = j.leaseState()
	}
	if j.record == nil {
		return r
	}
	r.Replaced = slices.Clone(j.Replaced)
	for _, n := range j.Skipped {
		r.Skipped = append(r.Skipped, Node(n))
	}
	if j.Max != nil {
		r.RaisedMax = j.Max.To
	}
	if current := j.Batch.current(); len(current) > 0 {
		r.Remaining = append(r.Remaining, current)
	}
	r.Remaining = slices.AppendSeq(r.Remaining, slices.Chunk(slices.Clone(j.Todo), j.BatchSize))
	return r
}

// counts returns how many of the chosen nodes have been dealt with, and how many there are.
func (r *record) counts() (done, total int) {
	done = len(r.Replaced) + len(r.Skipped)
	return done, done + len(r.Batch.current()) + len(r.Todo)
}
