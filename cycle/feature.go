package cycle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/belay/belay/drain"
	"github.com/belay/belay/internal/check"
	"github.com/belay/belay/internal/errclass"
)

// Feature is something that a cycle does unless it is in [CycleOptions.Disable].
// Later releases may add features.
type Feature string

// The features.
const (
	FeatureRefusals      Feature = "refusals"       // refuse a plan that is certain to fail; without it that is a warning
	FeatureServing       Feature = "serving"        // wait for a replacement's startup taints and DaemonSet pods
	FeatureWorkloads     Feature = "workloads"      // keep an old node until the workloads that left it have recovered
	FeatureZones         Feature = "zones"          // take old nodes from the zones in which the replacements landed
	FeatureTaint         Feature = "taint"          // put [TaintKey] on the nodes that are still to go
	FeatureLoadBalancers Feature = "load-balancers" // take a node out of load balancers before its pods go
	FeatureVolumes       Feature = "volumes"        // wait up to 2 minutes for its volumes to detach
	FeatureJobs          Feature = "jobs"           // let running Jobs that ask not to be disrupted finish
	FeatureDeadNodes     Feature = "dead-nodes"     // don't wait for a dead kubelet, and release its pods once the instance is off
	FeatureGiveUp        Feature = "give-up"        // in an undo, give up capacity that never launched
	FeatureEvents        Feature = "events"         // post Kubernetes Events on the Nodes
	FeatureWatch         Feature = "watch"          // in a blocking call, watch Nodes and pods in place of polling them
)

// checkFeatures refuses an unknown feature, and replaces the list by one in plain spelling.
func checkFeatures(disabled *[]Feature) error {
	known := []Feature{
		FeatureRefusals, FeatureServing, FeatureWorkloads, FeatureZones, FeatureTaint, FeatureLoadBalancers,
		FeatureVolumes, FeatureJobs, FeatureDeadNodes, FeatureGiveUp, FeatureEvents, FeatureWatch,
	}
	var plain []Feature
	for _, f := range *disabled {
		if f = check.Name(f); !slices.Contains(known, f) {
			return errclass.Invalid("Disable", fmt.Sprintf("%.70q is none of %v", f, known))
		}
		plain = append(plain, f)
	}
	*disabled = plain
	return nil
}

// features is those that are disabled.
type features []Feature

func (disabled features) has(f Feature) bool { return !slices.Contains(disabled, f) }

// leaveProperly fills in what the caller has left unset of a drain that must end within
// limit. Each wait that it adds is bounded well inside that, and then given up.
func (disabled features) leaveProperly(d drain.DrainOptions, limit time.Duration) drain.DrainOptions {
	limit = min(limit, cmp.Or(d.Timeout, limit))
	if disabled.has(FeatureLoadBalancers) {
		d.ExcludeFromLoadBalancers = true
	}
	if disabled.has(FeatureVolumes) && !d.WaitForVolumes {
		d.WaitForVolumes, d.VolumeTimeout = true, cmp.Or(d.VolumeTimeout, min(2*time.Minute, limit/6))
	}
	if disabled.has(FeatureJobs) && d.WaitFor == nil {
		d.WaitFor, d.WaitForTimeout = drain.ProtectedJob, cmp.Or(d.WaitForTimeout, limit/2)
	}
	if disabled.has(FeatureDeadNodes) {
		d.DeadAfter = cmp.Or(d.DeadAfter, time.Minute)
	}
	return d
}
