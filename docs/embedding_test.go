package docs

import (
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/score"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// twoNodes returns nodes a and b of 4 cores and 16 GiB, and a request for a quarter of one.
func twoNodes() (cluster *fit.Cluster, a, b fit.NodeID, web fit.Shape) {
	cluster = fit.NewCluster()
	size := fit.Resources{"cpu": 4000, "memory": 16 << 30}
	ids := must(cluster.AddNodes([]fit.Node{{Name: "a", Capacity: size}, {Name: "b", Capacity: size}}))
	return cluster, ids[0], ids[1], must(cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1000, "memory": 4 << 30}}))
}

func schedule(cluster *fit.Cluster, placer *score.Placer, id string, r fit.Request) error {
	shape, err := cluster.Compile(r)
	if err != nil {
		return err
	}
	defer func() { _ = cluster.Forget(shape) }() // the placement holds a reference of its own

	pick, ok := placer.Best(shape)
	if !ok {
		var why fit.Explanation
		cluster.Explain(&why, shape)
		return errors.New(why.String())
	}
	_, err = cluster.Place(id, shape, pick)
	return err
}

func finish(cluster *fit.Cluster, id string) error {
	if placement, ok := cluster.LookupPlacement(id); ok {
		return cluster.Release(placement)
	}
	return nil
}

func Example_loop() {
	cluster, _, _, _ := twoNodes()
	placer := must(score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{}))
	large := fit.Request{Resources: fit.Resources{"cpu": 3000}}
	for _, id := range []string{"x", "y", "z"} {
		fmt.Println(id, schedule(cluster, placer, id, large))
	}
	fmt.Println(finish(cluster, "x"), schedule(cluster, placer, "z", large))
	// Output:
	// x <nil>
	// y <nil>
	// z 0/2 nodes are available: 2 Insufficient cpu.
	// <nil> <nil>
}

func Example_limits() {
	cluster, node, _, web := twoNodes()
	err := errors.Join(
		cluster.SetLimit("cpu", fit.Limit{Overcommit: 400}),
		cluster.SetLimit("memory", fit.Limit{Ceiling: 80}),
		cluster.SetUsage(node, fit.Resources{"memory": 10 << 30}),
	)
	fmt.Println(err, cluster.Balance(node, "cpu").Capacity, cluster.Fits(web, node))
	// Output: <nil> 16000 false
}

func Example_ownPolicy() {
	cluster, a, b, web := twoNodes()
	licensed := func(fit.NodeID) bool { return true }
	var healthy fit.NodeSet
	healthy.Add(a)
	healthy.Add(b)

	coolness := make([]int64, 2) // points from 0 to 100, by NodeID.Index
	scorer := score.Sum(score.MostAllocated(nil).Times(3), score.Column(&coolness).NodeLocal())
	placer, err := score.NewPlacer(cluster, scorer, score.Options{})
	if err != nil {
		log.Fatal(err)
	}
	placer.SetFilter(fit.Filter{
		Nodes: &healthy,
		Allow: func(_ fit.Shape, n fit.NodeID) bool { return licensed(n) },
	})

	coolness[b.Index()] = 90
	placer.Invalidate(b) // the promise that NodeLocal made

	pick, _ := placer.Best(web)
	fmt.Println(cluster.NodeName(pick.Node))
	// Output: b
}

// preScore runs once for each request, on one goroutine.
func preScore(placer *score.Placer, shape fit.Shape, feasible *fit.NodeSet) map[fit.NodeID]float64 {
	placer.SetFilter(fit.Filter{Nodes: feasible})
	points := map[fit.NodeID]float64{}
	for _, r := range placer.AppendScores(nil, shape) {
		points[r.Node] = r.Points
	}
	return points // any number of goroutines may read it
}

func Example_pluginHost() {
	cluster, a, b, web := twoNodes()
	must(cluster.Place("web-1", web, fit.Pick{Node: b}))
	var feasible fit.NodeSet
	cluster.Feasible(&feasible, web)
	points := preScore(must(score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{})), web, &feasible)

	var workers sync.WaitGroup
	var scores [2]float64
	for i, node := range []fit.NodeID{a, b} {
		workers.Go(func() {
			scores[i] = points[node]
		})
	}
	workers.Wait()
	fmt.Println(scores)
	// Output: [25 50]
}

func placeAll(cluster *fit.Cluster, placer *score.Placer, shapes ...fit.Shape) error {
	before := cluster.Checkpoint()
	for _, shape := range shapes {
		pick, ok := placer.Best(shape)
		if !ok {
			return errors.Join(fit.ErrNoFit, cluster.Rollback(before))
		}
		if _, err := cluster.Place("", shape, pick); err != nil {
			return errors.Join(err, cluster.Rollback(before))
		}
	}
	return cluster.Commit(before)
}

func Example_allOrNothing() {
	cluster, _, _, web := twoNodes()
	placer := must(score.NewPlacer(cluster, score.MostAllocated(nil), score.Options{}))
	for range 2 {
		fmt.Println(placeAll(cluster, placer, web, web, web, web, web), cluster.NumPlacements())
	}
	// Output:
	// <nil> 5
	// does not fit 5
}

func Example_snapshot() {
	cluster, _, _, web := twoNodes()
	var mu sync.RWMutex
	var snapshot fit.Cluster

	mu.RLock()
	cluster.CopyTo(&snapshot)
	mu.RUnlock()

	var feasible fit.NodeSet
	snapshot.Feasible(&feasible, web) // the live cluster's handles are good in the copy

	fmt.Println(feasible.Len())
	// Output: 2
}
