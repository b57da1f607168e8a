package repack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/provision"
	"github.com/snug/snug/repack/internal/snapshot"
)

// A Packing lists the nodes to add and the node of each request. To apply it, add all the nodes
// with [NodeType.AddTo], then place the items in order: each passes [fit.Cluster.Place]. Reuse a
// Packing to pack without allocating.
type Packing struct {
	Added     []Addition
	Items     []Packed
	Leftovers []Leftover // in order of demand

	// Cost is the total price of the added nodes. Bound is a lower bound on the cost of placing the
	// same requests, so the packing is optimal if the two are equal.
	Cost, Bound float64

	// CutShort means that the search was truncated by the work budget or the context. A longer
	// search might find a better packing.
	CutShort bool
}

// A Packed is one placed request of a demand.
type Packed struct {
	Demand int    // the index of its demand
	Node   string // a node of the cluster, or the name of an [Addition]
	GPUs   gpu.Grant
}

// A Leftover is an unschedulable demand: the requests of a demand that were not placed, with the
// reasons.
type Leftover struct {
	Demand int // the index of the demand
	Count  int

	// Nodes explains why the existing and added nodes reject the request after packing. Nodes that
	// it counts as available are excluded by the caller's filters, or were not tried before the
	// context was done.
	Nodes fit.Explanation

	// Types explains why one more node of each type would reject the request. Of the types that it
	// counts as available, Disallowed are excluded by [PackOptions.AllowType] and Exhausted have reached their Max or a quota. Any others were not tried before the context was done.
	Types                 fit.Explanation
	Disallowed, Exhausted int
}

// String formats the reasons on one line:
//
//	2 left over: node types: 1 Insufficient cpu, 1 at the maximum; nodes: 3 Insufficient cpu
func (l Leftover) String() string {
	type labeledCount struct {
		count int
		text  string
	}
	var parts []string
	appendPart := func(what string, e fit.Explanation, others ...labeledCount) {
		var entries []string
		for _, r := range e.Reasons {
			entries = append(entries, fmt.Sprint(r.Nodes, " ", r))
		}
		for _, o := range others {
			if o.count > 0 {
				entries = append(entries, fmt.Sprint(o.count, " ", o.text))
			}
		}
		if len(entries) > 0 {
			parts = append(parts, what+": "+strings.Join(entries, ", "))
		}
	}
	appendPart("node types", l.Types, labeledCount{l.Disallowed, "not allowed"}, labeledCount{l.Exhausted, "at the maximum"},
		labeledCount{l.Types.Available - l.Disallowed - l.Exhausted, "not tried"})
	appendPart("nodes", l.Nodes, labeledCount{l.Nodes.Available, "not allowed or not tried"})
	return fmt.Sprintf("%d left over: %s", l.Count, cmp.Or(strings.Join(parts, "; "), "no nodes and no node types"))
}

// minExplainedLeftovers is the number of leftovers that are explained even if the context is done.
const minExplainedLeftovers = 16

// writePacking converts result into dst.
func (p *Packer) writePacking(ctx context.Context, dst *Packing, result provision.Result) {
	p.factory.Reset()
	dst.Added = dst.Added[:0]
	for _, t := range result.Added {
		dst.Added = append(dst.Added, Addition{Name: p.factory.NextName(p.cluster, p.types, int(t)), Type: p.opts.Types[t].Name})
	}
	dst.Items = slices.Grow(dst.Items[:0], len(result.Items))[:len(result.Items)]
	for k, it := range result.Items {
		packed := Packed{Demand: int(it.Demand), GPUs: it.Devices}
		if it.Node < 0 {
			packed.Node = dst.Added[-1-it.Node].Name
		} else {
			packed.Node = (*state.Cluster)(p.cluster).NodeName(int(it.Node))
		}
		dst.Items[k] = packed
	}
	dst.Cost, dst.Bound, dst.CutShort = snapshot.FromMicro(result.Cost), snapshot.FromMicro(result.Bound), result.CutShort
	dst.Leftovers = dst.Leftovers[:0]
	if result.Unplaced > 0 {
		p.listLeftovers(dst)
		p.explainLeftovers(ctx, dst, result.Added)
	}
}

// listLeftovers fills dst.Leftovers, without reasons.
func (p *Packer) listLeftovers(dst *Packing) {
	p.placed = containers.Zeroed(p.placed, len(p.demands))
	for _, it := range dst.Items {
		p.placed[it.Demand]++
	}
	nodes := p.cluster.NumNodes() + len(dst.Added)
	for k, d := range p.demands {
		if d.Count == p.placed[k] {
			continue
		}
		n := len(dst.Leftovers)
		dst.Leftovers = slices.Grow(dst.Leftovers, 1)[:n+1]
		l := &dst.Leftovers[n]
		*l = Leftover{Demand: k, Count: d.Count - p.placed[k],
			Nodes: fit.Explanation{Nodes: nodes, Available: nodes, Reasons: l.Nodes.Reasons[:0]},
			Types: fit.Explanation{Nodes: len(p.types), Available: len(p.types), Reasons: l.Types.Reasons[:0]}}
	}
}

// explainLeftovers fills in the reasons of dst.Leftovers, from a copy of the cluster with the
// packing applied.
func (p *Packer) explainLeftovers(ctx context.Context, dst *Packing, added []int32) {
	replay := p.packer.Simulation()
	isSkipped := func(k int) bool { return k >= minExplainedLeftovers && ctx.Err() != nil }
	for k := 0; k < len(dst.Leftovers) && !isSkipped(k); k++ {
		l := &dst.Leftovers[k]
		replay.Cluster.Explain(&l.Nodes, fit.Shape(p.demands[l.Demand].Shape.Handle))
	}
	p.quotaUsed, p.addedCounts = p.quotaUsed[:0], containers.Zeroed(p.addedCounts, len(p.types))
	for _, t := range added {
		p.addedCounts[t]++
		p.types[t].ConsumeQuotas(&p.quotaUsed)
	}
	for t := range p.types {
		node := replay.AddNode(t)
		for k := 0; k < len(dst.Leftovers) && !isSkipped(k); k++ {
			l := &dst.Leftovers[k]
			shape := fit.Shape(p.demands[l.Demand].Shape.Handle)
			replay.Cluster.ExplainNode(&p.explanation, shape, node)
			l.Types.Nodes, l.Types.Available = l.Types.Nodes-1, l.Types.Available-1 // it was counted as not tried
			mergeReasons(&l.Types, &p.explanation)
			switch {
			case p.explanation.Available == 0:
			case p.opts.AllowType != nil && !p.opts.AllowType(shape, t):
				l.Disallowed++
			case !p.types[t].AllowsAnother(p.addedCounts[t], p.quotaUsed):
				l.Exhausted++
			}
		}
		(*state.Cluster)(&replay.Cluster).RemoveNode(node.Index())
	}
}

// mergeReasons adds the counts of src to dst.
func mergeReasons(dst, src *fit.Explanation) {
	dst.Nodes += src.Nodes
	dst.Available += src.Available
	for _, r := range src.Reasons {
		i, found := slices.BinarySearchFunc(dst.Reasons, r, func(a, b fit.Reason) int {
			return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Detail, b.Detail))
		})
		if found {
			dst.Reasons[i].Nodes += r.Nodes
		} else {
			dst.Reasons = slices.Insert(dst.Reasons, i, r)
		}
	}
}
