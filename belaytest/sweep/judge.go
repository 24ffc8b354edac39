package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay/belay"
)

// judgeOutcome holds the settled world to what the operation returned.
func (r *run) judgeOutcome() {
	if r.crashed {
		return
	}
	if r.operation.Check != nil {
		if err := r.operation.Check(r.err); err != nil {
			r.fail("check failed: " + err.Error())
		}
	}
	if len(r.leftovers()) == 0 {
		r.judgeWorkloads("the operation")
	}
	for _, resource := range resources(r.before, r.after, r.clean.after) {
		was, now, done := r.before[resource], r.after[resource], r.clean.after[resource]
		switch {
		case resource.Kind == belay.KindPod: // an eviction can't be undone
		case r.wentWithNode(resource, r.after):
		case r.err == nil && r.clean.err == nil && now.state != done.state && !r.finished(resource):
			r.fail(fmt.Sprintf("the operation succeeded, but %s is (%s), not (%s)", resource, now, done))
		case r.err != nil && now.state != was.state && !r.names(r.leftovers(), resource) && !r.finished(resource):
			r.fail(fmt.Sprintf("%s went from (%s) to (%s), and is neither undone nor named", resource, was, now))
		}
	}
}

// judgeSurvival holds the operation to [Options.Survive].
func (r *run) judgeSurvival() {
	if len(r.schedule) != 1 || !slices.Contains(r.survive, r.schedule[0].Effect) || r.clean.err != nil {
		return
	}
	// Nobody can tell whether a write that got no answer will yet be applied.
	unanswered := r.schedule[0].Effect == Hang && r.firstStrike > 0 && r.calls[r.firstStrike-1].Writes
	named := slices.ContainsFunc(belay.Leftovers(r.err), func(l belay.Leftover) bool { return l.State == belay.LeftUnknown })
	switch {
	case r.err != nil && (!unanswered || !named):
		r.fail("one passing fault failed the operation")
	case r.err == nil && r.took > r.clean.took+stallTime:
		r.fail(fmt.Sprintf("one passing fault stalled the operation: it took %s, not %s", r.took, r.clean.took))
	}
}

// judgeRecovery holds the final world to what recovery said that it kept. The
// operation's own error still accounts for a leftover that has no mark to find.
func (r *run) judgeRecovery(final world, kept []belay.Resource) {
	if r.operation.Recover == nil && !r.crashed {
		return
	}
	if r.operation.Recover != nil {
		r.judgeWorkloads("recovery")
	}
	for _, resource := range resources(r.before, final) {
		was, now := r.before[resource], final[resource]
		switch {
		case resource.Kind == belay.KindPod, now == was, r.wentWithNode(resource, final), r.names(kept, resource):
		case now == r.clean.after[resource] && (r.clean.err == nil || r.finished(resource)):
		case now.marks == "" && (r.finished(resource) || r.names(r.leftovers(), resource)):
		case now.marks != "" && r.operation.Recover == nil:
		default:
			r.fail(fmt.Sprintf("%s went from (%s) to (%s), and recovery neither repairs nor reports it", resource, was, now))
		}
	}
}

func (r *run) judgeWorkloads(after string) {
	if r.workloads == nil {
		return
	}
	if err := r.workloads.Check(); err != nil {
		r.fail(fmt.Sprintf("a workload is worse off after %s: %v", after, err))
	}
}

// judgeForeign goes by id, so that a group's sizes and tags are ours or foreign together.
func (r *run) judgeForeign() {
	ours := map[string]bool{}
	for resource := range r.clean.touched {
		ours[resource.ID] = true
	}
	for _, resource := range resources(r.before) {
		if r.touched[resource] && !ours[resource.ID] && !r.finished(resource) {
			r.fail(fmt.Sprintf("%s was touched, though the clean run leaves it alone", resource))
		}
	}
}

func (r *run) finished(resource belay.Resource) bool {
	return r.operation.Finished != nil && r.operation.Finished(bearer(resource))
}

func (r *run) leftovers() (named []belay.Resource) {
	if r.crashed {
		return nil
	}
	for _, left := range belay.Leftovers(r.err) {
		named = append(named, left.Resource)
		// These are one leftover for a group, with the ids in its remedy.
		if each, ok := map[belay.Kind]belay.Kind{belay.KindProtection: belay.KindInstance, belay.KindTaint: belay.KindGuard}[left.Resource.Kind]; ok {
			for _, id := range strings.Fields(left.Remedy) {
				named = append(named, belay.Resource{Kind: each, ID: id})
			}
		}
	}
	return named
}

// wentWithNode reports whether a resource is the cordon or guard of a Node that is
// gone, which is then judged in its place.
func (r *run) wentWithNode(resource belay.Resource, w world) bool {
	node := bearer(resource)
	return node != resource && r.arranged(node) && w[node] == fact{}
}

// names reports whether a list leads its reader to the resource: by its kind and id,
// or by what owns it. A node group owns its group and instances, a lifecycle action
// its instance, and an instance its Node.
func (r *run) names(list []belay.Resource, resource belay.Resource) bool {
	return slices.ContainsFunc(list, func(named belay.Resource) bool {
		switch {
		case named.Kind == resource.Kind:
			return named.ID == resource.ID && (named.Scope == resource.Scope || named.Scope == "" || resource.Scope == "")
		case named.Kind == belay.KindNodegroup:
			return r.owners[resource.ID] == named
		case named.Kind == belay.KindLifecycleAction && resource.Kind == belay.KindInstance:
			return named.ID == resource.ID
		case bearer(resource).Kind == belay.KindNode && (named.Kind == belay.KindInstance || named.Kind == belay.KindLifecycleAction):
			return r.operation.Cluster.NodeName(named.ID) == resource.ID
		}
		return false
	})
}

// nodegroupOwners returns, by id, the node group of each group and instance that has one.
func (r *run) nodegroupOwners() map[string]belay.Resource {
	owners := map[string]belay.Resource{}
	for _, n := range r.cloud.Nodegroups() {
		if n.Group != "" {
			for _, id := range append(r.cloud.Group(n.Group).Instances, n.Group) {
				owners[id] = belay.Resource{Kind: belay.KindNodegroup, Scope: n.Cluster, ID: n.Name}
			}
		}
	}
	return owners
}
