package repack_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
)

func ExampleWorkload() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	cluster := fit.NewCluster()
	shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1}})
	check(err)
	for i, ids := range [][]string{{"db-0", "api-0"}, {"db-1"}, {"db-2"}, {}} {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("node-", i), Capacity: fit.Resources{"cpu": 8}})
		check(err)
		for _, id := range ids {
			_, err := cluster.Place(id, shape, fit.Pick{Node: node})
			check(err)
		}
	}
	options := repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item {
			info, _ := cluster.Placement(p)
			name, _, _ := strings.Cut(info.ID, "-")
			return repack.Item{Workload: name, Handover: name == "api", StopFirst: name == "db"}
		},
		Workloads: map[string]repack.Workload{"db": {Replicas: 3, Quorum: true}},
	}
	planner, err := repack.NewPlanner(cluster, options)
	check(err)
	var plan repack.Plan
	first, _ := cluster.LookupNode("node-0")
	check(planner.Drain(context.Background(), &plan, first))
	for _, move := range plan.Moves {
		fmt.Println("wave", move.Wave, move, "handover:", move.Handover)
	}
	// Output:
	// wave 1 db-0: node-0 -> node-3 handover: false
	// wave 1 api-0: node-0 -> node-3 handover: true
}
