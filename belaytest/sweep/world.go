package sweep

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay/belay"
	"github.com/belay/belay/belaytest"
)

// world is what a sweep can see, in a form that compares between runs. A resource
// that doesn't exist has the zero fact.
type world map[belay.Resource]fact

// fact is how one resource stands. Marks are apart, since a success may fail to clear one.
type fact struct{ state, marks string }

func (f fact) String() string {
	switch {
	case f == fact{}:
		return "absent"
	case f.marks == "":
		return f.state
	}
	return strings.TrimSpace(f.state + " with marks " + f.marks)
}

// look reads the world. Instances and Nodes that an operation adds have other
// ids in each run, so they show only in their group's size, unless something is
// unusual about them.
func (r *run) look() world {
	w := world{}
	managed := map[string]bool{} // groups that come and go with a node group
	for _, n := range r.cloud.Nodegroups() {
		resource := belay.Resource{Kind: belay.KindNodegroup, Scope: n.Cluster, ID: n.Name}
		tags, marks := split(n.Tags)
		w[resource] = fact{fmt.Sprintf("%s, tags %s", n.Status, tags), marks}
		managed[n.Group] = r.before != nil && r.before[belay.Resource{Kind: belay.KindGroup, ID: n.Group}] == fact{}
	}
	for _, g := range r.cloud.Groups() {
		if !managed[g.Name] {
			w.addGroup(g)
		}
	}
	dead := map[string]bool{} // Nodes that follow their instances
	for resource := range r.before {
		if resource.Kind == belay.KindInstance && r.operation.Cluster != nil {
			dead[r.operation.Cluster.NodeName(resource.ID)] = true
		}
	}
	groupOf := map[string]string{} // by Node
	for _, i := range r.cloud.Instances() {
		resource := belay.Resource{Kind: belay.KindInstance, ID: i.ID}
		_, marks := split(i.Tags)
		if r.arranged(resource) || i.Group == "" || marks != "" || i.Protected {
			w[resource] = fact{fmt.Sprintf("%s, group %q, %s, protected %t", i.State, i.Group, i.Lifecycle, i.Protected), marks}
		}
		if r.operation.Cluster != nil {
			node := r.operation.Cluster.NodeName(i.ID)
			delete(dead, node)
			groupOf[node] = i.Group
		}
	}
	for _, a := range r.cloud.LifecycleActions() {
		if a.State == belaytest.ActionCompleted && !strings.HasSuffix(a.Hook, "-LC-Hook") { // EKS completes those
			w[belay.Resource{Kind: belay.KindLifecycleAction, Scope: a.Group + "/" + a.Hook, ID: a.InstanceID}] = fact{state: string(a.Result)}
		}
	}
	if r.operation.Cluster != nil {
		r.addCluster(w, dead, groupOf)
	}
	return w
}

// arranged reports whether a resource was there before the operation.
func (r *run) arranged(resource belay.Resource) bool {
	return r.before == nil || r.before[resource] != fact{}
}

func (w world) addGroup(g belaytest.Group) {
	tags, marks := split(g.Tags)
	w[belay.Resource{Kind: belay.KindGroup, ID: g.Name}] = fact{fmt.Sprintf("min %d, suspended %v, tags %s", g.Min, g.Suspended, tags), marks}
	w[belay.Resource{Kind: belay.KindCapacity, ID: g.Name}] = fact{state: fmt.Sprint("desired ", g.Desired)}
	w[belay.Resource{Kind: belay.KindMaxSize, ID: g.Name}] = fact{state: fmt.Sprint("max ", g.Max)}
}

func (r *run) addCluster(w world, dead map[string]bool, groupOf map[string]string) {
	for _, n := range r.operation.Cluster.Nodes() {
		if !dead[n.Name] {
			w.addNode(n, r.arranged(belay.Resource{Kind: belay.KindNode, ID: n.Name}))
			w.addTaint(groupOf[n.Name], n)
		}
	}
	for _, p := range r.operation.Cluster.Pods() {
		resource := belay.Resource{Kind: belay.KindPod, Scope: p.Namespace, ID: p.Name}
		if r.arranged(resource) && p.DeletionTimestamp == nil {
			w[resource] = fact{state: "running as " + string(p.UID)}
		}
	}
}

// split returns other people's tags or annotations, and the keys of belay's,
// whose values differ from run to run.
func split(all map[string]string) (others, marks string) {
	var theirs, ours []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if strings.HasPrefix(key, "belay:") || strings.HasPrefix(key, "belay/") {
			ours = append(ours, key)
		} else {
			theirs = append(theirs, key+"="+all[key])
		}
	}
	return fmt.Sprint(theirs), strings.Join(ours, " ")
}

// resources returns every resource of the worlds, in a fixed order.
func resources(worlds ...world) []belay.Resource {
	all := world{}
	for _, w := range worlds {
		maps.Copy(all, w)
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b belay.Resource) int { return strings.Compare(a.String(), b.String()) })
}
