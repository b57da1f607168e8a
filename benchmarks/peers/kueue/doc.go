// Package kueue compares snug's topology.Placer with Kueue's own topology-aware scheduling, in
// memory, on streams of gangs that arrive and leave:
//
//	GOMAXPROCS=1 go -C benchmarks/peers/kueue test -bench . -benchtime 1x
//
// It is a module of its own so that no other module depends on Kueue.
package kueue
