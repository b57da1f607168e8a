# The node marks of version 2. Never edit this file: later releases must read it.
apiVersion: v1
kind: Node
metadata:
  name: draining
  annotations: {snug.snug.github.io/cordon: v2.k7x2m9qp}
spec:
  unschedulable: true
  taints:
  - {key: snug.snug.github.io/free, value: v2.k7x2m9qp, effect: PreferNoSchedule}
---
apiVersion: v1
kind: Node
metadata: {name: freed}
spec:
  taints:
  - {key: snug.snug.github.io/free, value: v2.k7x2m9qp.freed, effect: PreferNoSchedule}
---
apiVersion: v1
kind: Node
metadata: {name: cordoned}
spec:
  unschedulable: true
  taints:
  - {key: snug.snug.github.io/free, value: v2.k7x2m9qp.cordoned, effect: PreferNoSchedule}
