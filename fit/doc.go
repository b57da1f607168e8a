// Package fit holds the state of a cluster and decides whether a request fits a node, with the same
// results as Kubernetes' scheduler.
//
// Describe machines with [Node] and work with [Request]. A request is compiled once into a [Shape],
// as a regular expression is. Frequent calls then take small handles, and allocate nothing.
//
//	cluster := fit.NewCluster()
//	node, err := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
//	web, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 500}})
//	placement, err := cluster.Place("web-1", web, fit.Pick{Node: node})
//
// # Decisions and observed state
//
// [Cluster.Place] applies a scheduling decision, and rejects a request that does not fit.
// [Cluster.Record] enters observed state, such as a pod that another scheduler bound, and accepts
// it even if the node becomes overcommitted. Invalid input gets an error that names the field and
// value, and changes nothing.
//
// # Queries
//
// [Cluster.Fits] checks one node, [Cluster.Feasible] checks all nodes, and [Cluster.Explain]
// reports why nodes are infeasible. To simulate a change, make it after a [Cluster.Checkpoint] and
// roll back, or make it on a copy from [Cluster.CopyTo].
//
// # Units and limits
//
// Amounts are int64 values in any unit; Kubernetes uses millicores and bytes. Only GPUs have a
// fixed unit, the thousandth of a device. A cluster has at most 1,024 resource names in use at
// once. Sums that would exceed MaxInt64 are rejected with [ErrOverflow]. Counts of copies saturate
// at MaxInt32.
package fit
