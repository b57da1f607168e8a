package plugins

import (
	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/internal/state"
)

// A ResourceWeight is a resource that a scorer considers, with its weight.
type ResourceWeight struct {
	Name   string
	Weight int64
}

// A resourceTerms holds the amounts that the current shape requests of the resources that a scorer
// weighs, with the cluster's columns for those resources.
type resourceTerms struct {
	resources []ResourceWeight

	cluster           *state.Cluster
	shape             *state.Shape
	terms             []resourceTerm
	hasVariableAmount bool // some term has isVariable set
	kernelTerms       []kernel.Term
}

type resourceTerm struct {
	resource       int
	column         *state.Column
	capacity, used []int64
	usedPercent    []float32 // used, as a percentage of capacity
	amount, weight int64
	isVariable     bool // the amount differs by node, as for a MIG instance
}

// resolveTerms builds the terms for shape s by Kubernetes' rules. If scored is set it uses the
// amounts for scoring, which include Kubernetes' defaults for missing requests; otherwise it uses
// the requested amounts.
func (rt *resourceTerms) resolveTerms(c *state.Cluster, s *state.Shape, scored bool) {
	rt.cluster, rt.shape, rt.terms, rt.hasVariableAmount = c, s, rt.terms[:0], false
	for _, r := range rt.resources {
		id := c.ResourceIndex(r.Name)
		if id == state.None || id == state.Pods || c.Column(id).NodeCount() == 0 {
			continue
		}
		col, a := c.Column(id), s.Amount(id)
		t := resourceTerm{id, col, col.Capacity, col.Used, col.Used32(), a.Value, r.Weight, s.HasVariableAmount && id == s.GPUResource}
		if scored {
			t.used, t.usedPercent, t.amount = col.Scored(), col.Load32, a.Scored
		}
		if t.amount > 0 || t.isVariable || r.Name == "cpu" || r.Name == "memory" || r.Name == "ephemeral-storage" {
			rt.terms = append(rt.terms, t)
			rt.hasVariableAmount = rt.hasVariableAmount || t.isVariable
		}
	}
}

func (rt *resourceTerms) amountOn(t *resourceTerm, node int) int64 {
	if t.isVariable {
		return rt.cluster.GPUAmount(rt.shape, node)
	}
	return t.amount
}

// buildKernelTerms returns the terms in float32, for the vector kernels. No term may have
// isVariable set.
func (rt *resourceTerms) buildKernelTerms() []kernel.Term {
	rt.kernelTerms = rt.kernelTerms[:0]
	for i := range rt.terms {
		t := &rt.terms[i]
		rt.kernelTerms = append(rt.kernelTerms, kernel.Term{Load: t.usedPercent, Unit: t.column.Unit32, Amount: float32(t.amount), Weight: float32(t.weight)})
	}
	return rt.kernelTerms
}
