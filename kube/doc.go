// Package kube converts Kubernetes objects into a [fit.Cluster] that has the filters and scores of
// kube-scheduler v1.38, or of an earlier [Options.Version].
//
// An [Adapter] receives nodes, pods and related objects, from a file through [Adapter.Set] or from
// informers through [Adapter.Handler]. Events may arrive in any order and more than once. The
// adapter applies the API server's defaults, so hand-written manifests work too. Each [Pod] then
// has a shape (a compiled request) in [Adapter.Cluster], and each bound pod has a placement.
// Packages score, fragment, topology and repack work on that cluster.
//
// A [Config] is a KubeSchedulerConfiguration. A pod's schedulerName selects a [Profile], whose
// filters are compiled into the pod's shape and whose [Profile.Scorer] ranks nodes.
//
// To schedule, take each pod of [Adapter.Pending], ask a placer for the best node, call
// [Adapter.Reserve], and bind the pod. If the binding fails, call [Adapter.Unreserve]. The program
// in examples/scheduler does this. To show why each node accepts or rejects a pod, call
// [Adapter.Explain].
//
// [Adapter.Gangs] and [Adapter.ConvertGang] handle jobs whose pods must start together.
// [Adapter.Mobility] tells a planner which pods are safe to move, and [Adapter.NodeTemplates] which
// nodes it could add.
//
// GPUs may come from a device plugin, DRA, HAMi or KAI; see [Pod.Devices] and [Adapter.CardNames].
//
// Some constraints, such as unbound volume claims, are not modelled. [Pod.Unmodelled] lists them
// for each pod, and [Adapter.Warnings] lists the objects that the input lacks.
//
// The package never contacts a cluster.
package kube
