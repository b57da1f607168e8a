package repack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// The cheapest nodes for five pods are one of each type.
func ExamplePacker_Pack() {
	ctx, cluster := context.Background(), fit.NewCluster()
	web, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4}})
	if err != nil {
		log.Fatal(err)
	}

	packer, err := repack.NewPacker(cluster, repack.PackOptions{Types: []repack.NodeType{
		{Name: "large", Price: 16, Node: fit.Node{Capacity: fit.Resources{"cpu": 16}}},
		{Name: "small", Price: 5, Node: fit.Node{Capacity: fit.Resources{"cpu": 4}}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	var packing repack.Packing
	if err := packer.Pack(ctx, &packing, repack.Demand{Shape: web, Count: 5}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("cost", packing.Cost, "at least", packing.Bound)

	for _, item := range packing.Items {
		fmt.Print(item.Node, " ")
	}
	// Output:
	// cost 21 at least 21
	// large-1 large-1 large-1 large-1 small-1
}

// A packing is data. This one is carried out on the cluster that it was made for.
func ExamplePacking() {
	cluster := fit.NewCluster()
	agent, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1500}})
	web, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 7000}})
	batch, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 15000}})
	demands := []repack.Demand{{Shape: web, Count: 3}, {Shape: batch, Count: 1}}
	nodeType := repack.NodeType{Name: "general", Node: fit.Node{Capacity: fit.Resources{"cpu": 16000}}, Daemons: []fit.Shape{agent}}

	packer, err := repack.NewPacker(cluster, repack.PackOptions{Types: []repack.NodeType{nodeType}})
	if err != nil {
		log.Fatal(err)
	}
	var packing repack.Packing
	if err := packer.Pack(context.Background(), &packing, demands...); err != nil {
		log.Fatal(err)
	}

	for _, added := range packing.Added {
		if _, err := nodeType.AddTo(cluster, added.Name); err != nil {
			log.Fatal(err)
		}
	}
	for _, item := range packing.Items {
		node, _ := cluster.LookupNode(item.Node)
		if _, err := cluster.Place("", demands[item.Demand].Shape, fit.Pick{Node: node, GPUs: item.GPUs}); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(cluster.NumNodes(), "nodes;", packing.Leftovers[0])
	// Output:
	// 2 nodes; 1 left over: node types: 1 Insufficient cpu; nodes: 2 Insufficient cpu
}

// An autoscaler that grows one group at a time chooses among estimates.
func ExamplePacker_AppendEstimates() {
	ctx, cluster := context.Background(), fit.NewCluster()
	cache, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 2, "memory": 14}})
	packer, err := repack.NewPacker(cluster, repack.PackOptions{Types: []repack.NodeType{
		{Name: "general", Node: fit.Node{Capacity: fit.Resources{"cpu": 8, "memory": 32}}},
		{Name: "memory", Node: fit.Node{Capacity: fit.Resources{"cpu": 8, "memory": 64}}},
	}})
	if err != nil {
		log.Fatal(err)
	}

	estimates, err := packer.AppendEstimates(ctx, nil, repack.Demand{Shape: cache, Count: 12})
	if err != nil {
		log.Fatal(err)
	}
	expander := score.ExpandLeastIdle().Then(score.ExpandLeastNodes())
	if best := expander(estimates); len(best) > 0 {
		fmt.Println("add", best[0].Nodes, "nodes to", best[0].Group)
	}
	// Output:
	// add 3 nodes to memory
}

// Two types share a quota of 24 CPUs, so two of the eight pods stay pending.
func ExampleQuota() {
	cluster := fit.NewCluster()
	web, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4}})

	quotas := []*repack.Quota{{Name: "default", Resources: fit.Resources{"cpu": 24}}}
	types := []repack.NodeType{
		{Name: "large", Price: 16, Quotas: quotas, Node: fit.Node{Capacity: fit.Resources{"cpu": 16}}},
		{Name: "small", Price: 5, Quotas: quotas, Node: fit.Node{Capacity: fit.Resources{"cpu": 4}}},
	}

	packer, err := repack.NewPacker(cluster, repack.PackOptions{Types: types})
	if err != nil {
		log.Fatal(err)
	}
	var packing repack.Packing
	if err := packer.Pack(context.Background(), &packing, repack.Demand{Shape: web, Count: 8}); err != nil {
		log.Fatal(err)
	}
	fmt.Println("cost", packing.Cost)
	fmt.Println(packing.Leftovers[0])
	// Output:
	// cost 26
	// 2 left over: node types: 2 at the maximum; nodes: 3 Insufficient cpu
}
