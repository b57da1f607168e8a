package score

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/score/internal/framework"
	"github.com/snug/snug/score/internal/plugins"
)

// Weights maps resource names to weights from 1 to 100; 0 is read as 1. An empty map weighs "cpu"
// and "memory" equally. A cluster with other resource names needs explicit weights, or every node
// scores 0.
//
// As in Kubernetes, a resource and its weight are ignored on a node that has none of it. A resource
// that the request does not ask for is also ignored, unless it is "cpu", "memory" or
// "ephemeral-storage", so a CPU-only job is not penalized on a GPU node. "pods" is always ignored.
type Weights map[string]int

// LeastAllocated spreads requests across nodes. It gives 0 to 100 points: the weighted mean of the
// percentages that would remain free, with each step rounded down.
func LeastAllocated(w Weights) Scorer {
	return allocationScorer(w, plugins.LeastAllocated)
}

// MostAllocated packs requests onto few nodes. It gives 0 to 100 points: the weighted mean of the
// percentages that would be in use, with each step rounded down.
func MostAllocated(w Weights) Scorer {
	return allocationScorer(w, plugins.MostAllocated)
}

// A Ratio configures [RequestedToCapacityRatio].
type Ratio struct {
	Weights Weights

	// Shape is the scoring curve. The name is Kubernetes', and is unrelated to [fit.Shape]. It has
	// at least one point, in ascending order of Utilization. The curve is linear between points, and
	// constant before the first and after the last.
	Shape []Point

	// CountZeros includes a resource that scores 0 in the mean. Kubernetes excludes it, so a node
	// with one resource full can outscore a node with that resource nearly full.
	CountZeros bool
}

// A Point is one vertex of a [Ratio]'s curve. It maps a Utilization, from 0 to 100 percent, to a
// Score, from 0 to 10.
type Point struct{ Utilization, Score int }

// RequestedToCapacityRatio scores each resource by a curve over the percentage that would be in
// use. It gives 0 to 100 points: the weighted mean of ten times the curve's values, rounded to the
// nearest integer.
func RequestedToCapacityRatio(r Ratio) Scorer {
	if len(r.Shape) == 0 {
		return invalidScorer("Ratio.Shape is empty, expected at least one point")
	}
	for i, p := range r.Shape {
		switch {
		case p.Utilization < 0 || p.Utilization > 100:
			return invalidScorer("Ratio.Shape[%d].Utilization is %d, expected 0 to 100", i, p.Utilization)
		case p.Score < 0 || p.Score > 10:
			return invalidScorer("Ratio.Shape[%d].Score is %d, expected 0 to 10", i, p.Score)
		case i > 0 && p.Utilization <= r.Shape[i-1].Utilization:
			return invalidScorer("Ratio.Shape[%d].Utilization is %d, expected more than the previous point's %d", i, p.Utilization, r.Shape[i-1].Utilization)
		}
	}
	var points [101]int64
	for utilization := range points {
		points[utilization] = interpolateCurve(r.Shape, utilization)
	}
	return allocationScorer(r.Weights, func(resources []plugins.ResourceWeight) framework.Term {
		return plugins.RequestedToCapacityRatio(resources, &points, r.CountZeros)
	})
}

// interpolateCurve returns ten times the value of the curve shape at utilization u.
func interpolateCurve(shape []Point, u int) int64 {
	for i, p := range shape {
		if u > p.Utilization {
			continue
		}
		if i == 0 {
			return int64(10 * p.Score)
		}
		from := shape[i-1]
		return int64(10*from.Score + 10*(p.Score-from.Score)*(u-from.Utilization)/(p.Utilization-from.Utilization))
	}
	return int64(10 * shape[len(shape)-1].Score)
}

// allocationScorer validates w, and passes its resources to newTerm in order of name.
func allocationScorer(w Weights, newTerm func([]plugins.ResourceWeight) framework.Term) Scorer {
	if len(w) == 0 {
		w = Weights{"cpu": 1, "memory": 1}
	}
	var resources []plugins.ResourceWeight
	for _, name := range containers.SortedKeys(w) {
		if name == "" || w[name] < 0 || w[name] > 100 {
			return invalidScorer("Weights[%q] is %d, expected a non-empty resource name and a weight from 1 to 100", name, w[name])
		}
		resources = append(resources, plugins.ResourceWeight{Name: name, Weight: int64(max(w[name], 1))})
	}
	return newScorer(newTerm(resources))
}

// BalancedAllocation prefers the node on which the request most improves the balance between the
// utilizations of resources, by default "cpu" and "memory". It gives 50 to 100 points, with 75 for
// no change, or 0 on every node if the request asks for none of the resources. Resources are
// ignored as [Weights] describes.
func BalancedAllocation(resources ...string) Scorer {
	return BalancedAllocationAt(plugins.BalanceChangeSince, resources...)
}

// BalancedAllocationAt is [BalancedAllocation] as implemented in Kubernetes 1.minor. Before 1.36 it
// prefers the node that is most balanced after the placement, regardless of its balance before,
// with 50 to 100 points. Before 1.33 it also scores a request that asks for none of the resources.
func BalancedAllocationAt(minor int, resources ...string) Scorer {
	if minor < 0 {
		return invalidScorer("minor version is %d, expected a value >= 0", minor)
	}
	if len(resources) == 0 {
		resources = []string{"cpu", "memory"}
	}
	for i, name := range resources {
		if name == "" || slices.Contains(resources[:i], name) {
			return invalidScorer("resources[%d] is %q, expected a non-empty name that is listed once", i, name)
		}
	}
	return newScorer(plugins.BalancedAllocation(minor, resources))
}

// LeastWaste prefers the node with the least free capacity after the placement. Waste is the sum of
// the free fractions of every resource that the node has except [fit.Pods], whether requested or
// not, so idle GPUs count against a node. The points are 100/(1+waste), to about six decimal
// places.
func LeastWaste() Scorer { return newScorer(plugins.LeastWaste()) }
