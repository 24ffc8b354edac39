# Every call of package cycle but Remove.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-cycle
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Without these two, a blocking cycle warns, and polls.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [watch]
  # Without this, a cycle warns once, and goes by the Node's status for its volumes.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
# Its Events. Without this, a cycle warns once, and goes on.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-cycle-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# The same calls. The namespace is Options.Namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-cycle-lease
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # which RBAC can't narrow by name
  # Each group's Lease has a name of its own. See permissions.md for how to list them here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
---
# Remove.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-cycle-remove
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Without this, a drain warns, and retries a blocked eviction every 5 s.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Without this, it warns once, and goes by the Node's status for its volumes.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
