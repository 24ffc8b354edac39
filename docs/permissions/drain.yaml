# Cordon, Uncordon and Recover alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-cordon
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
# Every call of package drain.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-drain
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
---
# Beside a role that drains, for the options Delete and Force.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-drain-force
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
---
# Beside a role that drains, for the option WaitForVolumes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-drain-volumes
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # Without this, a drain warns once, and goes by the Node's status.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
