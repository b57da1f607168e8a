package binpack

import (
	"math"
	"slices"

	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/repack/internal/binpack/covering"
	"github.com/snug/snug/repack/internal/binpack/vec"
)

// maxTypeSets limits the covering program to about a hundred rows.
const maxTypeSets = 20

// A fleetProgram is the covering program that selects a fleet for some of the state's items. Its
// columns are the types. Its rows are necessary conditions on total capacity:
//
//   - For each set of types, their capacity covers the classes that no other type can hold (Hall's
//     condition), and they have a bin for each such item of an exclusive group.
//   - Type.Max and the quotas hold.
type fleetProgram struct {
	state   *state
	program covering.Program

	itemCount int
	counts    []int32      // by class
	order     []vec.Ranked // the classes with items, in the order in which to place them
	typeSets  []uint64     // words for each class: a bit for each type that can hold it
	words     int
	sets      []vec.Ranked // one class for each type set that has rows
	demands   []float64    // Dims amounts and a bin count, for each of sets and then for all types

	grouped    []vec.Ranked // the classes in exclusive groups, sorted by group
	groupSizes []int32      // by class: the number of items in its exclusive group

	fleet, trial []int32 // by type
}

func (fp *fleetProgram) typeSet(c int32) bitset.Set { return fp.typeSets[int(c)*fp.words:][:fp.words] }

// listDemands prepares the program for the items of s whose bin satisfies isIncluded.
func (fp *fleetProgram) listDemands(s *state, isIncluded func(bin int32) bool) {
	fp.state, fp.itemCount, fp.counts, fp.words = s, 0, vec.Zeroed(fp.counts, len(s.classes)), bitset.Words(len(s.Types))
	fp.typeSets, fp.sets, fp.grouped, fp.order = vec.Zeroed(fp.typeSets, fp.words*len(s.classes)), fp.sets[:0], fp.grouped[:0], fp.order[:0]
	for i := range s.items {
		if it := &s.items[i]; isIncluded(it.bin) {
			fp.counts[it.class]++
		}
	}
	for c := range int32(len(s.classes)) {
		cl, set := &s.classes[c], fp.typeSet(c)
		for t := 0; t < len(s.Types) && fp.counts[c] > 0; t++ {
			set.Put(t, s.siteHolds(s.typeSite(t), c))
		}
		if set.Empty() {
			fp.counts[c] = 0
			continue
		}
		fp.itemCount, fp.order = fp.itemCount+int(fp.counts[c]), append(fp.order, vec.Ranked{Tie: -cl.scalarSize, ID: c})
		k := slices.IndexFunc(fp.sets, func(r vec.Ranked) bool { return slices.Equal(fp.typeSet(r.ID), set) })
		if k < 0 && len(fp.sets) < 8*maxTypeSets {
			k, fp.sets = len(fp.sets), append(fp.sets, vec.Ranked{ID: c})
		}
		if k >= 0 {
			fp.sets[k].Key -= float64(float64(fp.counts[c]) * float64(cl.scalarSize+meanScalarSize))
		}
		if cl.ExclusiveGroup > 0 {
			fp.grouped = append(fp.grouped, vec.Ranked{Tie: int64(cl.ExclusiveGroup), ID: c})
		}
	}
	vec.Sort(fp.sets)
	vec.Sort(fp.grouped)
	fp.sets = fp.sets[:min(len(fp.sets), maxTypeSets)]
	fp.demands = vec.Zeroed(fp.demands, (len(fp.sets)+1)*(s.Dims+1))
	for k := range len(fp.sets) + 1 {
		fp.sumDemand(k)
	}
	fp.countGroupSizes()

	// Large exclusive groups go first, and then classes with spread or affinity. Classes that every
	// type admits go last, because they can use whatever capacity is left.
	for k, r := range fp.order {
		if size := fp.groupSizes[r.ID]; size > 0 {
			fp.order[k].Key = -math.Floor(4*float64(size)/fp.demands[len(fp.demands)-1]) - 1
		} else if s.classes[r.ID].OrderDependent {
			fp.order[k].Key = -0.5
		} else if s.classes[r.ID].Sites == nil {
			fp.order[k].Key = 1
		}
	}
	vec.Sort(fp.order)
	s.budget.Consume(2*len(s.items) + len(fp.order)*(8*len(s.Types)+12*len(fp.sets)))
}

// sumDemand fills the demand of fp.sets[k], or of all types if k is len(fp.sets).
func (fp *fleetProgram) sumDemand(k int) {
	s := fp.state
	demand := fp.demands[k*(s.Dims+1):][:s.Dims+1]
	countInSet := func(c int32) float64 {
		for w, word := range fp.typeSet(c) {
			if k < len(fp.sets) && word&^fp.typeSet(fp.sets[k].ID)[w] != 0 {
				return 0
			}
		}
		return float64(fp.counts[c])
	}
	for _, r := range fp.order {
		count := countInSet(r.ID)
		for d, x := range s.classSize(r.ID) {
			demand[d] += float64(count * float64(x))
		}
		demand[s.Dims] = max(demand[s.Dims], min(count, 1))
		if perBin := s.classes[r.ID].PerBin; perBin > 0 {
			demand[s.Dims] = max(demand[s.Dims], math.Ceil(count/float64(perBin)))
		}
	}
	groupSize := 0.0
	for i, r := range fp.grouped {
		if i > 0 && fp.grouped[i-1].Tie != r.Tie {
			groupSize = 0
		}
		groupSize += countInSet(r.ID)
		demand[s.Dims] = max(demand[s.Dims], groupSize)
	}
}

// countGroupSizes fills fp.groupSizes.
func (fp *fleetProgram) countGroupSizes() {
	fp.groupSizes = vec.Zeroed(fp.groupSizes, len(fp.counts))
	for rest := fp.grouped; len(rest) > 0; {
		n, size := 0, int32(0)
		for ; n < len(rest) && rest[n].Tie == rest[0].Tie; n++ {
			size += fp.counts[rest[n].ID]
		}
		for _, r := range rest[:n] {
			fp.groupSizes[r.ID] = size
		}
		rest = rest[n:]
	}
}

// buildProgram fills fp.program. Each bin is assumed to waste margin times the mean item size.
func (fp *fleetProgram) buildProgram(margin float64) {
	s, p := fp.state, &fp.program
	p.Costs = p.Costs[:0]
	for _, spec := range s.Types {
		p.Costs = append(p.Costs, float64(spec.Cost)+1e-3) // at equal cost, prefer fewer bins
	}
	p.Reset()
	total := fp.demands[len(fp.sets)*(s.Dims+1):]
	usableCapacity := func(t, d int) float64 {
		capacity := float64(s.siteCapacity(s.typeSite(t))[d])
		if capacity >= total[d] {
			return capacity
		}
		return capacity - min(margin*total[d]/float64(fp.itemCount), capacity*min(margin, 2)/8)
	}
	for k := range len(fp.sets) + 1 {
		for d, demand := range fp.demands[k*(s.Dims+1):][:s.Dims+1] {
			if demand == 0 || d == s.Dims && demand == 1 && slices.Max(fp.demands[k*(s.Dims+1):][:s.Dims+1]) > 1 {
				continue
			}
			row := p.AddRow(demand)
			for t := range row {
				switch {
				case k < len(fp.sets) && !fp.typeSet(fp.sets[k].ID).Has(t):
				case d == s.Dims:
					row[t] = 1
				default:
					row[t] = usableCapacity(t, d)
				}
			}
			s.budget.Consume(5 * len(row))
		}
	}
	fp.addLimitRows()
}

// addLimitRows adds the rows for the quotas and for Type.Max. An extension shares them with the
// bins that are already open.
func (fp *fleetProgram) addLimitRows() {
	s, p := fp.state, &fp.program
	isExtension := len(s.queue) > 0
	for q, limit := range s.Quotas {
		if isExtension {
			limit = s.quotaLeft[q]
		}
		row := p.AddRow(-float64(limit))
		for t := range row {
			row[t] = -float64(s.quotaUsage(t)[q])
		}
	}
	for t, spec := range s.Types {
		limit := spec.Max
		if isExtension {
			limit -= s.provisionedCount[t]
		}
		if int(limit) < fp.itemCount && len(s.Types) <= 4*maxTypeSets {
			p.AddRow(-float64(limit))[t] = -1
		}
	}
}

// selectFleet sets fp.fleet for margin, and returns its cost and bin count, or false if it finds none.
func (fp *fleetProgram) selectFleet(margin float64) (best score, ok bool) {
	s := fp.state
	fp.buildProgram(margin)
	fp.trial = vec.Zeroed(fp.trial, len(s.Types))
	for range fleetDives {
		if !fp.program.Dive(fp.trial, &s.budget, &s.rand) {
			continue
		}
		var sc score
		for t, count := range fp.trial {
			sc.added, sc.cost = sc.added+int(count), sc.cost+int64(min(int(count), fp.itemCount))*s.Types[t].Cost
		}
		if sc.added <= fp.itemCount && (!ok || sc.less(best)) {
			best, ok, fp.fleet = sc, true, append(fp.fleet[:0], fp.trial...)
		}
	}
	return best, ok
}
