package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"text/tabwriter"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack"
)

// generateWorkload generates 40 services, a few of which keep their replicas on
// different nodes, and some inference servers that share GPUs.
func generateWorkload() (requests []fit.Request, counts []int) {
	rng := rand.New(rand.NewPCG(1, 1))
	for i := range 40 {
		cpu := int64(250) << rng.IntN(5)
		app := fmt.Sprint("service-", i)
		r := fit.Request{Resources: fit.Resources{"cpu": cpu, "memory": cpu << rng.IntN(4)}, Labels: map[string]string{"app": app}}
		if i%8 == 0 {
			r.AntiAffinity = []fit.Term{{
				Selector:    []fit.Requirement{{Key: "app", Operator: fit.In, Values: []string{app}}},
				TopologyKey: "kubernetes.io/hostname",
			}}
		}
		requests, counts = append(requests, r), append(counts, 2+rng.IntN(14))
	}
	inference := fit.Request{
		Resources:   fit.Resources{"cpu": 2000, "memory": 8 << 10},
		GPU:         gpu.Request{Share: 500},
		Tolerations: []fit.Toleration{{Key: "gpu"}},
	}
	return append(requests, inference), append(counts, 10)
}

// newCatalog returns node types with synthetic hourly prices. Memory is in MiB.
func newCatalog(daemon fit.Shape) []repack.NodeType {
	newType := func(name string, cores, gib int64, gpus int, price float64) repack.NodeType {
		node := fit.Node{Capacity: fit.Resources{"cpu": cores * 1000, "memory": gib << 10, fit.Pods: 58}}
		if gpus > 0 {
			node.GPUs = gpu.Devices{Count: gpus}
			node.Taints = []fit.Taint{{Key: "gpu", Effect: fit.NoSchedule}}
		}
		return repack.NodeType{Name: name, Node: node, Price: price, Daemons: []fit.Shape{daemon}}
	}
	return []repack.NodeType{
		newType("compute-8", 8, 16, 0, 0.34), newType("compute-32", 32, 64, 0, 1.36),
		newType("general-8", 8, 32, 0, 0.39), newType("general-32", 32, 128, 0, 1.54),
		newType("memory-8", 8, 64, 0, 0.51), newType("memory-32", 32, 256, 0, 2.02),
		newType("gpu-1", 8, 32, 1, 1.21), newType("gpu-4", 24, 96, 4, 4.40),
	}
}

func provisionNodes(ctx context.Context, w io.Writer, options repack.PackOptions, asJSON bool) error {
	cluster := fit.NewCluster()
	daemon, err := cluster.Compile(fit.Request{Resources: fit.Resources{"cpu": 200, "memory": 512}})
	if err != nil {
		return err
	}
	requests, counts := generateWorkload()
	options.Types = newCatalog(daemon)
	packing, err := packDemands(ctx, cluster, options, requests, counts)
	if err != nil {
		return err
	}
	result := newSolution(&packing, counts)
	for _, node := range packing.Added {
		result.Types = append(result.Types, node.Type)
	}
	if result.Cost = packing.Cost; asJSON {
		return json.NewEncoder(w).Encode(result)
	}
	return printPlan(w, result, options.Types, requests, counts)
}

func printPlan(w io.Writer, result solution, types []repack.NodeType, requests []fit.Request, counts []int) error {
	var items []fit.Resources
	for k, request := range requests {
		items = append(items, slices.Repeat([]fit.Resources{request.Resources}, counts[k])...)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "type\tnodes\tpods\tcpu\tmemory\tper hour\t")
	for _, t := range types {
		var nodes, pods, cpu, memory int64
		for b, bin := range result.Bins {
			if result.Types[b] != t.Name {
				continue
			}
			nodes++
			for _, item := range bin {
				pods, cpu, memory = pods+1, cpu+items[item]["cpu"], memory+items[item]["memory"]
			}
		}
		if capacity := t.Node.Capacity; nodes > 0 {
			fmt.Fprintf(table, "%s\t%d\t%d\t%d%%\t%d%%\t%.2f\t\n", t.Name, nodes, pods,
				100*cpu/(nodes*capacity["cpu"]), 100*memory/(nodes*capacity["memory"]), float64(nodes)*t.Price)
		}
	}
	fmt.Fprintf(table, "total\t%d\t%d\t\t\t%.2f\t\n", len(result.Bins), len(items), result.Cost)
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w, "\nNo plan costs less than %.2f, so this one is within %.1f%% of the best.\n", result.LowerBound, 100*(result.Cost/result.LowerBound-1))
	return err
}
