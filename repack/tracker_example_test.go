package repack_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/repack"
	"github.com/snug/snug/score"
)

// newUnderusedCluster returns nodes of 4 CPUs, each with a daemon and a pod that requests a quarter
// of the node. The pods' IDs start with the given kinds.
func newUnderusedCluster(pods ...string) *fit.Cluster {
	cluster := fit.NewCluster()
	daemon, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 100}})
	pod, _ := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 1000, "memory": 4 << 30}})
	for i, kind := range pods {
		node, err := cluster.AddNode(fit.Node{Name: fmt.Sprint("n", i), Capacity: fit.Resources{"cpu": 4000, "memory": 16 << 30}})
		if err != nil {
			log.Fatal(err)
		}
		if _, err := cluster.Place(fmt.Sprint("daemon-", i), daemon, fit.Pick{Node: node}); err != nil {
			log.Fatal(err)
		}
		if _, err := cluster.Place(fmt.Sprint(kind, "-", i), pod, fit.Pick{Node: node}); err != nil {
			log.Fatal(err)
		}
	}
	return cluster
}

// lookupPodKind substitutes for inspecting a pod's owner, volumes and annotations.
func lookupPodKind(cluster *fit.Cluster, p fit.Placement) string {
	info, _ := cluster.Placement(p)
	return info.ID[:len(info.ID)-len("-0")]
}

// Descheduler's HighNodeUtilization, with thresholds of 60% for CPU and memory, numberOfNodes 6 and
// minPodAge 8h. Every plan gives the guarantee that nodeFit approximates.
func ExampleTracker_descheduler() {
	cluster := newUnderusedCluster("web", "web", "web", "web", "web", "ownerless", "local-storage")
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item {
			switch lookupPodKind(cluster, p) {
			case "daemon", "mirror":
				return repack.Item{Daemon: true}
			case "ownerless", "local-storage", "system-critical":
				return repack.Item{Pinned: true}
			}
			return repack.Item{StopFirst: true} // as an eviction does
		},
		NoStepAside: true,
		EvictOnly:   true,
		Scorer:      score.MostAllocated(nil),
	})
	if err != nil {
		log.Fatal(err)
	}
	tracker, err := repack.NewTracker(planner, repack.TrackerOptions{
		Default: repack.Hysteresis{
			Thresholds:   map[string]int{"cpu": 60, "memory": 60},
			MinUnderused: 7, // numberOfNodes + 1
			MinItemAge:   8 * time.Hour,
		},
		Started: func(fit.Placement) time.Time { return start }, // the pod's status.startTime
	})
	if err != nil {
		log.Fatal(err)
	}

	var plan repack.Plan
	for _, age := range []time.Duration{7 * time.Hour, 8 * time.Hour} {
		if err := tracker.Consolidate(context.Background(), &plan, start.Add(age)); err != nil {
			log.Fatal(err)
		}
		fmt.Printf("after %v: %d nodes freed by %d evictions\n", age, len(plan.Freed), len(plan.Moves))
	}
	// Output:
	// after 7h0m0s: 0 nodes freed by 0 evictions
	// after 8h0m0s: 4 nodes freed by 4 evictions
}

// Cluster Autoscaler's scale-down, with a utilization threshold of 0.75, a delay
// after add of 10m and an unneeded time of 60m.
func ExampleTracker_clusterAutoscaler() {
	cluster := newUnderusedCluster("web", "web", "not-safe-to-evict", "web")
	var candidates fit.NodeSet
	for node := range cluster.Nodes() {
		if cluster.NodeName(node) != "n3" { // which is annotated scale-down-disabled
			candidates.Add(node)
		}
	}
	planner, err := repack.NewPlanner(cluster, repack.PlanOptions{
		Item: func(p fit.Placement) repack.Item {
			switch lookupPodKind(cluster, p) {
			case "daemon", "mirror":
				return repack.Item{Daemon: true}
			case "not-safe-to-evict", "ownerless", "local-storage", "kube-system-without-budget":
				return repack.Item{Pinned: true}
			}
			return repack.Item{StopFirst: true, Budgets: []string{"web"}}
		},
		Host:        func(fit.NodeID) repack.Host { return repack.Host{Pool: "general"} },
		Candidates:  &candidates,
		Budgets:     map[string]int{"web": 1},
		MinNodes:    map[string]int{"general": 1},
		MaxDraining: 1,
		NoStepAside: true,
	})
	if err != nil {
		log.Fatal(err)
	}

	general := repack.Hysteresis{
		Thresholds:    map[string]int{"cpu": 75, "memory": 75},
		DelayAfterAdd: 10 * time.Minute,
		UnneededFor:   60 * time.Minute,
	}
	gpus := general
	gpus.Thresholds = map[string]int{fit.GPU: 50} // only GPU utilization counts on a GPU node
	tracker, err := repack.NewTracker(planner, repack.TrackerOptions{Default: general, Pools: map[string]repack.Hysteresis{"gpu": gpus}})
	if err != nil {
		log.Fatal(err)
	}

	var plan repack.Plan
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, minutes := range []time.Duration{0, 30, 60} {
		if err := tracker.Consolidate(context.Background(), &plan, start.Add(minutes*time.Minute)); err != nil {
			log.Fatal(err)
		}
		fmt.Println(plan.Freed, plan.Stays[0])
	}
	// Output:
	// [] n0: a node was added to its pool recently
	// [] n0: it has not been unneeded for long enough
	// [n0 n1] n2: not-safe-to-evict-2 is pinned
}
