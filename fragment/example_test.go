package fragment_test

import (
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
)

// newImbalancedCluster returns three nodes of 8 cores and 32 GiB: one short of memory, one short
// of CPU, and one that is empty but tainted.
func newImbalancedCluster() *fit.Cluster {
	cluster := fit.NewCluster()
	capacity := fit.Resources{"cpu": 8, "memory": 32}
	nodes, err := cluster.AddNodes([]fit.Node{
		{Name: "a", Capacity: capacity, Labels: map[string]string{"zone": "east"}},
		{Name: "b", Capacity: capacity, Labels: map[string]string{"zone": "west"}},
		{Name: "c", Capacity: capacity, Labels: map[string]string{"zone": "west"}, Taints: []fit.Taint{{Key: "db", Effect: fit.NoSchedule}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	for i, amounts := range []fit.Resources{{"cpu": 2, "memory": 31}, {"cpu": 7, "memory": 8}} {
		shape, _ := cluster.Compile(fit.Request{Resources: amounts})
		if _, err := cluster.Place("", shape, fit.Pick{Node: nodes[i]}); err != nil {
			log.Fatal(err)
		}
	}
	return cluster
}

// The cluster is 38% allocated, and yet a job of 4 cores and 8 GiB is pending.
func ExampleMeter_Space() {
	cluster := newImbalancedCluster()
	job, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4, "memory": 8}})

	meter := fragment.NewMeter(cluster)
	var space fragment.Space
	if err := meter.Space(&space, job); err != nil {
		log.Fatal(err)
	}
	fmt.Println(space.Holes, "fit of", space.Pooled, "pooled; scatter", space.Scatter)
	for _, cause := range space.Causes {
		fmt.Println(cause, "strands", cause.Stranded)
	}
	// Output:
	// 0 fit of 1 pooled; scatter 1
	// node(s) had untolerated taint(s) strands [8 32]
	// Insufficient cpu strands [1 24]
	// Insufficient memory strands [6 1]
}

func ExampleMeter_Usage() {
	var usage fragment.Usage
	fragment.NewMeter(newImbalancedCluster()).Usage(&usage)
	cpu := usage.Resource("cpu")
	fmt.Printf("utilization %.2f, density %.2f, imbalance %.2f, %d empty\n", cpu.Utilization, cpu.Density, usage.Imbalance, usage.Empty)
	// Output: utilization 0.38, density 0.56, imbalance 0.34, 1 empty
}

func ExampleMeter_SetNodes() {
	cluster := newImbalancedCluster()
	meter := fragment.NewMeter(cluster)
	var usage fragment.Usage

	var west fit.NodeSet
	for node := range cluster.Nodes() {
		if zone, _ := cluster.Label(node, "zone"); zone == "west" {
			west.Add(node)
		}
	}
	meter.SetNodes(&west)
	meter.Usage(&usage)
	fmt.Println(usage.Nodes, "nodes with", usage.Resource("cpu").Free, "cores free")
	// Output: 2 nodes with 9 cores free
}

func ExampleMeter_WorstLoss() {
	loss := fragment.NewMeter(newImbalancedCluster()).WorstLoss("cpu", "zone")
	fmt.Printf("%s holds %.0f%% of the requested CPU\n", loss.Domain, 100*loss.Share)
	// Output: west holds 78% of the requested CPU
}

func ExampleMixOf() {
	cluster := newImbalancedCluster()
	meter := fragment.NewMeter(cluster)
	var space fragment.Space
	small := fit.Request{Resources: fit.Resources{"cpu": 1, "memory": 1}}
	large := fit.Request{Resources: fit.Resources{"cpu": 4, "memory": 8}}

	mix, err := fragment.MixOf(cluster, []fit.Request{small, small, small, large})
	if err != nil {
		log.Fatal(err)
	}
	meter.MixSpace(&space, mix)
	fmt.Println(space.Holes, "holes;", space.Resource("cpu").Stranded, "cores stranded")
	// Output: 1.5 holes; 13.5 cores stranded
}

// Traffic moves from small requests to large ones, and the mix follows.
func ExampleMix_Observe() {
	cluster := fit.NewCluster()
	mix := fragment.NewMix(cluster, fragment.MixOptions{Window: 100})
	for _, cpu := range []int64{1, 4} {
		shape, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu}})
		for range 200 {
			if err := mix.Observe(shape); err != nil {
				log.Fatal(err)
			}
		}
	}
	for shape, fraction := range mix.All() {
		request, _ := cluster.Request(shape)
		fmt.Printf("%d cores: %.1f\n", request.Resources["cpu"], fraction)
	}
	// Output:
	// 4 cores: 0.8
	// 1 cores: 0.2
}
