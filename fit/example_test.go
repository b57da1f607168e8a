package fit_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
)

func Example() {
	cluster := fit.NewCluster()
	node, err := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000, "memory": 16 << 30}})
	if err != nil {
		log.Fatal(err)
	}
	web, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1500, "memory": 1 << 30}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("room for", cluster.Copies(web, node))
	for _, id := range []string{"web-1", "web-2", "web-3"} {
		_, err := cluster.Place(id, web, fit.Pick{Node: node})
		fmt.Println(id, err)
	}
	// Output:
	// room for 2
	// web-1 <nil>
	// web-2 <nil>
	// web-3 does not fit
}

func ExampleCluster_Feasible() {
	cluster := fit.NewCluster()
	_, _ = cluster.AddNodes([]fit.Node{
		{Name: "old", Labels: map[string]string{"generation": "4"}},
		{Name: "new", Labels: map[string]string{"generation": "7"}},
		{Name: "spot", Labels: map[string]string{"generation": "7"}, Taints: []fit.Taint{{Key: "spot", Effect: fit.NoSchedule}}},
	})
	batch, _ := cluster.Compile(fit.Request{
		NodeAffinity: []fit.NodeTerm{{Labels: []fit.Requirement{{Key: "generation", Operator: fit.Gt, Values: []string{"5"}}}}},
		Tolerations:  []fit.Toleration{{Key: "spot", AnyValue: true}},
	})

	var feasible fit.NodeSet // reuse it, and no call allocates
	cluster.Feasible(&feasible, batch)
	for node := range feasible.All() {
		fmt.Println(cluster.NodeName(node))
	}
	// Output:
	// new
	// spot
}

func ExampleCluster_Explain() {
	cluster := fit.NewCluster()
	_, _ = cluster.AddNodes([]fit.Node{
		{Name: "a", Capacity: fit.Resources{"cpu": 2000}},
		{Name: "b", Capacity: fit.Resources{"cpu": 2000}},
		{Name: "c", Capacity: fit.Resources{"cpu": 8000}, Cordoned: true},
	})
	large, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 4000}})

	var why fit.Explanation
	cluster.Explain(&why, large)
	fmt.Println(why)
	for _, reason := range why.Reasons {
		if reason.Rule == fit.RuleResources {
			fmt.Println(reason.Nodes, "nodes are short of", reason.Detail)
		}
	}
	// Output:
	// 0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu.
	// 2 nodes are short of cpu
}

// Record takes what is already running, even twice, and even if it does not fit.
func ExampleCluster_Record() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})

	running := func(id string, cpu int64) {
		shape, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": cpu}})
		_, _ = cluster.Record(id, shape, fit.Pick{Node: node})
		_ = cluster.Forget(shape) // the placement keeps it for as long as it needs it
	}
	running("db", 3000)
	running("db", 3000)
	running("web", 2000)
	fmt.Println("free:", cluster.Balance(node, "cpu").Room)

	if db, ok := cluster.LookupPlacement("db"); ok {
		_ = cluster.Release(db)
	}
	fmt.Println("free:", cluster.Balance(node, "cpu").Room)
	// Output:
	// free: -1000
	// free: 2000
}

func ExampleCluster_Resize() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
	small, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1000}})
	large, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 3000}})
	first, _ := cluster.Place("first", small, fit.Pick{Node: node})
	second, _ := cluster.Place("second", small, fit.Pick{Node: node})

	fmt.Println(cluster.Resize(first, large))
	fmt.Println(cluster.Resize(second, large))
	// Output:
	// <nil>
	// does not fit
}

// Preemption asks whether a request would fit once some victims were gone.
func ExampleCluster_FitsWithout() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
	batch, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 3000}})
	urgent, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 2000}})
	victim, _ := cluster.Place("batch", batch, fit.Pick{Node: node})

	fmt.Println(cluster.Fits(urgent, node), cluster.FitsWithout(urgent, node, []fit.Placement{victim}))
	// Output: false true
}

// A checkpoint places all of a job's members or none.
func ExampleCluster_Checkpoint() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
	worker, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1000}})

	placeAll := func(members int) error {
		checkpoint := cluster.Checkpoint()
		for range members {
			if _, err := cluster.Place("", worker, fit.Pick{Node: node}); err != nil {
				return errors.Join(err, cluster.Rollback(checkpoint))
			}
		}
		return cluster.Commit(checkpoint)
	}
	fmt.Println(placeAll(3), cluster.NumPlacements())
	fmt.Println(placeAll(3), cluster.NumPlacements())
	// Output:
	// <nil> 3
	// does not fit 3
}

func ExampleCluster_CopyTo() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
	web, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1000}})

	var snapshot fit.Cluster
	cluster.CopyTo(&snapshot)
	trial, _ := snapshot.Place("", web, fit.Pick{Node: node}) // the handles work in the copy
	fmt.Println(snapshot.Copies(web, node), cluster.Copies(web, node))
	fmt.Println(cluster.Release(trial))
	// Output:
	// 3 4
	// stale or foreign handle
}

// CPU may be sold four times over, while memory stays under 80% by whichever is
// larger: what is requested, or what was measured.
func ExampleCluster_SetLimit() {
	cluster := fit.NewCluster()
	_ = cluster.SetLimit("cpu", fit.Limit{Overcommit: 400})
	_ = cluster.SetLimit("memory", fit.Limit{Ceiling: 80})
	host, _ := cluster.AddNode(fit.Node{Name: "host", Capacity: fit.Resources{"cpu": 8, "memory": 100}})
	vm, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 2, "memory": 10}})
	fmt.Println(cluster.Copies(vm, host))

	_ = cluster.SetUsage(host, fit.Resources{"memory": 55})
	fmt.Println(cluster.Copies(vm, host))
	fmt.Printf("%+v\n", cluster.Balance(host, "memory"))
	fmt.Println(cluster.Limit("cpu").Overcommit, cluster.Limit("memory").Ceiling, cluster.Limit("disk") == fit.Limit{})
	// Output:
	// 8
	// 2
	// {Capacity:100 Requested:0 Measured:55 Room:25}
	// 400 80 true
}

// A placement that comes after a measurement counts at its request until the next
// one, so a burst of arrivals cannot all claim the same room.
func ExampleCluster_SetUsage() {
	cluster := fit.NewCluster()
	_ = cluster.SetLimit("cpu", fit.Limit{Ceiling: 80})
	host, _ := cluster.AddNode(fit.Node{Name: "host", Capacity: fit.Resources{"cpu": 100}})
	vm, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 20}})

	_ = cluster.SetUsage(host, fit.Resources{"cpu": 50})
	_, _ = cluster.Place("vm-1", vm, fit.Pick{Node: host})
	fmt.Println(cluster.Balance(host, "cpu").Room, cluster.Fits(vm, host))

	_ = cluster.SetUsage(host, fit.Resources{"cpu": 55}) // vm-1 turns out to use 5
	fmt.Println(cluster.Balance(host, "cpu").Room, cluster.Fits(vm, host))
	// Output:
	// 10 false
	// 25 true
}

// Shares of two devices do not add up to a whole one.
func ExampleRequest_gpu() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", GPUs: gpu.Devices{Count: 2, Model: "t4"}})
	share, _ := cluster.Compile(fit.Request{GPU: gpu.Request{Share: 600, Models: []string{"t4"}}})
	for range 2 {
		placement, _ := cluster.Place("", share, fit.Pick{Node: node})
		info, _ := cluster.Placement(placement)
		fmt.Println("on device", info.GPUs.Devices)
	}
	fmt.Println(cluster.Balance(node, fit.GPU).Room, "thousandths free; fits:", cluster.Fits(share, node))
	// Output:
	// on device {0}
	// on device {1}
	// 800 thousandths free; fits: false
}

// Replicas keep to one a host, and even across zones.
func ExampleSpread() {
	cluster := fit.NewCluster()
	nodes, _ := cluster.AddNodes([]fit.Node{
		{Name: "a1", Labels: map[string]string{"host": "a1", "zone": "a"}},
		{Name: "a2", Labels: map[string]string{"host": "a2", "zone": "a"}},
		{Name: "b1", Labels: map[string]string{"host": "b1", "zone": "b"}},
	})
	replicas := []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{"web"}}}
	web, _ := cluster.Compile(fit.Request{
		Labels:       map[string]string{"app": "web"},
		Spread:       []fit.Spread{{Selector: replicas, TopologyKey: "zone", MaxSkew: 1}},
		AntiAffinity: []fit.Term{{Selector: replicas, TopologyKey: "host"}},
	})

	var why fit.Explanation
	for _, node := range []fit.NodeID{nodes[0], nodes[2]} {
		_, _ = cluster.Place("", web, fit.Pick{Node: node})
		cluster.Explain(&why, web)
		fmt.Println(why)
	}
	// Output:
	// 1/3 nodes are available: 2 node(s) didn't match pod topology spread constraints.
	// 1/3 nodes are available: 2 node(s) didn't match pod anti-affinity rules.
}

func ExampleCluster_SetPlacementUsage() {
	cluster := fit.NewCluster()
	_ = cluster.SetLimit("cpu", fit.Limit{Overcommit: 400, Ceiling: 80})
	a, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 32}})
	b, _ := cluster.AddNode(fit.Node{Name: "b", Capacity: fit.Resources{"cpu": 32}})
	vm, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 24}})

	placement, _ := cluster.Place("vm-1", vm, fit.Pick{Node: a})
	_ = cluster.SetPlacementUsage(placement, fit.Resources{"cpu": 20})
	fmt.Println(cluster.Fits(vm, a), cluster.Fits(vm, b))

	_, _ = cluster.Record("vm-1", vm, fit.Pick{Node: b}) // the usage moves too
	fmt.Println(cluster.Balance(a, "cpu").Measured, cluster.Balance(b, "cpu").Measured)
	// Output:
	// false true
	// 0 20
}

func ExampleNUMARequest() {
	cluster := fit.NewCluster()
	socket := fit.NUMANode{Capacity: fit.Resources{"cpu": 16}}
	host, _ := cluster.AddNode(fit.Node{
		Name:     "host",
		Capacity: fit.Resources{"cpu": 32},
		NUMA:     fit.NUMATopology{Nodes: []fit.NUMANode{socket, socket}},
	})
	vm, _ := cluster.Compile(fit.Request{
		Resources: fit.Resources{"cpu": 10},
		NUMA:      fit.NUMARequest{Resources: []string{"cpu"}, NodeCount: 1},
	})
	for range 3 {
		placement, err := cluster.Place("", vm, fit.Pick{Node: host})
		info, _ := cluster.Placement(placement)
		fmt.Println(info.GPUs.NUMANodes(), err)
	}
	fmt.Println(cluster.NUMAFree(host, 0, "cpu"))
	// Output:
	// {0} <nil>
	// {1} <nil>
	// {} does not fit
	// 6 true
}

func ExampleCluster_MarshalJSON() {
	cluster := fit.NewCluster()
	node, _ := cluster.AddNode(fit.Node{Name: "a", Capacity: fit.Resources{"cpu": 4000}})
	web, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 500}})
	_, _ = cluster.Place("web-1", web, fit.Pick{Node: node})

	saved, err := json.Marshal(cluster)
	if err != nil {
		log.Fatal(err)
	}
	restored := fit.NewCluster()
	if err := json.Unmarshal(saved, restored); err != nil {
		log.Fatal(err)
	}
	node, _ = restored.LookupNode("a") // handles are not restored
	fmt.Println(restored.NumPlacements(), restored.Balance(node, "cpu").Room)
	// Output: 1 3500
}
