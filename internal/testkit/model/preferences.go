package model

import (
	"math"
	"slices"

	"github.com/snug/snug/fit"
)

// The scores in this file are relative to the best and worst of the feasible
// nodes. Each returns one for each of them, in order.

// NodeAffinity returns Kubernetes' scores of that name.
func NodeAffinity(r *fit.Request, feasible []*Node) []int64 {
	scores := make([]int64, len(feasible))
	for i, n := range feasible {
		for _, p := range r.PreferredNodes {
			if n.matchesTerm(p.Term) {
				scores[i] += int64(p.Weight)
			}
		}
	}
	return normalizeByMax(scores)
}

// TaintToleration returns Kubernetes' scores of that name.
func TaintToleration(r *fit.Request, feasible []*Node) []int64 {
	scores := make([]int64, len(feasible))
	for i, n := range feasible {
		scores[i] = int64(n.countUntolerated(r, true))
	}
	for i, share := range normalizeByMax(scores) {
		scores[i] = 100 - share
	}
	return scores
}

func normalizeByMax(raw []int64) []int64 {
	scores := make([]int64, len(raw))
	for i := range raw {
		if best := slices.Max(raw); best > 0 {
			scores[i] = 100 * raw[i] / best
		}
	}
	return scores
}

// InterPodAffinity returns Kubernetes' scores of that name. Each required
// affinity term of a placement counts for hardWeight, which by default is 1.
func (c *Cluster) InterPodAffinity(r *fit.Request, feasible []*Node, hardWeight int) []int64 {
	raw := make([]int64, len(feasible))
	for i, n := range feasible {
		for _, at := range c.Nodes {
			count := func(t fit.Term, weight int, owner, other *fit.Request) {
				if inSameDomain(n, at, t.TopologyKey) && termMatches(t, owner, other) {
					raw[i] += int64(weight)
				}
			}
			for _, placed := range at.Placements {
				for _, p := range r.Preferred {
					count(p.Term, p.Weight, r, placed.Request)
				}
				for _, p := range placed.Request.Preferred {
					count(p.Term, p.Weight, placed.Request, r)
				}
				for _, t := range placed.Request.Affinity {
					count(t, hardWeight, placed.Request, r)
				}
			}
		}
	}
	scores := make([]int64, len(raw))
	for i := range raw {
		if worst, best := slices.Min(raw), slices.Max(raw); best > worst {
			scores[i] = int64(100 * (float64(raw[i]-worst) / float64(best-worst)))
		}
	}
	return scores
}

// hostname is the one key whose domains Kubernetes' spread scorer takes to be
// single nodes, whatever their values.
const hostname = "kubernetes.io/hostname"

// TopologySpread returns Kubernetes' PodTopologySpread scores.
func (c *Cluster) TopologySpread(r *fit.Request, feasible []*Node) []int64 {
	scores := make([]int64, len(feasible))
	soft := slices.DeleteFunc(slices.Clone(r.Spread), func(s fit.Spread) bool { return !s.Soft })
	scored := slices.DeleteFunc(slices.Clone(feasible), func(n *Node) bool { return !n.hasKeys(r, true) })
	if len(soft) == 0 || len(scored) == 0 {
		return scores
	}
	rawScores := map[*Node]float64{}
	for _, s := range soft {
		counts, domains := c.Domains(r, s), map[string]bool{}
		for _, n := range scored {
			domains[n.Labels[s.TopologyKey]] = true
		}
		for _, n := range scored {
			count, size := counts[n.Labels[s.TopologyKey]], len(domains)
			if s.TopologyKey == hostname {
				count, size = n.countSpreadMatches(r, s), len(scored)
			}
			if n.hasLabel(s.TopologyKey) {
				rawScores[n] += float64(float64(count)*math.Log(float64(size+2))) + float64(s.MaxSkew-1)
			}
		}
	}
	var raw []int64
	for _, n := range scored {
		raw = append(raw, int64(math.Round(rawScores[n])))
	}
	lowest, highest := slices.Min(raw), slices.Max(raw)
	for i, n := range scored {
		points := int64(100)
		if highest > 0 {
			points = 100 * (highest + lowest - raw[i]) / highest
		}
		scores[slices.Index(feasible, n)] = points
	}
	return scores
}
