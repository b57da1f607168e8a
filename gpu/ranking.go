package gpu

import (
	"cmp"
	"math"
	"slices"
)

// maxRanked is the most devices whose sets are all ranked ahead of time.
const maxRanked = 16

// A ranking lists every subset of a node's devices, best first. Comparing choices by the best sets
// that they leave free takes time exponential in the device count, so it is done once for each
// Links, and choosing is a scan of a list.
type ranking struct {
	classes [maxRanked + 1][]qualityClass // by size, best first

	// remainderRank ranks each set among those of its size by the subsets that later jobs could get
	// from it: first by the useful subsets (see maxLinkRatio), then by all. Lower is better.
	remainderRank []uint16
}

// A qualityClass holds the sets of one size that tie in Quality.Compare.
type qualityClass struct {
	sets      []uint16 // nearest to their NICs first, then by value
	worst     Link
	numaNodes uint8
}

// A bestRankBySize holds, for each size from maxRanked down to 1, the index of the best quality
// class among the subsets of some set. In that order, values compare lexicographically.
type bestRankBySize [maxRanked]uint16

// A set is not useful to later jobs if its worst link is more than maxLinkRatio times worse than
// the best that the node has for its size. For example, a job of five would not take a set that
// includes a GPU whose NVLinks are down. With 2, one NVLink lane is still useful beside two, and
// SYS beside NODE, but SYS is never useful beside NVLink.
const maxLinkRatio = 2

func newRanking(l *Links) *ranking {
	quality := make([]scoredSet, 1<<l.Len())
	quality[0] = l.scoreSet(0)
	var bySize [maxRanked + 1][]uint16
	for s := Set(1); s < Set(len(quality)); s++ {
		quality[s] = l.addDevice(quality[s&(s-1)], s.first())
		bySize[s.Len()] = append(bySize[s.Len()], uint16(s))
	}

	r := &ranking{remainderRank: make([]uint16, len(quality))}
	bestRanks := make([]bestRankBySize, len(quality))
	for size := 1; size <= l.Len(); size++ {
		r.classes[size] = groupByQuality(slices.Clone(bySize[size]), quality)
		for index, class := range r.classes[size] {
			for _, s := range class.sets {
				bestRanks[s] = computeBestRanks(Set(s), uint16(index), bestRanks)
			}
		}
		r.rankRemainders(bySize[size], bestRanks)
	}
	return r
}

// groupByQuality sorts sets of one size, and splits them into classes of equal quality.
func groupByQuality(sets []uint16, quality []scoredSet) []qualityClass {
	slices.SortFunc(sets, func(a, b uint16) int {
		if c := quality[b].Compare(quality[a].Quality); c != 0 {
			return c
		}
		return cmp.Or(cmp.Compare(quality[b].NIC, quality[a].NIC), cmp.Compare(a, b))
	})
	var all []qualityClass
	for len(sets) > 0 {
		q, n := quality[sets[0]].Quality, 1
		for n < len(sets) && quality[sets[n]].Compare(q) == 0 {
			n++
		}
		all = append(all, qualityClass{sets: sets[:n], worst: q.Worst, numaNodes: uint8(q.NUMANodes)})
		sets = sets[n:]
	}
	return all
}

// computeBestRanks derives the bestRankBySize of s from its own class index and from the values of
// its subsets with one device fewer.
func computeBestRanks(s Set, classIndex uint16, bestRanks []bestRankBySize) bestRankBySize {
	own := maxRanked - s.Len()
	o := bestRanks[s&(s-1)]
	for rest := s & (s - 1); rest != 0; rest &= rest - 1 {
		smaller := &bestRanks[s&^(rest&-rest)]
		for i := own + 1; i < maxRanked; i++ {
			o[i] = min(o[i], smaller[i])
		}
	}
	o[own] = classIndex
	return o
}

// rankRemainders fills in r.remainderRank for sets, which have one size. It reorders sets.
func (r *ranking) rankRemainders(sets []uint16, bestRanks []bestRankBySize) {
	var useless bestRankBySize // by size: the first quality class that is not useful
	for size := 1; size <= Set(sets[0]).Len(); size++ {
		classes := r.classes[size]
		first := slices.IndexFunc(classes, func(g qualityClass) bool { return int(g.worst)*maxLinkRatio < int(classes[0].worst) })
		if first < 0 {
			first = len(classes)
		}
		useless[maxRanked-size] = uint16(first)
	}
	slices.SortFunc(sets, func(a, b uint16) int {
		x, y := &bestRanks[a], &bestRanks[b]
		for i, limit := range useless {
			if c := cmp.Compare(min(x[i], limit), min(y[i], limit)); c != 0 {
				return c
			}
		}
		return slices.Compare(x[:], y[:])
	})
	for i := 1; i < len(sets); i++ {
		r.remainderRank[sets[i]] = r.remainderRank[sets[i-1]]
		if bestRanks[sets[i]] != bestRanks[sets[i-1]] {
			r.remainderRank[sets[i]]++
		}
	}
}

// chooseSet implements Links.chooseSet. It stops at the first quality class that has a set in pool.
func (r *ranking) chooseSet(free, pool Set, req *Request) Set {
	// A set qualifies if, of the devices outside the pool and those to
	// include, it has exactly the latter.
	include := uint16(req.Include)
	decided := ^uint16(pool) | include
	numaLimit := req.numaLimit()
	for _, g := range r.classes[req.Count] {
		if g.worst < req.MinLink {
			break
		}
		if int(g.numaNodes) > numaLimit {
			continue
		}
		best, bestRank := uint16(0), uint16(math.MaxUint16)
		for _, s := range g.sets {
			if s&decided != include {
				continue
			}
			if rank := r.remainderRank[uint16(free)&^s]; rank < bestRank {
				best, bestRank = s, rank
			}
		}
		if best != 0 {
			return Set(best)
		}
	}
	return 0
}
