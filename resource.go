package belay

import "strings"

// Kind is the type of a [Resource]. Later releases may add kinds.
type Kind string

// The kinds of resource, with what each keeps in [Resource.Scope] and
// [Resource.ID].
const (
	KindCluster         Kind = "cluster"             // no scope, name if known
	KindNodegroup       Kind = "node-group"          // cluster, name
	KindGroup           Kind = "auto-scaling-group"  // no scope, name
	KindInstance        Kind = "instance"            // group if known, instance id
	KindCapacity        Kind = "capacity"            // no scope, name of the group whose desired size changed
	KindMaxSize         Kind = "max-size"            // no scope, name of the group whose maximum changed
	KindProtection      Kind = "scale-in-protection" // no scope, name of the group whose instances' protection changed
	KindLifecycleAction Kind = "lifecycle-action"    // "group/hook", instance id
	KindNode            Kind = "node"                // no scope, name
	KindCordon          Kind = "cordon"              // no scope, name of the Node
	KindPod             Kind = "pod"                 // namespace, name
	KindGuard           Kind = "scale-down-guard"    // no scope, name of the Node
	KindTaint           Kind = "taint"               // no scope, name of the group whose Nodes have a cycle's taint
	KindWorkload        Kind = "workload"            // namespace, "Kind/name" of its controller
	KindLease           Kind = "lease"               // namespace, name
)

// Resource names something that an operation changes or waits for.
type Resource struct {
	Kind Kind   `json:"kind"`
	ID   string `json:"id"`
	// Scope is what ID is unique within, such as a cluster. It may be empty.
	Scope string `json:"scope,omitempty"`
}

// String returns text such as "node group prod/gpu".
func (r Resource) String() string {
	return strings.TrimSpace(strings.ReplaceAll(string(r.Kind), "-", " ") + " " + r.Name())
}

// Name returns the ID within its scope, such as "prod/gpu".
func (r Resource) Name() string {
	if r.Scope == "" {
		return r.ID
	}
	return r.Scope + "/" + r.ID
}
