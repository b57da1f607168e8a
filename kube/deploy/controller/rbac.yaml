apiVersion: v1
kind: ServiceAccount
metadata: {name: snug-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: snug-controller}
rules:
# The objects that plans depend on.
- apiGroups: [""]
  resources: [nodes, pods, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes, csidrivers], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [podgroups]
  verbs: [list, watch]
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
# Cordons, taints and evictions.
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
# Handovers. Without these two rules, the pods that need one stay where they are.
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, patch]}
# Recording Events, and reading why a replacement pod failed.
- {apiGroups: [""], resources: [events], verbs: [list, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: snug-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: snug-controller}
subjects:
- {kind: ServiceAccount, name: snug-controller, namespace: kube-system}
---
# The leader's Lease, the Lease that excludes a concurrent apply, and the stored state.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: snug-controller, namespace: kube-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [snug-controller, snug-apply], verbs: [get, update]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [snug-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: snug-controller, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: snug-controller}
subjects:
- {kind: ServiceAccount, name: snug-controller, namespace: kube-system}
