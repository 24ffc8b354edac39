apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-operator
rules:
  - {apiGroups: [belay.example.com], resources: [nodepools], verbs: [list, watch, update]}
  - {apiGroups: [belay.example.com], resources: [nodepools/status], verbs: [update]}
  # The inventory
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  # Leader election
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [belay-operator], verbs: [get, update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
