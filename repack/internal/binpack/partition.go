package binpack

import (
	"slices"

	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/repack/internal/binpack/bound"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// A cohort that would connect several parts is ignored if the largest of them has more than
// minBridgeRatio times its items. A few pods that tolerate every taint then leave the pools separate.
const minBridgeRatio = 20

// A partition divides the sites of a consolidation problem into parts between which few or no items
// can move, such as a pool of GPU nodes and a general pool. Free capacity in one part is useless to
// the others, and each has its own scarcest dimension, so each gets its own bound and drain.
type partition struct {
	parts   []part
	sites   []vec.Ranked // sorted by part
	weights []float64    // Dims for each part: as bound.Finder.Weights, times its share of the items

	cohorts      []cohort
	cohortOf     []int32 // by class
	cohortByHash containers.HashIndex
	labels       []int32 // by site: the cohort that identifies its part, or Nowhere
	touched      []int32 // labels

	problem bound.Problem
	finder  bound.Finder
	classOf []int32 // by class: 1 + its index in problem.Classes, or 0
}

// A part is a range of partition.sites.
type part struct{ start, end int }

// A cohort is the set of classes that the same sites admit.
type cohort struct {
	class     int32 // one of them
	site      int32 // a site of its part, or Nowhere if it is ignored
	itemCount int
	partSize  int // if it identifies a part: the number of items in the part
}

// build divides the sites of s, and returns the sum of the parts' bounds. With one part, or under
// MaxMoves, which the parts would have to share, it returns the bound of s.
func (pt *partition) build(s *instance) (total int64) {
	pt.labels = pt.labels[:0]
	containers.Extend(&pt.labels, len(s.Bins)+len(s.Types), Nowhere)
	if s.hasSources && s.MaxMoves == 0 {
		pt.labelSites(s)
	}
	pt.sites, pt.parts, pt.weights = pt.sites[:0], pt.parts[:0], pt.weights[:0]
	for site, label := range pt.labels {
		pt.sites = append(pt.sites, vec.Ranked{Tie: int64(label), ID: int32(site)})
	}
	vec.Sort(pt.sites)
	for k, r := range pt.sites {
		if k == 0 || r.Tie != pt.sites[k-1].Tie {
			pt.parts = append(pt.parts, part{start: k})
		}
		pt.parts[len(pt.parts)-1].end = k + 1
	}
	if len(pt.parts) < 2 {
		pt.weights = append(pt.weights, s.boundFinder.Weights...)
		return s.bound
	}
	pt.classOf = vec.Zeroed(pt.classOf, len(s.Classes))
	for _, p := range pt.parts {
		share := float64(pt.buildBoundProblem(s, pt.sites[p.start:p.end])) / float64(len(s.Items))
		total += pt.finder.Find(&pt.problem)
		for _, weight := range pt.finder.Weights {
			pt.weights = append(pt.weights, weight*share)
		}
	}
	return total
}

// labelSites fills pt.labels. A site that admits no class joins the part of its first item, or else
// any part.
func (pt *partition) labelSites(s *instance) {
	pt.listCohorts(s)
	order := pt.sites[:0]
	for k, c := range pt.cohorts {
		order = append(order, vec.Ranked{Tie: int64(-c.itemCount), ID: int32(k)})
	}
	vec.Sort(order)
	for _, r := range order {
		pt.addCohort(s, r.ID)
	}
	pt.sites = order
	for site, label := range pt.labels {
		if label != Nowhere {
			continue
		}
		near := pt.cohorts[order[0].ID].site
		if !s.isAdded(int32(site)) && len(s.bySource.itemsOf(int32(site))) > 0 {
			near = pt.cohorts[pt.cohortOf[s.Items[s.bySource.itemsOf(int32(site))[0]].Class]].site
		}
		if near != Nowhere {
			pt.labels[site] = pt.labels[near]
		}
	}
}

func (pt *partition) listCohorts(s *instance) {
	pt.cohorts, pt.cohortOf = pt.cohorts[:0], pt.cohortOf[:0]
	pt.cohortByHash.CopyFrom(&containers.HashIndex{})
	for c, class := range s.Classes {
		hash := uint64(0)
		for _, word := range class.Sites {
			hash = containers.MixHash(hash, word)
		}
		k := pt.cohortByHash.Find(hash, func(k int) bool { return slices.Equal(s.Classes[pt.cohorts[k].class].Sites, class.Sites) })
		if k == containers.None {
			k, pt.cohorts = len(pt.cohorts), append(pt.cohorts, cohort{class: int32(c), site: Nowhere})
			pt.cohortByHash.Insert(hash, k)
		}
		pt.cohorts[k].itemCount += len(s.byClass.itemsOf(int32(c)))
		pt.cohortOf = append(pt.cohortOf, int32(k))
	}
}

// addCohort merges the sites that admit cohort k, and their parts, into one part.
func (pt *partition) addCohort(s *instance, k int32) {
	c := &pt.cohorts[k]
	class, largest, partCount := &s.Classes[c.class], 0, 0
	pt.touched, c.partSize = pt.touched[:0], c.itemCount
	for site, label := range pt.labels {
		if !class.admittedAt(int32(site)) || slices.Contains(pt.touched, label) {
			continue
		}
		c.site, pt.touched = int32(site), append(pt.touched, label)
		if label != Nowhere {
			size := pt.cohorts[label].partSize
			c.partSize, largest, partCount = c.partSize+size, max(largest, size), partCount+1
		}
	}
	switch {
	case partCount > 1 && largest > minBridgeRatio*c.itemCount:
		c.site = Nowhere
	case partCount == 1 && len(pt.touched) == 1:
		pt.cohorts[pt.touched[0]].partSize = c.partSize
	default:
		for site, label := range pt.labels {
			if class.admittedAt(int32(site)) || label != Nowhere && slices.Contains(pt.touched, label) {
				pt.labels[site] = k
			}
		}
	}
}

// buildBoundProblem fills pt.problem with the sites of one part and the items that can be on no
// other site. It returns the number of those items.
func (pt *partition) buildBoundProblem(s *instance, sites []vec.Ranked) (itemCount int) {
	p := &pt.problem
	*p = bound.Problem{Dims: s.Dims, Classes: p.Classes[:0], Sizes: p.Sizes[:0], Sites: p.Sites[:0], Capacities: p.Capacities[:0], Largest: s.largest, HasSources: true}
	for _, site := range sites {
		p.Sites, p.Capacities = append(p.Sites, s.boundProblem.Sites[site.ID]), append(p.Capacities, s.siteCapacity(site.ID)...)
		if s.isAdded(site.ID) {
			continue
		}
		p.Existing++
		for _, i := range s.bySource.itemsOf(site.ID) {
			c := s.Items[i].Class
			if near := pt.cohorts[pt.cohortOf[c]].site; near == Nowhere || pt.labels[near] != pt.labels[site.ID] {
				continue
			}
			if pt.classOf[c] == 0 {
				p.Classes, p.Sizes = append(p.Classes, bound.Class{PerBin: s.boundProblem.Classes[c].PerBin}), append(p.Sizes, s.classSize(c)...)
				pt.classOf[c] = int32(len(p.Classes))
			}
			p.Classes[pt.classOf[c]-1].Count++
			itemCount++
		}
	}
	return itemCount
}
