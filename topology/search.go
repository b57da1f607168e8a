package topology

import (
	"cmp"
	"slices"

	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology/internal/backtrack"
	"github.com/snug/snug/topology/internal/knapsack"
)

// A simulation is the private copy of the cluster on which a search tries members. It implements
// backtrack.ClusterView, with the placer's groups as the parts.
type simulation struct {
	placer  *Placer
	cluster state.Cluster
	placed  []int

	unblocked []rule.Set // by group: the rules that placing other members may satisfy
	parts     []backtrack.Part
	freeSlots []int64
	order     []int32
	members   []Member
}

func (sim *simulation) TryPlace(part int, host int32) bool {
	shape, node := sim.placer.groups[part].shape, sim.placer.indexOf(host)
	if sim.cluster.Check(shape, node, 0) != 0 || !sim.isAllowed(part, host) {
		return false
	}
	placement, err := sim.cluster.AddPlacement("", shape, node, gpu.Grant{})
	if err != nil {
		return false // an unchecked amount would overflow
	}
	sim.placed = append(sim.placed, placement)
	return true
}

func (sim *simulation) Undo() {
	last := len(sim.placed) - 1
	sim.cluster.RemovePlacement(sim.placed[last])
	sim.placed = sim.placed[:last]
}

func (sim *simulation) Slots(part int, host int32) int64 {
	gr := &sim.placer.groups[part]
	if sim.placer.filter.Allow != nil && gr.slots[host] == 0 {
		return 0
	}
	return int64(sim.cluster.CountCopies(gr.shape, sim.placer.indexOf(host), sim.unblocked[part]))
}

func (sim *simulation) isAllowed(part int, host int32) bool {
	gr := &sim.placer.groups[part]
	sim.placer.applyAllowFilter(gr, host)
	return gr.slots[host] > 0
}

// placeBySearch places a gang whose members differ or interact across nodes.
func (p *Placer) placeBySearch(dst *Result, g *Gang) {
	problem := p.newSearchProblem()
	for i := range p.groups {
		gr := &p.groups[i]
		skip := p.unblockedBy(gr, false)
		independent := p.countSlots(gr, skip) && skip == 0
		if allocations, _ := p.solveGroup(gr); allocations == nil && independent {
			dst.Refusal = p.explainGroupFailure(gr)
			return
		}
		p.addPart(gr)
	}
	sim := &p.simulation
	problem.Parts, problem.FreeSlots = sim.parts, sim.freeSlots
	sim.cluster.CopyFrom(p.clusterState())

	moves, proven := p.search.Run(problem)
	dst.Proven = proven
	if moves == nil {
		var domain int32
		var holds int64
		domain, holds, moves = p.search.FindLargestPartial()
		if moves == nil {
			dst.Refusal = Refusal{Cause: CauseConflict, Part: -1, Domain: p.nameOf(domain), Holds: int(holds)}
			dst.Refusal.Level = p.fabric.levelAt(int(p.tree.Level[domain]))
			for i := range p.groups {
				dst.Refusal.Needs += int(p.groups[i].count)
			}
			return
		}
	}
	for i := range p.groups {
		p.allocations = p.allocations[:0]
		for _, m := range moves {
			if int(m.Part) == i {
				p.allocations = append(p.allocations, knapsack.Allocation{Host: m.Host, Count: 1})
			}
		}
		slices.SortFunc(p.allocations, func(a, b knapsack.Allocation) int { return int(a.Host - b.Host) })
		p.assignRanks(dst, g, &p.groups[i])
	}
	slices.SortFunc(dst.Members, func(a, b Member) int { return cmp.Or(a.Part-b.Part, a.Rank-b.Rank) })
	if problem.OrderMatters && !p.isValidOrder(dst.Members, g) {
		p.reorderByMoves(dst.Members, g, moves)
	}
}

// unblockedBy returns the rules of gr that placing members of other groups may satisfy. If itself
// is set, it includes gr's own members.
func (p *Placer) unblockedBy(gr *memberGroup, itself bool) (unblocked rule.Set) {
	for i := range p.groups {
		if by := &p.groups[i]; itself || by != gr {
			unblocked |= p.clusterState().InterPodIndex().RulesUnblockedBy(by.shape.ID, gr.shape.ID)
		}
	}
	return unblocked &^ gr.shape.SkipRules
}

// newSearchProblem resets the simulation, and returns the problem without its parts.
func (p *Placer) newSearchProblem() backtrack.Problem {
	sim := &p.simulation
	sim.placer, sim.unblocked, sim.parts, sim.freeSlots = p, sim.unblocked[:0], sim.parts[:0], p.zeroColumn(sim.freeSlots)
	if len(p.runningCounts) == 0 {
		p.runningCounts = p.zeroColumn(p.runningCounts)
	}
	problem := backtrack.Problem{Cluster: sim, Tree: &p.tree, Within: p.required, Placed: p.runningCounts, Penalty: p.penalty, Budget: p.work}
	var devices *state.Shape
	for i := range p.groups {
		shape := p.groups[i].shape
		sim.unblocked = append(sim.unblocked, p.unblockedBy(&p.groups[i], true))
		// A shape that skips a check may fit after other members that would not fit after it.
		skipsChecks := shape.SkipRules&(rule.Capacity|rule.InterPod) != 0 || len(shape.Spec.Unchecked) > 0
		problem.OrderMatters = problem.OrderMatters || sim.unblocked[i] != 0 || skipsChecks && len(p.groups) > 1
		if !shape.NeedsGrant {
			continue
		}
		devices = cmp.Or(devices, shape)
		if devices != shape && (!p.clusterState().HasFungibleDevices(devices) || !p.clusterState().HasFungibleDevices(shape)) {
			problem.OrderMatters, problem.HasHiddenChoices = true, true
		}
	}
	return problem
}

// addPart adds gr to the search problem, with a copy of its slots.
func (p *Placer) addPart(gr *memberGroup) {
	sim := &p.simulation
	sim.parts = slices.Grow(sim.parts, 1)[:len(sim.parts)+1]
	part := &sim.parts[len(sim.parts)-1]
	*part = backtrack.Part{
		Count: gr.count, Slots: append(part.Slots[:0], gr.slots...),
		Segment: gr.segment, SegmentLevel: gr.segmentLevel, Pinned: gr.pinned,
	}
	for d, slotCount := range gr.freeSlots {
		sim.freeSlots[d] += slotCount
	}
}

// moveOf converts member m to the search's representation.
func (p *Placer) moveOf(m Member, g *Gang) backtrack.Move {
	i := 0
	for !p.groups[i].containsPart(g, m.Part) {
		i++
	}
	return backtrack.Move{Part: int32(i), Host: p.hostIndex[m.Pick.Node.Index()]}
}

func (p *Placer) isValidOrder(members []Member, g *Gang) bool {
	sim := &p.simulation
	for _, member := range members {
		if m := p.moveOf(member, g); !sim.TryPlace(int(m.Part), m.Host) {
			break
		}
	}
	isValid := len(sim.placed) == len(members)
	for len(sim.placed) > 0 {
		sim.Undo()
	}
	return isValid
}

// reorderByMoves sorts members into the order of their corresponding moves.
func (p *Placer) reorderByMoves(members []Member, g *Gang, moves []backtrack.Move) {
	sim := &p.simulation
	compare := func(a, b backtrack.Move) int { return int(cmp.Or(a.Part-b.Part, a.Host-b.Host)) }
	sim.members, sim.order = append(sim.members[:0], members...), sim.order[:0]
	for i := range moves {
		sim.order = append(sim.order, int32(i))
	}
	slices.SortStableFunc(sim.members, func(a, b Member) int { return compare(p.moveOf(a, g), p.moveOf(b, g)) })
	slices.SortStableFunc(sim.order, func(i, j int32) int { return compare(moves[i], moves[j]) })
	for i, at := range sim.order {
		members[at] = sim.members[i]
	}
}
