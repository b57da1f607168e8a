// Package descheduler compares snug's Planner.Rebalance with Descheduler's own LowNodeUtilization
// plugin, in memory:
//
//	GOMAXPROCS=1 go -C benchmarks/peers/descheduler test -bench . -benchtime 1x
//
// The inputs are generated clusters and, if SNUG_DATA is set, two snapshots of Azure's VM trace.
//
// It is a module of its own so that no other module depends on Descheduler. Its go.mod excludes the
// version of k8s.io/kube-openapi that Descheduler requires, which does not exist, and holds the
// Prometheus client at the version that Descheduler compiles with.
package descheduler
