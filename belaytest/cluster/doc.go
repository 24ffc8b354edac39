// Package cluster is a simulated Kubernetes cluster that the instances of a
// [belaytest.Cloud] join, behind real client-go clientsets.
//
// It keeps the API's behaviour where a tool that manages nodes depends on it:
// evictions and budgets, graceful deletion, finalizers, resource versions,
// selectors, patches and watches. It is not a whole cluster. It has no RBAC
// objects, discovery or server-side apply, and its controllers act at once. A
// request that it does not simulate fails with [errors.ErrUnsupported]. By default
// it is forgiving: pass [Strict] for a scheduler, controllers and volumes that
// behave more like the real ones.
//
// Clients are answered in memory, and the cluster keeps plain time and no
// goroutine, so it runs under [testing/synctest]. Create it inside the bubble.
//
// Every request meets the cloud's latency, faults and trace. Its action is
// "kube:", the RBAC verb, a space and the resource, as in
//
//	cloud.Inject(belaytest.Deny("kube:create pods/eviction").On("default/web-0"))
//
// Its resource is the object's name, or "namespace/name". For a list or a watch
// it is the one name or node that the field selector asks for, if any.
// [belaytest.Stale] affects only reads at resource version "0". A throttled
// request carries Retry-After, so client-go repeats it up to ten times, as it does
// a read whose connection breaks.
//
// A test sets the world up with methods such as [Cluster.AddWorkload], and asserts
// on it with methods such as [Cluster.PodsOn]. Those take no time, are never stale,
// and panic on a mistake in the set-up. [Cluster.Admin] does whatever they don't.
package cluster
