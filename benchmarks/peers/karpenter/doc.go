// Package karpenter compares snug's provisioning and consolidation with Karpenter's own code, in
// memory, on the AWS price list that ships with Karpenter's module:
//
//	GOMAXPROCS=1 go -C benchmarks/peers/karpenter test -bench . -benchtime 1x
//
// It is a module of its own because Karpenter requires an older Kubernetes than package kube does.
package karpenter
