package repack_test

import (
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/topology"
)

func ExamplePreemptor() {
	cluster, priority := fit.NewCluster(), map[fit.Placement]int{}
	half, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 4}})
	for i, priorities := range [][]int{{1, 7}, {3, 2}} {
		node, _ := cluster.AddNode(fit.Node{Name: fmt.Sprint("node-", i), GPUs: gpu.Devices{Count: 8}})
		for _, p := range priorities {
			placement, _ := cluster.Place(fmt.Sprint("priority-", p), half, fit.Pick{Node: node})
			priority[placement] = p
		}
	}
	urgent, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 8}})

	preemptor, _ := repack.NewPreemptor(cluster, repack.PreemptOptions{
		Item: func(p fit.Placement) repack.Item { return repack.Item{Priority: priority[p]} },
	})
	var found repack.Preemption
	if err := preemptor.Best(&found, urgent, 5); err == nil {
		for _, victim := range found.Victims {
			info, _ := cluster.Placement(victim)
			fmt.Println("stop", info.ID)
		}
		fmt.Println("then run on", cluster.NodeName(found.Members[0].Pick.Node))
	}
	// Output:
	// stop priority-3
	// stop priority-2
	// then run on node-1
}

func ExamplePreemptor_BestGang() {
	cluster, priority := fit.NewCluster(), map[fit.Placement]int{}
	whole, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 8}})
	for i, p := range []int{1, 4, 2, 3} {
		rack := map[string]string{"rack": fmt.Sprint("r", i/2)}
		node, _ := cluster.AddNode(fit.Node{Name: fmt.Sprint("node-", i), Labels: rack, GPUs: gpu.Devices{Count: 8}})
		placement, _ := cluster.Place("", whole, fit.Pick{Node: node})
		priority[placement] = p
	}
	fabric, _ := topology.FromLabels("rack")
	preemptor, _ := repack.NewPreemptor(cluster, repack.PreemptOptions{
		Item:   func(p fit.Placement) repack.Item { return repack.Item{Priority: priority[p]} },
		Fabric: fabric,
	})

	var found repack.Preemption
	gang := topology.Gang{Parts: []topology.Part{{Shape: whole, Count: 2}}, Required: "rack"}
	if err := preemptor.BestGang(&found, gang, 5); err != nil {
		log.Fatal(err)
	}
	for _, m := range found.Members {
		fmt.Println(cluster.NodeName(m.Pick.Node))
	}
	// Unordered output:
	// node-2
	// node-3
}
