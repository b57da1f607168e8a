package topology_test

import (
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/topology"
)

// newThreeRackCluster returns a cluster whose racks have 3, 6 and 4 nodes of 8 GPUs, and
// the shape of a worker that takes a whole node's GPUs.
func newThreeRackCluster() (*fit.Cluster, fit.Shape) {
	cluster := fit.NewCluster()
	for i, size := range []int{3, 6, 4} {
		rack := string(rune('a' + i))
		for n := range size {
			_, err := cluster.AddNode(fit.Node{
				Name:     fmt.Sprint(rack, n),
				Labels:   map[string]string{"zone": "east", "rack": rack},
				Capacity: fit.Resources{"cpu": 64},
				GPUs:     gpu.Devices{Count: 8},
			})
			if err != nil {
				log.Fatal(err)
			}
		}
	}
	worker, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 48}, GPU: gpu.Request{Count: 8}})
	if err != nil {
		log.Fatal(err)
	}
	return cluster, worker
}

func Example() {
	cluster, worker := newThreeRackCluster()

	fabric, err := topology.FromLabels("zone", "rack")
	if err != nil {
		log.Fatal(err)
	}
	placer := topology.NewPlacer(cluster, fabric)

	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 4}}, Required: "rack"}
	var result topology.Result
	if err := placer.Best(&result, gang); err != nil {
		log.Fatal(err)
	}
	for _, m := range result.Members {
		if _, err := cluster.Place("", gang.Parts[m.Part].Shape, m.Pick); err != nil {
			log.Fatal(err)
		}
		fmt.Println("rank", m.Rank, "on", cluster.NodeName(m.Pick.Node))
	}

	gang.Parts[0].Count = 8
	if err := placer.Best(&result, gang); errors.Is(err, fit.ErrNoFit) {
		fmt.Println(result.Refusal)
	}
	// Output:
	// rank 0 on c0
	// rank 1 on c1
	// rank 2 on c2
	// rank 3 on c3
	// the best rack (b) holds 6 of 8
}

// A leader, and workers in groups of three that each stay in a rack.
func ExamplePart() {
	cluster, worker := newThreeRackCluster()
	leader, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 8}})
	fabric, _ := topology.FromLabels("zone", "rack")

	gang := topology.Gang{
		Parts: []topology.Part{
			{Shape: leader, Count: 1},
			{Shape: worker, Count: 9, Segment: 3, Within: "rack"},
		},
		Required: "zone",
	}
	var result topology.Result
	if err := topology.NewPlacer(cluster, fabric).Best(&result, gang); err != nil {
		log.Fatal(err)
	}
	var nodes []string
	for _, m := range result.Members {
		nodes = append(nodes, cluster.NodeName(m.Pick.Node))
	}
	fmt.Println(nodes)
	fmt.Println(fabric.Levels(), result.Spans, result.Proven)
	// Output:
	// [a0 a0 a1 a2 b0 b1 b2 b3 b4 b5]
	// [zone rack node] [1 2 9] true
}

// Rank 1 has lost its node. Its replacement joins the others in their rack.
func ExamplePart_survivors() {
	cluster, worker := newThreeRackCluster()
	fabric, _ := topology.FromLabels("zone", "rack")
	var nodes []fit.NodeID
	for _, name := range []string{"b0", "b1", "b2"} {
		node, _ := cluster.LookupNode(name)
		if _, err := cluster.Record("", worker, fit.Pick{Node: node}); err != nil {
			log.Fatal(err)
		}
		nodes = append(nodes, node)
	}
	if err := cluster.RemoveNode(nodes[1]); err != nil {
		log.Fatal(err)
	}

	nodes[1] = fit.NodeID{}
	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 3, Survivors: nodes}}, Required: "rack"}
	var result topology.Result
	if err := topology.NewPlacer(cluster, fabric).Best(&result, gang); err != nil {
		log.Fatal(err)
	}
	fmt.Println("rank", result.Members[0].Rank, "on", cluster.NodeName(result.Members[0].Pick.Node))
	// Output: rank 1 on b3
}

func ExampleParseSlurm() {
	fabric, err := topology.ParseSlurm(strings.NewReader(`
		SwitchName=s0 Nodes=a[0-2]
		SwitchName=s1 Nodes=b[0-5]
		SwitchName=top Switches=s[0-1]
	`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fabric.Levels(), len(fabric.Nodes()))

	cluster, _ := newThreeRackCluster()
	from, _ := cluster.LookupNode("a0")
	for _, name := range []string{"a1", "b0", "c0"} {
		to, _ := cluster.LookupNode(name)
		fmt.Println(name, fabric.Distance(cluster, from, to))
	}
	// Output:
	// [spine leaf node] 9
	// a1 1
	// b0 2
	// c0 3
}

func ExampleExpandHostlist() {
	fmt.Println(topology.ExpandHostlist("login,gpu[08-10]"))
	// Output: [login gpu08 gpu09 gpu10] <nil>
}

func ExamplePlacer_AppendDomains() {
	cluster, worker := newThreeRackCluster()
	fabric, _ := topology.FromLabels("zone", "rack")
	racks, err := topology.NewPlacer(cluster, fabric).AppendDomains(nil, "rack", worker)
	if err != nil {
		log.Fatal(err)
	}
	for _, rack := range racks {
		fmt.Println(rack.Name, "holds", rack.Holds)
	}
	// Output:
	// a holds 3
	// b holds 6
	// c holds 4
}

func ExampleFromSwitches() {
	fabric, err := topology.FromSwitches([]topology.Switch{
		{Name: "top", Switches: []string{"left", "right"}},
		{Name: "left", Nodes: []string{"n1", "n2"}},
		{Name: "right", Nodes: []string{"n3", "n4"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fabric.Levels(), fabric.Nodes())
	// Output: [spine leaf node] [n1 n2 n3 n4]
}

func ExampleFromBlocks() {
	fabric, err := topology.FromBlocks([]topology.Block{
		{Name: "rack1", Nodes: []string{"n1", "n2"}},
		{Name: "rack2", Nodes: []string{"n3", "n4"}},
	}, []int{2, 4})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fabric.Levels())
	// Output: [block4 block node]
}

// The caller supplies each node's capacity: here, that of a day on which only the first rack runs.
func ExamplePlacer_BestFromSlots() {
	cluster, worker := newThreeRackCluster()
	fabric, _ := topology.FromLabels("rack")
	gang := topology.Gang{Parts: []topology.Part{{Shape: worker, Count: 4}}, Required: "rack"}
	var result topology.Result
	err := topology.NewPlacer(cluster, fabric).BestFromSlots(&result, gang, []int32{2, 1, 1})
	fmt.Println(len(result.Members), result.Spans, err)
	// Output: 4 [1 3] <nil>
}
