package selection

import (
	"math"
	"math/bits"

	"github.com/snug/snug/internal/kernel"
	"github.com/snug/snug/score/internal/framework"
)

// A prefilterScan finds the best node under a single [framework.Prefilterer]. A vector kernel
// skips every node that cannot beat the best so far. The remaining nodes, whose number is about
// the logarithm of the node count, are checked and scored exactly.
type prefilterScan struct {
	framework.Prefilterer
	term      *nodeTerm
	prefilter kernel.Prefilter
}

// newPrefilterScan returns nil unless sum has exactly one cacheable term, which is a Prefilterer.
func newPrefilterScan(sum *weightedSum) *prefilterScan {
	if len(sum.cacheable) == 1 {
		if p, ok := sum.cacheable[0].NodeScorer.(framework.Prefilterer); ok {
			return &prefilterScan{Prefilterer: p, term: &sum.cacheable[0]}
		}
	}
	return nil
}

// setMinTotal makes the prefilter pass the nodes that may reach minTotal, and reports whether
// any node can.
func (p *prefilterScan) setMinTotal(minTotal int64) bool {
	if minTotal <= 0 {
		p.prefilter.Base, p.prefilter.Least = 0, float32(math.Inf(-1))
		return true
	}
	return p.SetMinScore(&p.prefilter, (minTotal-1)/p.term.multiplier+1)
}

// offerBestNodes offers to top every feasible candidate whose total could enter it.
func (p *prefilterScan) offerBestNodes(top *topK, candidates *candidateSet) {
	mask := candidates.mask
	p.ConfigurePrefilter(&p.prefilter)
	p.setMinTotal(top.minTotal)
	for word, hits := p.prefilter.Next(mask, 0); hits != 0; word, hits = p.prefilter.Next(mask, word+1) {
		for hits != 0 {
			node := word*64 + bits.TrailingZeros64(hits)
			hits &= hits - 1
			minTotal := top.minTotal
			if total := p.term.Score(node) * p.term.multiplier; total >= minTotal && candidates.cluster.FitsLocally(candidates.shape, node) && candidates.contains(node) {
				top.offerNode(node, total)
			}
			if top.minTotal == minTotal {
				continue
			}
			if !p.setMinTotal(top.minTotal) {
				return
			}
			if hits&(hits-1) != 0 { // filtering the block again is faster than scoring two nodes
				_, remaining := p.prefilter.Next(mask[:word+1], word)
				hits &= remaining
			}
		}
	}
}
