package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/traces/input"
	"github.com/snug/snug/internal/traces/vbp"
	"github.com/snug/snug/repack"
)

// A solution lists the items of each bin. Items are indexed from 0, in the order of their demands.
type solution struct {
	Bins       [][]int  `json:"bins"`
	LowerBound float64  `json:"lower_bound"`
	Types      []string `json:"types,omitempty"`
	Cost       float64  `json:"cost,omitempty"`
}

// packDemands packs counts[i] items of each of requests onto new nodes of cluster.
func packDemands(ctx context.Context, cluster *fit.Cluster, o repack.PackOptions, requests []fit.Request, counts []int) (p repack.Packing, err error) {
	demands := make([]repack.Demand, len(requests))
	for i, request := range requests {
		demands[i].Count = counts[i]
		if demands[i].Shape, err = cluster.Compile(request); err != nil {
			return p, err
		}
	}
	packer, err := repack.NewPacker(cluster, o)
	if err != nil {
		return p, err
	}
	if err := packer.Pack(ctx, &p, demands...); err != nil {
		return p, err
	}
	if len(p.Leftovers) > 0 {
		return p, fmt.Errorf("demand %d: %v", p.Leftovers[0].Demand, p.Leftovers[0])
	}
	return p, nil
}

// newSolution converts p, whose demands have the given counts.
func newSolution(p *repack.Packing, counts []int) solution {
	result := solution{Bins: make([][]int, len(p.Added)), LowerBound: p.Bound}
	bin := map[string]int{}
	for b, node := range p.Added {
		bin[node.Name] = b
	}
	next := make([]int, len(counts)+1)
	for k, count := range counts {
		next[k+1] = next[k] + count
	}
	for _, item := range p.Items {
		b := bin[item.Node]
		result.Bins[b] = append(result.Bins[b], next[item.Demand])
		next[item.Demand]++
	}
	return result
}

func packFile(ctx context.Context, w io.Writer, name string, in io.Reader, options repack.PackOptions, asJSON bool) error {
	instance, err := input.ReadFile(name, in, vbp.Read)
	if err != nil {
		return err
	}

	var requests []fit.Request
	var counts []int
	for _, row := range instance.Rows {
		requests, counts = append(requests, fit.Request{Resources: vbp.Resources(row.Size)}), append(counts, row.Count)
	}
	options.Types = []repack.NodeType{{Name: "bin", Node: fit.Node{Capacity: vbp.Resources(instance.Capacity)}}}
	packing, err := packDemands(ctx, fit.NewCluster(), options, requests, counts)
	if err != nil {
		return err
	}
	result := newSolution(&packing, counts)
	if asJSON {
		return json.NewEncoder(w).Encode(result)
	}
	out := bufio.NewWriter(w)
	for b, items := range result.Bins {
		fmt.Fprintf(out, "bin %d: %s\n", b, strings.Trim(fmt.Sprint(items), "[]"))
	}
	optimality := "the fewest possible"
	if packing.Cost > packing.Bound {
		optimality = fmt.Sprintf("no packing has fewer than %.0f", packing.Bound)
	}
	fmt.Fprintf(out, "items: %d, bins: %d (%s)\n", len(packing.Items), len(result.Bins), optimality)
	return out.Flush()
}
