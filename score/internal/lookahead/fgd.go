package lookahead

import (
	"cmp"
	"math"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/mix"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/score/internal/framework"
)

// FGD returns the term for score.FGD.
func FGD(m *mix.Mix) framework.Term {
	return framework.NodeTerm(func() framework.NodeScorer { return &fgd{mix: m, thresholds: sigmoidThresholds()} })
}

// fgdCoverage is 95%, minus an epsilon so that rounding cannot add a class once exactly 95% is
// covered.
const fgdCoverage = 0.95 - 1e-9

// fgdTotalWeight is the weight of the whole mix. Weights are integers so that a placement
// that changes nothing scores exactly 50.
const fgdTotalWeight = 1 << 28

type fgd struct {
	lookaheadState
	thresholds  *[99]int64
	classes     []expectedShape
	totalWeight int64 // the sum of the classes' weights

	// The distinct amounts that the classes request, in ascending order. The rank of an amount is
	// the number of these that are less than or equal to it.
	cpus, shares, counts []int64
	shareRank            [gpu.Whole + 1]uint16
	tables               []fgdTable
	tableIndex           []int32 // by node: 1 + its index in tables, or 0 if not yet known

	cpu        *state.Column
	cpuRequest int64
}

// An fgdTable holds cumulative weights for one GPU model and memory size: the weight of the classes
// that can run, by rank of free CPU and by rank of a device's free share (shares) or of the idle
// device count (counts).
type fgdTable struct {
	resource       int
	model          string
	memory         int64
	shares, counts []int64
}

// sigmoidThresholds returns the minimum reduction in fragmentation that earns each score from 1 to
// 99, in thousandths of a GPU times fgdTotalWeight.
func sigmoidThresholds() *[99]int64 {
	var thresholds [99]int64
	for i := range thresholds {
		// Rounding to 1/1024 hides the last bit of the logarithm, which differs by platform.
		thresholds[i] = int64(math.Round(math.Log(float64(i+1)/float64(99-i))*(gpu.Whole*1024))) * (fgdTotalWeight / 1024)
	}
	return &thresholds
}

func (f *fgd) Prepare(c *state.Cluster, s *state.Shape) uint64 {
	changed, cpu := f.beginDecision(c, s), c.ResourceIndex("cpu")
	if changed {
		f.buildClasses(cpu)
	}
	if f.cpu, f.cpuRequest = nil, 0; cpu != state.None {
		f.cpu, f.cpuRequest = c.Column(cpu), s.Amount(cpu).Value
	}
	return f.version
}

func (f *fgd) buildClasses(cpu int) {
	order := func(a, b expectedShape) int {
		return cmp.Or(cmp.Compare(a.Amount(cpu).Value, b.Amount(cpu).Value), cmp.Compare(a.share, b.share), cmp.Compare(a.count, b.count),
			cmp.Compare(a.GPU.Memory, b.GPU.Memory), slices.Compare(a.GPU.Models, b.GPU.Models), cmp.Compare(a.Spec.GPUResource, b.Spec.GPUResource))
	}
	slices.SortStableFunc(f.expected, order)
	f.classes = f.classes[:0]
	var totalProbability, covered float64
	for _, e := range f.expected {
		if last := len(f.classes) - 1; last >= 0 && order(f.classes[last], e) == 0 {
			f.classes[last].probability += e.probability
		} else {
			f.classes = append(f.classes, e)
		}
		totalProbability += e.probability
	}
	slices.SortStableFunc(f.classes, func(a, b expectedShape) int { return cmp.Compare(fgdWeight(b.probability), fgdWeight(a.probability)) })
	n := 0
	for ; n < len(f.classes) && covered < fgdCoverage*totalProbability; n++ {
		covered += f.classes[n].probability
	}
	f.classes = f.classes[:n]

	f.cpus, f.shares, f.counts, f.totalWeight = f.cpus[:0], f.shares[:0], f.counts[:0], 0
	for i := range f.classes {
		class := &f.classes[i]
		class.probability /= covered
		f.totalWeight += fgdWeight(class.probability)
		f.cpus = append(f.cpus, class.Amount(cpu).Value)
		for _, memory := range f.specs.memorySizes {
			count, share := class.amountOnCard(memory)
			f.counts, f.shares = append(f.counts, int64(count)), append(f.shares, int64(share))
		}
	}
	for _, amounts := range [...]*[]int64{&f.cpus, &f.shares, &f.counts} {
		slices.Sort(*amounts)
		*amounts = slices.Compact(*amounts)
	}
	for free := range f.shareRank {
		f.shareRank[free] = uint16(countAtMost(f.shares, int64(free)))
	}
	f.tables = f.tables[:0]
	f.tableIndex = containers.Zeroed(f.tableIndex, f.cluster.NodeSpan())
}

func fgdWeight(p float64) int64 { return int64(math.Round(p * fgdTotalWeight)) }

// countAtMost returns the number of values in sorted that are at most v.
func countAtMost(sorted []int64, v int64) int {
	low, high := 0, len(sorted)
	for low < high {
		if mid := int(uint(low+high) / 2); sorted[mid] <= v {
			low = mid + 1
		} else {
			high = mid
		}
	}
	return low
}

// findTable returns the table for node's devices, and builds it on first use.
func (f *fgd) findTable(node int) *fgdTable {
	if f.tableIndex[node] == 0 {
		resource, model, memory := f.cluster.GPUResource(node), f.cluster.MatchIndex().Model(node), f.specs.memorySizes[f.specs.memoryIndex(node)]
		// All models that no class names share one table.
		if !slices.ContainsFunc(f.classes, func(class expectedShape) bool { return slices.Contains(class.GPU.Models, model) }) {
			model = ""
		}
		i := slices.IndexFunc(f.tables, func(t fgdTable) bool { return t.resource == resource && t.model == model && t.memory == memory })
		if i < 0 {
			i = len(f.tables)
			containers.Resize(&f.tables, i+1)
			t := &f.tables[i]
			t.resource, t.model, t.memory = resource, model, memory
			f.fillTable(&t.shares, t, f.shares, func(_, share int) int { return share })
			f.fillTable(&t.counts, t, f.counts, func(count, _ int) int { return count })
		}
		f.tableIndex[node] = int32(i + 1)
	}
	return &f.tables[f.tableIndex[node]-1]
}

func (f *fgd) fillTable(dst *[]int64, t *fgdTable, amounts []int64, selectAmount func(count, share int) int) {
	width, cpu := len(amounts)+1, f.cluster.ResourceIndex("cpu")
	containers.Resize(dst, (len(f.cpus)+1)*width)
	cells := *dst
	clear(cells)
	for i := range f.classes {
		class := &f.classes[i]
		if amount := selectAmount(class.amountOnCard(t.memory)); amount > 0 && class.GPUResource == t.resource && class.AcceptsModel(t.model) {
			cells[countAtMost(f.cpus, class.Amount(cpu).Value)*width+countAtMost(amounts, int64(amount))] += fgdWeight(class.probability)
		}
	}
	for row := width; row < len(cells); row += width {
		var sum int64
		for i := range width {
			sum += cells[row+i]
			cells[row+i] = sum + cells[row+i-width]
		}
	}
}

// An fgdRow is the row of an fgdTable for one amount of free CPU.
type fgdRow struct {
	*fgd
	byShare, byCount []int64
}

func (f *fgd) findRow(t *fgdTable, cpu int64) fgdRow {
	r := countAtMost(f.cpus, max(cpu, 0))
	return fgdRow{f, t.shares[r*(len(f.shares)+1):], t.counts[r*(len(f.counts)+1):]}
}

// usableOnDevice returns the expected part of a device's free amount that GPU shares can use.
func (r *fgdRow) usableOnDevice(free int) int64 { return int64(free) * r.byShare[r.shareRank[free]] }

// usableOnIdle is like usableOnDevice for idle devices, which requests for whole devices can also
// use.
func (r *fgdRow) usableOnIdle(idle int) int64 {
	return int64(idle) * (r.usableOnDevice(gpu.Whole) + gpu.Whole*r.byCount[countAtMost(r.counts, int64(idle))])
}

func (f *fgd) scoreNode(node int) (points int64, devices gpu.Set) {
	f.findOptions(node)
	if f.freeTotal == 0 {
		return 50, 0
	}
	var cpu int64
	if f.cpu != nil {
		cpu = max(f.cpu.Capacity[node]-f.cpu.Used[node], 0)
	}
	t := f.findTable(node)
	before, after := f.findRow(t, cpu), f.findRow(t, cpu-f.cpuRequest)

	// Fragmentation is the free amount minus the usable amount.
	reduction := -before.usableOnIdle(f.idleCount)
	for _, d := range f.partial {
		reduction += after.usableOnDevice(d.free) - before.usableOnDevice(d.free)
	}
	// The values are integers that a float64 represents exactly.
	value := func(c deviceSelection) float64 {
		return float64(countAtMost(f.thresholds[:], reduction+c.taken*f.totalWeight+after.usableOnIdle(f.idleCount-c.idleCount)+int64(c.value)))
	}
	if len(f.options) == 0 {
		return int64(value(deviceSelection{taken: f.taken, idleCount: int(f.taken / gpu.Whole)})), 0
	}
	chosen, best := f.selectOptions(func(option deviceOption) float64 {
		if option.idle {
			return float64(after.usableOnDevice(option.remaining))
		}
		return float64(after.usableOnDevice(option.remaining) - after.usableOnDevice(option.free))
	}, value)
	return int64(best), chosen.devices
}

func (f *fgd) Score(node int) int64 {
	points, _ := f.scoreNode(node)
	return points
}

func (f *fgd) ChooseDevices(node int) gpu.Grant {
	_, devices := f.scoreNode(node)
	return f.buildGrant(node, devices)
}
