# The handler of package termination/kube.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-termination
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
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
  # Without this, a drain warns once, and goes by the Node's status for its volumes.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
# Its Events. Without this, the handler warns and goes on.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: belay-termination-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
