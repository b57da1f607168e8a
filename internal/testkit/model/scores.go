package model

import (
	"math"
	"math/big"

	"github.com/snug/snug/fit"
)

// A Point is a corner of the curve of [Cluster.RequestedToCapacityRatio].
type Point struct{ Utilization, Score int }

// A resourceShare is one resource as a scorer sees it, with the request on the node.
type resourceShare struct {
	used, capacity *big.Int
	weight         int64
}

// isScoredResource reports whether Kubernetes' scorers look at a resource at all.
func isScoredResource(r *fit.Request, resource string, capacity *big.Int, amount int64) bool {
	standard := resource == "cpu" || resource == "memory" || resource == "ephemeral-storage"
	return resource != fit.Pods && capacity.Sign() > 0 && (standard || amount > 0 || resource == DeviceResource(r))
}

func (c *Cluster) resourceShares(r *fit.Request, n *Node, weights map[string]int) (shares []resourceShare) {
	if len(weights) == 0 {
		weights = map[string]int{"cpu": 1, "memory": 1}
	}
	for resource, weight := range weights {
		capacity, amount := c.Capacity(n, resource), scoredAs(r, n.Choose(r), resource)
		if isScoredResource(r, resource, capacity, amount) {
			shares = append(shares, resourceShare{add(n.Scored(resource), big.NewInt(amount)), capacity, int64(max(weight, 1))})
		}
	}
	return shares
}

func (s resourceShare) utilization() int64 {
	if s.used.Cmp(s.capacity) > 0 {
		return 100
	}
	return mulDiv(s.used, 100, s.capacity).Int64()
}

// LeastAllocated returns Kubernetes' score of that name.
func (c *Cluster) LeastAllocated(r *fit.Request, n *Node, weights map[string]int) int64 {
	var sum, total int64
	for _, s := range c.resourceShares(r, n, weights) {
		if s.used.Cmp(s.capacity) <= 0 {
			sum += s.weight * mulDiv(sub(s.capacity, s.used), 100, s.capacity).Int64()
		}
		total += s.weight
	}
	return sum / max(total, 1)
}

// MostAllocated returns Kubernetes' score of that name.
func (c *Cluster) MostAllocated(r *fit.Request, n *Node, weights map[string]int) int64 {
	var sum, total int64
	for _, s := range c.resourceShares(r, n, weights) {
		sum += s.weight * s.utilization()
		total += s.weight
	}
	return sum / max(total, 1)
}

// RequestedToCapacityRatio returns Kubernetes' RequestedToCapacityRatio score, or with countZeros
// the same without dropping the resources that score 0.
func (c *Cluster) RequestedToCapacityRatio(r *fit.Request, n *Node, weights map[string]int, curve []Point, countZeros bool) int64 {
	var sum, total int64
	for _, s := range c.resourceShares(r, n, weights) {
		if points := int64(interpolateCurve(curve, int(s.utilization()))); points > 0 || countZeros {
			sum += s.weight * points
			total += s.weight
		}
	}
	return int64(math.Round(float64(sum) / float64(max(total, 1))))
}

func interpolateCurve(curve []Point, u int) int {
	points := 10 * curve[0].Score
	for i, to := range curve[1:] {
		if from := curve[i]; u >= to.Utilization {
			points = 10 * to.Score
		} else if u > from.Utilization {
			points += (10*to.Score - 10*from.Score) * (u - from.Utilization) / (to.Utilization - from.Utilization)
		}
	}
	return points
}

// BalancedAllocation returns Kubernetes' BalancedAllocation score.
func (c *Cluster) BalancedAllocation(r *fit.Request, n *Node, resources ...string) int64 {
	return c.BalancedAllocationAt(36, r, n, resources...)
}

// BalancedAllocationAt is Balanced as Kubernetes 1.minor has it.
func (c *Cluster) BalancedAllocationAt(minor int, r *fit.Request, n *Node, resources ...string) int64 {
	if len(resources) == 0 {
		resources = []string{"cpu", "memory"}
	}
	var before, after []float64
	requested := false
	for _, resource := range resources {
		capacity, used, amount := c.Capacity(n, resource), n.Requested(resource), amountTaken(r, n.Choose(r), resource)
		requested = requested || resource != fit.Pods && amount > 0 || resource == DeviceResource(r)
		if isScoredResource(r, resource, capacity, amount) {
			before = append(before, usedFraction(used, capacity))
			after = append(after, usedFraction(add(used, big.NewInt(amount)), capacity))
		}
	}
	if !requested && minor >= 33 {
		return 0
	}
	if minor < 36 {
		return balanceScore(after)
	}
	return 50 + (50+balanceScore(after)-balanceScore(before))/2
}

// usedFraction rounds as Kubernetes does: each side to a float64 first.
func usedFraction(used, capacity *big.Int) float64 {
	a, _ := used.Float64()
	b, _ := capacity.Float64()
	return min(a/b, 1)
}

func balanceScore(fractions []float64) int64 {
	deviation, count := 0.0, float64(len(fractions))
	if count == 2 {
		deviation = float64(math.Abs(fractions[0]-fractions[1]) / 2)
	} else if count > 2 {
		var total, variance float64
		for _, f := range fractions {
			total += f
		}
		for _, f := range fractions {
			variance += float64((f - total/count) * (f - total/count))
		}
		deviation = math.Sqrt(variance / count)
	}
	return int64((1 - deviation) * 100)
}

// LeastWaste returns 100/(1+waste), where waste is the sum of the fractions that
// the request would leave free.
func (c *Cluster) LeastWaste(r *fit.Request, n *Node) float64 {
	sum := big.NewRat(1, 1)
	for _, resource := range n.Resources() {
		left := sub(c.Free(n, resource), big.NewInt(amountTaken(r, n.Choose(r), resource)))
		if resource != fit.Pods && left.Sign() > 0 {
			sum.Add(sum, new(big.Rat).SetFrac(left, c.Capacity(n, resource)))
		}
	}
	points, _ := sum.Quo(big.NewRat(100, 1), sum).Float64()
	return points
}
