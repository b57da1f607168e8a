package score_test

import (
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/score"
)

func Example() {
	cluster := fit.NewCluster()
	for _, name := range []string{"a", "b", "c"} {
		if _, err := cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 4000}}); err != nil {
			log.Fatal(err)
		}
	}
	web, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1500}})
	if err != nil {
		log.Fatal(err)
	}
	placer, err := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})
	if err != nil {
		log.Fatal(err)
	}

	for _, id := range []string{"web-1", "web-2", "web-3"} {
		if pick, ok := placer.Best(web); ok {
			_, err := cluster.Place(id, web, pick)
			fmt.Println(id, cluster.NodeName(pick.Node), err)
		}
	}
	// Output:
	// web-1 a <nil>
	// web-2 a <nil>
	// web-3 b <nil>
}

// newThreeNodeCluster returns a cluster of three empty nodes, and a request for 2 CPUs.
func newThreeNodeCluster() (*fit.Cluster, fit.Shape) {
	cluster := fit.NewCluster()
	_, _ = cluster.AddNodes([]fit.Node{
		{Name: "large", Capacity: fit.Resources{"cpu": 16_000}},
		{Name: "medium", Capacity: fit.Resources{"cpu": 4000}},
		{Name: "small", Capacity: fit.Resources{"cpu": 2000}},
	})
	job, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 2000}})
	return cluster, job
}

func ExamplePlacer_AppendTop() {
	cluster, job := newThreeNodeCluster()
	placer, _ := score.NewPlacer(cluster, score.LeastAllocated(nil), score.Options{})
	for _, r := range placer.AppendTop(nil, job, 2) {
		fmt.Println(cluster.NodeName(r.Node), r.Points)
	}
	// Output:
	// large 87
	// medium 50
}

// A plugin host runs its own loop, and asks about one node at a time.
func ExamplePlacer_Score() {
	cluster, job := newThreeNodeCluster()
	placer, _ := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})
	for node := range cluster.Nodes() {
		if points, fits := placer.Score(job, node); fits {
			fmt.Println(cluster.NodeName(node), points)
		}
	}
	// Output:
	// large 12
	// medium 50
	// small 100
}

func ExamplePlacer_SetFilter() {
	cluster, job := newThreeNodeCluster()
	placer, _ := score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})
	placer.SetFilter(fit.Filter{Allow: func(_ fit.Shape, node fit.NodeID) bool {
		fmt.Println("asked about", cluster.NodeName(node))
		return cluster.NodeName(node) != "small"
	}})
	pick, _ := placer.Best(job)
	fmt.Println("chose", cluster.NodeName(pick.Node))
	// Output:
	// asked about small
	// asked about medium
	// chose medium
}

// This shape fills nodes, but not to the brim.
func ExampleRequestedToCapacityRatio() {
	cluster, job := newThreeNodeCluster()
	scorer := score.RequestedToCapacityRatio(score.Ratio{
		Shape:      []score.Point{{Utilization: 0, Score: 0}, {Utilization: 80, Score: 10}, {Utilization: 100, Score: 0}},
		CountZeros: true,
	})
	placer, _ := score.NewPlacer(cluster, scorer, score.Options{})
	for _, r := range placer.AppendScores(nil, job) {
		fmt.Println(cluster.NodeName(r.Node), r.Points)
	}
	// Output:
	// large 15
	// medium 62
	// small 0
}

// MostAllocated does not see the GPUs that a CPU job would leave without CPU.
func ExampleLeastWaste() {
	cluster := fit.NewCluster()
	_, _ = cluster.AddNodes([]fit.Node{
		{Name: "gpu", Capacity: fit.Resources{"cpu": 4000}, GPUs: gpu.Devices{Count: 1}},
		{Name: "plain", Capacity: fit.Resources{"cpu": 8000}},
	})
	job, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4000}})
	for _, scorer := range []score.Scorer{score.MostAllocated(score.Weights{"cpu": 1, fit.GPU: 1}), score.LeastWaste()} {
		placer, _ := score.NewPlacer(cluster, scorer, score.Options{})
		pick, _ := placer.Best(job)
		fmt.Println(cluster.NodeName(pick.Node))
	}
	// Output:
	// gpu
	// plain
}

// A scorer of the caller's own, which prefers the node measured to be least busy. A
// measurement is a change to its node, so the points may be cached.
func ExampleFunc() {
	cluster, job := newThreeNodeCluster()
	idle := score.Func(func(_ fit.Shape, n fit.NodeID) int64 {
		cpu := cluster.Balance(n, "cpu")
		return 100 - 100*cpu.Measured/cpu.Capacity
	})
	placer, _ := score.NewPlacer(cluster, idle.NodeLocal(), score.Options{})
	for range 3 {
		pick, _ := placer.Best(job)
		fmt.Println(cluster.NodeName(pick.Node))
		_ = cluster.SetUsage(pick.Node, fit.Resources{"cpu": 1000})
	}
	// Output:
	// large
	// medium
	// small
}

// The caller's own points, here for having an image already, add to a built-in scorer's.
func ExampleColumn() {
	cluster, job := newThreeNodeCluster()
	hasImage := make([]int64, cluster.NumNodes())
	scorer := score.Sum(score.MostAllocated(nil), score.Column(&hasImage).NodeLocal().Times(2))
	placer, _ := score.NewPlacer(cluster, scorer, score.Options{})
	pick, _ := placer.Best(job)
	fmt.Println(cluster.NodeName(pick.Node))

	large, _ := cluster.LookupNode("large")
	hasImage[large.Index()] = 100
	placer.Invalidate(large) // the promise that NodeLocal made
	pick, _ = placer.Best(job)
	fmt.Println(cluster.NodeName(pick.Node))
	// Output:
	// small
	// large
}

// Kubernetes gives the pods of a Deployment soft spread by default, with twice the
// weight of the resource scorer. So switching that scorer to MostAllocated still
// scatters them. The packing profile lets spread only break ties.
func ExamplePackingProfile() {
	replicasByNode := func(scorer score.Scorer) []int {
		cluster := fit.NewCluster()
		for _, name := range []string{"a", "b", "c", "d"} {
			_, _ = cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 16_000}, Labels: map[string]string{"kubernetes.io/hostname": name}})
		}
		web, _ := cluster.Compile(fit.Request{
			Resources: fit.Resources{"cpu": 1000},
			Labels:    map[string]string{"app": "web"},
			Spread: []fit.Spread{{
				Selector:    []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}},
				TopologyKey: "kubernetes.io/hostname", MaxSkew: 3, Soft: true,
			}},
		})
		placer, _ := score.NewPlacer(cluster, scorer, score.Options{})
		counts := make([]int, cluster.NumNodes())
		for range 8 {
			pick, _ := placer.Best(web)
			_, _ = cluster.Place("", web, pick)
			counts[pick.Node.Index()]++
		}
		return counts
	}
	fmt.Println("outvoted:", replicasByNode(score.Sum(score.MostAllocated(nil), score.TopologySpread().Times(2))))
	fmt.Println("packed:  ", replicasByNode(score.PackingProfile()))
	// Output:
	// outvoted: [2 2 2 2]
	// packed:   [8 0 0 0]
}

// Older versions of Kubernetes score how even a node ends up, and newer ones how much
// more even it becomes.
func ExampleBalancedAllocationAt() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000, "memory": 16 << 30}})
	job, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 3000, "memory": 4 << 30}})
	for _, minor := range []int{34, 37} {
		placer, _ := score.NewPlacer(cluster, score.BalancedAllocationAt(minor), score.Options{})
		points, _ := placer.Score(job, node)
		fmt.Println(minor, points)
	}
	// Output:
	// 34 75
	// 37 62
}
