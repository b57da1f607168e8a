# What a killed run of version 1 leaves. Never edit it: later releases must read it.
apiVersion: v1
kind: Node
metadata:
  name: draining
  annotations: {snug.snug.github.io/cordon: v1.k7x2m9qp, team: web}
spec: {unschedulable: true}
---
apiVersion: v1
kind: Node
metadata: {name: avoided}
spec:
  taints:
  - {key: dedicated, value: db, effect: NoSchedule}
  - {key: snug.snug.github.io/avoid, value: v1.k7x2m9qp, effect: PreferNoSchedule}
---
apiVersion: v1
kind: Node
metadata: {name: repairs}
spec: {unschedulable: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  labels: {snug.snug.github.io/handover: v1.k7x2m9qp.2}
spec: {replicas: 3, selector: {matchLabels: {app: web}}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rescaled
  namespace: shop
  labels: {snug.snug.github.io/handover: v1.k7x2m9qp.2}
spec: {replicas: 7, selector: {matchLabels: {app: rescaled}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: shop
  labels: {app: web}
  annotations:
    snug.snug.github.io/deletion-cost: v1.k7x2m9qp.-5
    controller.kubernetes.io/pod-deletion-cost: "-2147483648"
---
apiVersion: v1
kind: Pod
metadata:
  name: rescaled-1
  namespace: shop
  labels: {app: rescaled}
  annotations:
    snug.snug.github.io/deletion-cost: v1.k7x2m9qp
    controller.kubernetes.io/pod-deletion-cost: "-2147483648"
