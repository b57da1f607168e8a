package repack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/fragment"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// newRunningCluster returns nodes a, b, c and so on, of 10 CPUs each. Their items have the given
// sizes, and IDs such as "a/4".
func newRunningCluster(nodes ...[]int64) *fit.Cluster {
	cluster := fit.NewCluster()
	for n, sizes := range nodes {
		name := string(rune('a' + n))
		node, err := cluster.AddNode(fit.Node{Name: name, Capacity: fit.Resources{"cpu": 10}})
		if err != nil {
			log.Fatal(err)
		}
		for _, size := range sizes {
			if _, err := cluster.Place(fmt.Sprint(name, "/", size), compileCPURequest(cluster, size), fit.Pick{Node: node}); err != nil {
				log.Fatal(err)
			}
		}
	}
	return cluster
}

func compileCPURequest(cluster *fit.Cluster, n int64) fit.Shape {
	shape, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": n}})
	if err != nil {
		log.Fatal(err)
	}
	return shape
}

func plannerOf(cluster *fit.Cluster, o repack.PlanOptions) *repack.Planner {
	planner, err := repack.NewPlanner(cluster, o)
	if err != nil {
		log.Fatal(err)
	}
	return planner
}

// The item on node a fits elsewhere only after a smaller item has moved.
func ExamplePlanner_Consolidate() {
	ctx, cluster := context.Background(), newRunningCluster([]int64{4}, []int64{6, 1}, []int64{8})
	pinned := map[string]bool{"b/6": true, "c/8": true}

	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item {
			info, _ := cluster.Placement(p)
			return repack.Item{Pinned: pinned[info.ID]}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	var plan repack.Plan
	if err := planner.Consolidate(ctx, &plan); err != nil {
		log.Fatal(err)
	}
	for _, move := range plan.Moves {
		fmt.Println("wave", move.Wave, move)
	}
	fmt.Println("frees", plan.Freed, "saves", plan.Savings, "of at most", plan.Bound)
	for _, stay := range plan.Stays {
		fmt.Println(stay)
	}
	// Output:
	// wave 1 b/1: b -> c
	// wave 2 a/4: a -> b
	// frees [a] saves 1 of at most 1
	// b: b/6 is pinned
	// c: c/8 is pinned
}

func ExamplePlanner_Consolidate_replace() {
	planner := plannerOf(newRunningCluster([]int64{3, 4}), repack.PlanOptions{
		Host:  func(fit.NodeID) repack.Host { return repack.Host{Price: 10} },
		Types: []repack.NodeType{{Name: "small", Price: 4, Node: fit.Node{Capacity: fit.Resources{"cpu": 4}}}},
	})
	var plan repack.Plan
	if err := planner.Consolidate(context.Background(), &plan); err != nil {
		log.Fatal(err)
	}
	fmt.Println("adds", len(plan.Added), "frees", plan.Freed, "saves", plan.Savings)
	// Output: adds 2 frees [a] saves 2
}

// A LeastAllocated scheduler sends the evicted item to the emptiest node.
func ExamplePlanner_Drain_evictOnly() {
	cluster := newRunningCluster([]int64{2}, []int64{7}, []int64{5})
	planner := plannerOf(cluster, repack.PlanOptions{
		EvictOnly: true,
		Scorer:    score.LeastAllocated(score.Weights{"cpu": 1}),
	})
	node, _ := cluster.LookupNode("a")
	var plan repack.Plan
	if err := planner.Drain(context.Background(), &plan, node); err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Moves)
	// Output: [a/2: a -> c]
}

func ExamplePlanner_MakeRoom() {
	ctx, cluster := context.Background(), newRunningCluster([]int64{1, 2, 3}, []int64{4}, []int64{7, 2})
	planner, job := plannerOf(cluster, repack.PlanOptions{}), compileCPURequest(cluster, 10)

	var plan repack.Plan
	if err := planner.MakeRoom(ctx, &plan, repack.Pending{Shape: job}); err != nil {
		log.Fatal(err) // fit.ErrNoFit if there is no plan
	}
	fmt.Println("cordon", plan.Cordons[0].Node, "and move", plan.Moves)
	fmt.Println("then the job fits on", cluster.NodeName(plan.Members[0].Pick.Node))
	// Output:
	// cordon b and move [b/4: b -> a]
	// then the job fits on b
}

func ExamplePlanner_Defragment() {
	cluster := newRunningCluster([]int64{3}, []int64{4}, []int64{2, 3}, []int64{5, 1})
	mix, err := fragment.MixOf(cluster, []fit.Request{{Resources: fit.Resources{"cpu": 10}}})
	if err != nil {
		log.Fatal(err)
	}
	var plan repack.Plan
	if err := plannerOf(cluster, repack.PlanOptions{MaxMoves: 2}).Defragment(context.Background(), &plan, mix); err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Holes, "more holes in", len(plan.Moves), "moves")
	// Output: 2 more holes in 2 moves
}

func ExamplePlanner_CanLose() {
	cluster := newRunningCluster([]int64{4}, []int64{6}, []int64{7})
	planner := plannerOf(cluster, repack.PlanOptions{})
	for node := range cluster.Nodes() {
		answer, err := planner.CanLose(context.Background(), node)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(cluster.NodeName(node), answer)
	}
	// Output:
	// a yes
	// b yes
	// c no
}

func ExamplePlanner_Verify() {
	cluster := newRunningCluster([]int64{2}, []int64{3, 4})
	planner := plannerOf(cluster, repack.PlanOptions{})
	var plan repack.Plan
	if err := planner.Consolidate(context.Background(), &plan); err != nil {
		log.Fatal(err)
	}
	// Meanwhile, another pod takes the capacity.
	node, _ := cluster.LookupNode("b")
	if _, err := cluster.Place("new", compileCPURequest(cluster, 3), fit.Pick{Node: node}); err != nil {
		log.Fatal(err)
	}

	if err := planner.Verify(&plan); err != nil {
		fmt.Println("plan again:", err)
	}
	// Output: plan again: wave 1: a/2: a -> b: the destination violates the resources rule
}

// A plan is executed wave by wave, and its remainder is verified before each wave.
func ExamplePlan() {
	cluster := newRunningCluster([]int64{1, 2}, []int64{1, 2, 3})
	planner := plannerOf(cluster, repack.PlanOptions{
		Item:    func(fit.Placement) repack.Item { return repack.Item{Budgets: []string{"all"}} },
		Budgets: map[string]int{"all": 1},
	})
	var plan repack.Plan
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	node := func(name string) fit.NodeID {
		n, _ := cluster.LookupNode(name)
		return n
	}
	check(planner.Consolidate(context.Background(), &plan))

	for wave := 1; wave <= plan.Waves(); wave++ {
		check(planner.Verify(&plan))
		for _, c := range plan.Cordons {
			if c.Wave == wave {
				check(cluster.SetCordoned(node(c.Node), true))
			}
		}
		for ; len(plan.Moves) > 0 && plan.Moves[0].Wave == wave; plan.Moves = plan.Moves[1:] {
			move := plan.Moves[0]
			fmt.Println("wave", wave, move) // the real move goes here
			item, _ := cluster.Placement(move.Placement)
			_, err := cluster.Record(move.ID, item.Shape, fit.Pick{Node: node(move.To), GPUs: move.GPUs})
			check(err)
		}
	}
	for _, name := range plan.Freed {
		check(cluster.RemoveNode(node(name)))
	}
	fmt.Println(cluster.NumPlacements(), "items on", cluster.NumNodes(), "node")
	// Output:
	// wave 1 a/1: a -> b
	// wave 2 a/2: a -> b
	// 5 items on 1 node
}

func ExamplePlanner_Evacuate() {
	cluster := fit.NewCluster()
	a, _ := cluster.AddNode(fit.Node{Name: "a", GPUs: gpu.Devices{Count: 2}})
	_, _ = cluster.AddNode(fit.Node{Name: "b", GPUs: gpu.Devices{Count: 2}})
	job, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Count: 1}})
	_, _ = cluster.Place("first", job, fit.Pick{Node: a})
	_, _ = cluster.Place("second", job, fit.Pick{Node: a})

	// Device 1 of node a fails.
	if err := cluster.UpdateNode(a, fit.Node{Name: "a", GPUs: gpu.Devices{Count: 2, Unhealthy: gpu.SetOf(1)}}); err != nil {
		log.Fatal(err)
	}
	var plan repack.Plan
	err := plannerOf(cluster, repack.PlanOptions{}).Evacuate(context.Background(), &plan)
	fmt.Println(plan.Moves, err)
	// Output: [second: a -> b] <nil>
}
