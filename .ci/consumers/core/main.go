// Core depends on the root module as an outside program would. Package repack
// imports all the others.
package main

import (
	"context"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

func main() {
	cluster := fit.NewCluster()
	job, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 2}})
	if err != nil {
		log.Fatal(err)
	}
	small := repack.NodeType{Name: "small", Node: fit.Node{Capacity: fit.Resources{"cpu": 4}}}
	packer, err := repack.NewPacker(cluster, repack.PackOptions{Types: []repack.NodeType{small}})
	if err != nil {
		log.Fatal(err)
	}
	var packing repack.Packing
	if err := packer.Pack(context.Background(), &packing, repack.Demand{Shape: job, Count: 5}); err != nil {
		log.Fatal(err)
	}
	if len(packing.Added) != 3 {
		log.Fatalf("five jobs, two to a node, took %d nodes", len(packing.Added))
	}
}
