package binpack

import (
	"context"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/repack/internal/binpack/vec"
	"github.com/snug/snug/repack/internal/workbudget"
)

// The work that each operation consumes: approximately its time in nanoseconds.
const (
	moveWork       = 25
	ruleCheckWork  = 60
	stepWork       = 40
	proposeWork    = 80
	copyWork       = 2   // for each item, to copy a solution
	validationWork = 400 // for each placement that the validator attempts
)

// queued is the bin index of an item that is in the queue and has yet to be placed. By contrast,
// the search does not try to place an item that is Nowhere.
const queued = -2

// A state holds the bin of each item and the set of open bins. Every stage modifies it through
// moveItem and toggleBin, which maintain the totals and notify the Rules.
type state struct {
	instance
	counters
	budget workbudget.Budget
	rand   workbudget.Random

	items            []item
	devices          []gpu.Grant // for each item, if any class is Tracked
	sequence         []int64     // likewise; see Solution.Sequence
	bins             []bin
	freeAmounts      []int64 // Dims for each bin
	arena            []slot  // backing array of the bins' slots
	open             []int32
	closed           [][]int32 // the closed existing bins, then the closed bins of each type
	queue            []int32   // the queued items
	displaced        []int32   // the items that are outside their source bin although it is open
	closableByPool   []int32   // the remainder of Problem.ClosableByPool
	provisionedCount []int32   // for each type, the number of open bins
	quotaLeft        []int64   // the remainder of Problem.Quotas
	slack            []float64 // by dimension: the open bins' capacity minus the size of the placed and queued items

	journal               []journalEntry
	saved                 Solution // the best solution found
	dirtyItems, dirtyBins []int32  // the entries that may differ from saved

	scratchVector []int64 // Dims amounts
	singleItem    [1]int32
}

// counters is the part of a state that is zeroed at the start of each run.
type counters struct {
	current, best score // the scores of the state and of saved
	target        score // the score that the current attempt must beat
	binCost       int64 // the total cost of the open bins
	queuedSize    int64
	changeCount   int64 // the number of moves and toggles so far
	lastSequence  int64 // the last value used in state.sequence
	journaling    bool
}

type item struct {
	weight         int64 // the penalty for leaving the item queued; initially its scalar size
	tabuUntil      int64 // the step before which the item may not be ejected
	class          int32
	bin            int32
	index          int32 // in its bin's slots, or in the queue
	displacedIndex int32 // 1 + its index in state.displaced, or 0
	rejectionCount uint8 // how often the validator has rejected the item
	dirty          bool
}

// A slot is an item in a bin, with copies of the fields that the inner loop reads.
type slot struct {
	packedSize uint64
	weight     int64 // the cost of ejecting the item; valid while the bin is sorted
	item       int32
	group      int32
}

type bin struct {
	packedFree      uint64 // the packed capacity minus the packed item sizes
	load            int64  // the total scalar size of its items
	cost            int64
	start, len, cap int32 // its slots in state.arena
	site, pool      int32
	index           int32 // in state.open, or in state.closed if it is closed
	sortedEpoch     int32 // the epoch in which its slots were sorted by weight
	open, sealed    bool
	dirty           bool
}

// A score orders solutions lexicographically: by unplaced items, then cost, then moves, then
// added bins.
type score struct {
	unplaced int
	cost     int64 // of open bins plus moves
	moves    int
	added    int // the open added bins
}

func (a score) less(b score) bool {
	if a.unplaced != b.unplaced {
		return a.unplaced < b.unplaced
	}
	if a.cost != b.cost {
		return a.cost < b.cost
	}
	if a.moves != b.moves {
		return a.moves < b.moves
	}
	return a.added < b.added
}

func (s *state) freeCapacity(b int32) []int64 { return s.freeAmounts[int(b)*s.Dims:][:s.Dims] }
func (s *state) binSlots(b int32) []slot      { return s.arena[s.bins[b].start:][:s.bins[b].len] }

// initState resets the state to the initial assignment of p.
func (s *state) initState(ctx context.Context, p *Problem) {
	s.loadProblem(p)
	s.counters, s.rand, s.budget = counters{}, workbudget.Random(p.Seed), workbudget.New(ctx, p.Work)
	s.scratchVector = vec.Zeroed(s.scratchVector, s.Dims)
	s.loadBins()
	s.loadItems()
}

func (s *state) loadBins() {
	s.bins, s.open = vec.Zeroed(s.bins, len(s.Bins)), vec.Zeroed(s.open, len(s.Bins))
	s.freeAmounts = append(s.freeAmounts[:0], s.capacities[:len(s.Bins)*s.Dims]...)
	s.slack = vec.Zeroed(s.slack, s.Dims)
	s.arena = s.arena[:0]
	s.saved.Open, s.saved.Type = vec.Zeroed(s.saved.Open, len(s.Bins)), s.saved.Type[:0]
	for k, spec := range s.Bins {
		b := int32(k)
		s.bins[b] = bin{packedFree: s.lanes.Pack(s.siteCapacity(b)), cost: spec.Cost, site: b, pool: spec.Pool, index: b, open: true, sealed: spec.Sealed}
		s.open[b], s.saved.Open[b] = b, true
		s.binCost += spec.Cost
		for d, x := range s.siteCapacity(b) {
			s.slack[d] += float64(x)
		}
		s.reserveSlots(b, int32(len(s.bySource.itemsOf(b))))
	}
	s.closableByPool = append(s.closableByPool[:0], s.ClosableByPool...)
	s.quotaLeft = append(s.quotaLeft[:0], s.Quotas...)
	s.provisionedCount = vec.Zeroed(s.provisionedCount, len(s.Types))
	s.closed = slices.Grow(s.closed[:0], 1+len(s.Types))[:1+len(s.Types)]
	for t := range s.closed {
		s.closed[t] = s.closed[t][:0]
	}
	s.dirtyItems, s.dirtyBins = s.dirtyItems[:0], s.dirtyBins[:0]
}

func (s *state) loadItems() {
	n, tracked := len(s.Items), 0
	if s.tracking {
		tracked = n
	}
	s.items, s.saved.BinOf = vec.Zeroed(s.items, n), vec.Zeroed(s.saved.BinOf, n)
	s.devices, s.saved.Devices = vec.Zeroed(s.devices, tracked), vec.Zeroed(s.saved.Devices, tracked)
	s.sequence, s.saved.Sequence = vec.Zeroed(s.sequence, tracked), vec.Zeroed(s.saved.Sequence, tracked)
	s.queue, s.displaced = s.queue[:0], s.displaced[:0]
	s.dirtyItems = slices.Grow(s.dirtyItems, n)
	for i := range s.Items {
		spec := &s.Items[i]
		s.items[i] = item{class: spec.Class, bin: Nowhere, weight: s.classes[spec.Class].scalarSize}
		s.saved.BinOf[i] = spec.Source
		if s.hasSources {
			s.attachItem(int32(i), spec.Source)
			s.addDemand(spec.Class, 1)
		}
	}
	if !s.hasSources {
		s.current.unplaced = n
	}
	s.current.cost = s.binCost
	s.saveSolution()
}

// isAdmitted reports whether item i may enter bin b, ignoring capacity and Rules.
func (s *state) isAdmitted(i, b int32) bool {
	return s.passesStaticRules(i, b) && s.findConflictingItem(b, s.classes[s.items[i].class].ExclusiveGroup) == nil
}

// passesStaticRules reports whether the constraints that are constant during a run admit item i to
// bin b.
func (s *state) passesStaticRules(i, b int32) bool {
	it := &s.Items[i]
	if it.Source == b {
		return it.Group <= 0
	}
	return !s.bins[b].sealed && s.classes[it.Class].admittedAt(s.bins[b].site)
}

// findConflictingItem returns the slot of an item of exclusive group group in bin b, or nil.
func (s *state) findConflictingItem(b, group int32) *slot {
	if group == 0 {
		return nil
	}
	slots := s.binSlots(b)
	s.budget.Consume(len(slots))
	for k := range slots {
		if slots[k].group == group {
			return &slots[k]
		}
	}
	return nil
}

// checkRules calls Rules.Allows for item i and bin b if the item's class is Checked.
func (s *state) checkRules(i, b int32) bool {
	if !s.classes[s.items[i].class].Checked {
		return true
	}
	ok, work := s.Rules.Allows(i, b)
	s.budget.Consume(ruleCheckWork + work)
	return ok
}

// itemFits reports whether item i, which is in no bin, can enter bin b without ejections.
func (s *state) itemFits(i, b int32) bool {
	return vec.Holds(s.freeCapacity(b), s.classSize(s.items[i].class)) && s.isAdmitted(i, b) && s.checkRules(i, b)
}

// beatsTarget reports whether a state with score sc would be an improvement once the queue is
// empty.
func (s *state) beatsTarget(sc score) bool {
	return sc.less(s.target) && (s.MaxMoves == 0 || sc.moves <= s.MaxMoves)
}

// isClosable reports whether closing bin b could reduce the cost.
func (s *state) isClosable(b int32) bool {
	return s.isAdded(b) || s.bins[b].cost > 0 && !s.unclosable[b]
}

// mayClose reports whether bin b is closable and its pool's limit allows closing it.
func (s *state) mayClose(b int32) bool {
	return s.isClosable(b) && (s.ClosableByPool == nil || s.closableByPool[s.bins[b].pool] > 0)
}

// canProvision reports whether Type.Max and the quotas allow another bin of type t.
func (s *state) canProvision(t int) bool {
	return s.provisionedCount[t] < s.Types[t].Max && vec.Holds(s.quotaLeft, s.quotaUsage(t))
}

func (s *instance) quotaUsage(t int) []int64 { return s.QuotaUsage[t*len(s.Quotas):][:len(s.Quotas)] }
