// Package differential checks package kube against kube-scheduler itself.
//
// Its test gives the same random clusters, configurations and pods to both, and
// compares every verdict, reason, message and score. To look further:
//
//	go test ./differential -v -seed 1000 -pairs 2000000
package differential
