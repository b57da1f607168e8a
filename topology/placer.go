package topology

import (
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology/internal/backtrack"
	"github.com/snug/snug/topology/internal/knapsack"
)

const (
	// defaultWork limits a search that finds no proof to a few milliseconds.
	defaultWork = 50_000

	// maxWork prevents overflow when search steps are converted to the knapsack solver's smaller
	// steps.
	maxWork = 1 << 56

	// maxExactSteps stops the knapsack solver on inputs that amount to a hard subset sum. Gangs of
	// thousands of members take under a hundredth of it.
	maxExactSteps = 1 << 27
)

var errZeroPlacer = fmt.Errorf("topology: %w Placer: got the zero value, expected the result of NewPlacer", fit.ErrInvalid)

// A Placer finds nodes for gangs in one cluster. It only reads the cluster, and detects changes
// between calls. It holds scratch space, so each goroutine needs its own. Create one with
// [NewPlacer].
type Placer struct {
	cluster *fit.Cluster
	fabric  *Fabric
	filter  fit.Filter
	scores  *[]int64
	work    int64

	layout
	counts state.Counts
	mask   bitset.Set
	solver knapsack.Solver

	// State of the current gang:
	required, preferred    int
	groups                 []memberGroup
	runningCounts, penalty []int64 // by domain; empty if unused
	hosts                  []int32 // of the running members, and then also of the new members
	allocations            []knapsack.Allocation
	rankHosts              []int32

	devices devicePicker

	simulation simulation
	search     backtrack.Search
}

// NewPlacer returns a placer for gangs on a fabric in a cluster. A nil cluster is
// an empty one, and a nil fabric has only [NodeLevel].
func NewPlacer(c *fit.Cluster, f *Fabric) *Placer {
	if c == nil {
		c = fit.NewCluster()
	}
	if f == nil {
		f = new(Fabric)
	}
	return &Placer{cluster: c, fabric: f, work: defaultWork}
}

// SetFilter restricts subsequent decisions to the nodes that f allows. Allow is called at most once
// per part and node in a decision, and at first only for nodes that were chosen. A node that it
// rejects therefore still counts as free capacity when domains are compared.
func (p *Placer) SetFilter(f fit.Filter) { p.filter = f }

// Filter returns the filter that [Placer.SetFilter] set.
func (p *Placer) Filter() fit.Filter { return p.filter }

// SetScores sets the last tie-break: among otherwise equal placements, the one whose nodes have the
// highest total score wins. Node n scores (*scores)[n.Index()], clamped to ±2^40, or 0 if the
// slice is too short. The slice is read at each decision, so the caller may change or grow it. Nil
// removes the tie-break.
func (p *Placer) SetScores(scores *[]int64) { p.scores = scores }

// SetWork sets the work budget for a gang that needs a search. One step costs about as much as
// trying one member on one node, which is far more than a unit of Work in package repack. A few
// greedy attempts are made regardless of the budget. Zero or less restores the default, 50,000.
func (p *Placer) SetWork(steps int64) {
	p.work = min(steps, maxWork)
	if steps <= 0 {
		p.work = defaultWork
	}
}

// Best overwrites dst with the best placement for gang g. It does not change the cluster: pass each
// of dst.Members to [fit.Cluster.Place]. If the gang does not fit, Best returns [fit.ErrNoFit], and
// dst.Refusal gives the reason. Any other error means that g is invalid, and wraps [fit.ErrInvalid]
// or [fit.ErrStale].
//
// The best placement uses the fewest domains of the widest level, then of the next level, and so on
// down to nodes. Among equals it uses the domains with the fewest free slots, widest level first,
// which keeps large domains free. [Placer.SetScores] breaks the remaining ties. Domains that
// contain running members have no cost.
//
// The result is optimal if the members share one shape and limit each other only on their own node,
// as with resources, ports and anti-affinity by host name. That takes about one pass over the
// nodes. Other gangs get a backtracking search on a private copy of the cluster; see
// [Result.Proven].
//
// Best does not allocate once p and dst are warm.
func (p *Placer) Best(dst *Result, g Gang) error {
	if err := p.beginDecision(dst, &g); err != nil {
		return err
	}
	switch {
	case len(p.groups) == 0:
	case len(p.groups) == 1 && p.countSlots(&p.groups[0], 0):
		p.placeExactly(dst, &g)
	default:
		p.placeBySearch(dst, &g)
	}
	if dst.Refusal.Cause != 0 {
		return fit.ErrNoFit
	}
	p.devices.assignDevices(p.clusterState(), dst.Members, &g)
	p.computeSpans(dst)
	return nil
}

// BestFromSlots is like [Placer.Best], but takes the capacity of the nodes from the caller, for
// example their expected capacity at a future time. Node n fits slots[n.Index()] members, or none
// if the slice is too short. The filter applies, but the rules of package fit do not, and the
// picks have no devices.
//
// The pending members must be interchangeable: either one part, or parts of one shape that do not
// set Within. Otherwise the error wraps [fit.ErrInvalid].
func (p *Placer) BestFromSlots(dst *Result, g Gang, slots []int32) error {
	if err := p.beginDecision(dst, &g); err != nil {
		return err
	}
	if len(p.groups) > 1 {
		return fmt.Errorf("topology: %w Gang.Parts: got %d kinds of members, expected 1 for BestFromSlots", fit.ErrInvalid, len(p.groups))
	}
	if len(p.groups) == 1 {
		p.counts.Mask.CopyFrom(p.clusterState().LiveNodes())
		p.counts.Copies = containers.Zeroed(p.counts.Copies, p.clusterState().NodeSpan())
		for node, count := range slots[:min(len(slots), len(p.counts.Copies))] {
			p.counts.Copies[node] = max(count, 0)
		}
		p.loadSlots(&p.groups[0])
		if p.placeExactly(dst, &g); dst.Refusal.Cause != 0 {
			return fit.ErrNoFit
		}
	}
	p.computeSpans(dst)
	return nil
}

// beginDecision resets dst, validates g, and groups its pending members.
func (p *Placer) beginDecision(dst *Result, g *Gang) error {
	*dst = Result{Members: dst.Members[:0], Spans: dst.Spans[:0]}
	if p.cluster == nil {
		return errZeroPlacer
	}
	p.updateLayout(p.fabric, p.cluster)
	if err := p.validateGang(g); err != nil {
		return err
	}
	p.groupParts(g)
	dst.Proven = true
	if dst.Refusal = p.countRunningMembers(g); dst.Refusal.Cause != 0 {
		return fit.ErrNoFit
	}
	p.readScores()
	return nil
}

func (p *Placer) clusterState() *state.Cluster { return (*state.Cluster)(p.cluster) }

func (p *Placer) placeExactly(dst *Result, g *Gang) {
	gr := &p.groups[0]
	allocations, optimal := p.solveGroup(gr)
	if allocations == nil {
		dst.Refusal = p.explainGroupFailure(gr)
		return
	}
	dst.Proven = optimal
	p.allocations = append(p.allocations[:0], allocations...)
	p.assignRanks(dst, g, gr)
}

func (p *Placer) readScores() {
	p.penalty = p.penalty[:0]
	if p.scores == nil {
		return
	}
	const limit = 1 << 40 // so that no total overflows
	containers.Resize(&p.penalty, p.tree.Len())
	for i, node := range p.order {
		var score int64
		if int(node) < len(*p.scores) {
			score = min(max((*p.scores)[node], -limit), limit)
		}
		p.penalty[int(p.firstHost)+i] = -score
	}
}

// computeSpans sets the fields of dst that describe the domains of p.hosts.
func (p *Placer) computeSpans(dst *Result) {
	containers.Resize(&dst.Spans, p.depth)
	dst.MetPreferred = p.preferred == 0
	domains := p.hosts
	slices.Sort(domains)
	for level := p.depth; level > 0; level-- {
		domains = slices.Compact(domains)
		dst.Spans[level-1] = len(domains)
		if len(domains) == 1 && dst.Level == "" {
			dst.Level, dst.Domain = p.fabric.levelAt(level), p.nameOf(domains[0])
			dst.MetPreferred = level >= p.preferred
		}
		for i, d := range domains {
			domains[i] = p.tree.Parent[d]
		}
	}
}

// zeroColumn returns column resized to one zero per domain.
func (p *Placer) zeroColumn(column []int64) []int64 { return containers.Zeroed(column, p.tree.Len()) }
