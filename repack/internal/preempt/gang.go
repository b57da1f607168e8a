package preempt

import (
	"cmp"
	"errors"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/topology"
)

// A gangSearch selects victims for a gang, on a trial copy of the cluster.
//
// In each domain of the gang's required level, it assigns the members one at a time to the node
// with the lowest preemption cost. If the gang has segments, or that method fails, package topology
// places the gang with all items up to some priority removed (threshold.go). In both cases, the
// victims that prove unnecessary are reprieved.
type gangSearch struct {
	*Search
	trial                      state.Cluster
	currentPlacer, trialPlacer *topology.Placer // on the cluster, and on the trial copy
	result                     topology.Result
	domains                    []topology.Domain

	gang       topology.Gang
	shapes     []*state.Shape // by part
	eligible   []bitset.Set   // by part
	touched    bitset.Set     // the nodes that differ from the index
	changed    bitset.Set     // the nodes that the last member, or the reprieve being tried, changes
	candidates []nodeCandidate

	attempt, best gangSolution
	scores        []int64
	thresholds    []int64
	ranked        []boundedDomain
	bounds        []preemptionCost
	values        []int64
}

type boundedDomain struct {
	nodes []fit.NodeID
	bound preemptionCost
}

// A gangSolution is a node for each member, and the placements that must stop or terminate first.
type gangSolution struct {
	cost    preemptionCost
	members []topology.Member
	victims unitList
	awaited []int32
}

func (a *gangSolution) reset(h preemptionCost) {
	a.cost, a.members, a.awaited = h, a.members[:0], a.awaited[:0]
	a.victims.reset()
}

// SelectForGang selects the victims for a gang. It returns the errors of [topology.Placer.Best].
func (s *Search) SelectForGang(gang topology.Gang, priority int64) error {
	g := &s.gang
	if g.currentPlacer == nil {
		g.currentPlacer, g.trialPlacer = topology.NewPlacer((*fit.Cluster)(s.cluster), s.rules.Fabric), topology.NewPlacer((*fit.Cluster)(&g.trial), s.rules.Fabric)
		g.currentPlacer.SetFilter(s.rules.Filter)
		g.trialPlacer.SetFilter(s.rules.Filter)
		g.trialPlacer.SetScores(&g.scores)
	}
	placeErr := g.currentPlacer.Best(&g.result, gang)
	if placeErr != nil && (!errors.Is(placeErr, fit.ErrNoFit) || g.result.Refusal.Cause == topology.CauseSurvivorsApart) {
		return placeErr
	}
	g.gang, g.shapes = gang, g.shapes[:0]
	for _, part := range gang.Parts {
		shape := s.cluster.Shape(state.Handle(part.Shape))
		g.shapes = append(g.shapes, shape)
		s.index.trackResources(shape)
	}
	if err := s.beginCall(priority); err != nil {
		return err
	}
	if placeErr == nil {
		s.Members = append(s.Members, g.result.Members...)
		return nil
	}

	g.trial.CopyFrom(s.cluster)
	g.best.reset(infiniteCost)
	if !slices.ContainsFunc(gang.Parts, func(p topology.Part) bool { return p.Within != "" }) {
		g.tryDomains()
	}
	if g.best.cost == infiniteCost && !g.searchByThreshold() {
		return fit.ErrNoFit
	}
	g.reprieveVictims()
	s.Victims = g.best.victims.appendPlacements(s.Victims, s.node.states)
	s.Awaited, s.Members = append(s.Awaited, g.best.awaited...), append(s.Members, g.best.members...)
	s.computeTotals()
	return nil
}

func (g *gangSearch) tryDomains() {
	containers.Resize(&g.eligible, len(g.shapes))
	for i, shape := range g.shapes {
		g.findEligibleNodes(&g.eligible[i], shape)
	}
	var runningNode fit.NodeID
	for _, part := range g.gang.Parts {
		runningNode = cmp.Or(runningNode, cmp.Or(part.Survivors...))
	}
	g.domains, _ = g.currentPlacer.AppendDomains(g.domains[:0], g.gang.Required, fit.Shape{}) // Best has validated the level
	g.touched.Reset(len(g.cluster.LiveNodes()))
	g.changed.Reset(len(g.touched))
	// Domains are tried in ascending order of their bound for the largest part, so most are never
	// tried.
	largest, members := 0, 0
	for i, part := range g.gang.Parts {
		if missing := part.Count - countRunningMembers(part); missing > members {
			largest, members = i, missing
		}
	}
	g.node.beginRequest(g.cluster, g.shapes[largest])
	g.ranked = g.ranked[:0]
	for _, domain := range g.domains {
		if runningNode == (fit.NodeID{}) || slices.Contains(domain.Nodes, runningNode) {
			g.ranked = append(g.ranked, boundedDomain{domain.Nodes, g.domainBound(domain.Nodes, g.eligible[largest], max(1, members))})
		}
	}
	slices.SortStableFunc(g.ranked, func(a, b boundedDomain) int {
		switch {
		case g.less(&a.bound, &b.bound):
			return -1
		case g.less(&b.bound, &a.bound):
			return 1
		}
		return 0
	})
	for _, domain := range g.ranked {
		if !g.less(&domain.bound, &g.best.cost) {
			return
		}
		checkpoint := g.trial.Checkpoint()
		g.attempt.reset(zeroCost)
		better := g.assignMembers(domain.nodes)
		g.trial.Rollback(checkpoint)
		g.markRemoved(g.attempt.victims.placements, false)
		g.markRemoved(g.attempt.awaited, false)
		g.node.budgetUse.truncate(0)
		clear(g.touched)
		if better {
			g.attempt, g.best = g.best, g.attempt
		}
	}
}

func countRunningMembers(part topology.Part) (n int) {
	for _, node := range part.Survivors {
		if node != (fit.NodeID{}) {
			n++
		}
	}
	return n
}

func (g *gangSearch) markRemoved(placements []int32, gone bool) {
	for _, p := range placements {
		g.node.states[p].removed = gone
	}
}

// assignMembers places the members on nodes, and reports whether that improves on the best solution.
func (g *gangSearch) assignMembers(nodes []fit.NodeID) bool {
	n := &g.node
	for i, part := range g.gang.Parts {
		n.beginRequest(&g.trial, g.shapes[i])
		if !g.rules.ByCost && g.best.cost.violations == 0 {
			n.ceiling = min(n.ceiling, g.best.cost.maxPriority)
		}
		g.listCandidates(nodes, g.eligible[i])
		for rank := range part.Count {
			if rank < len(part.Survivors) && part.Survivors[rank] != (fit.NodeID{}) {
				continue
			}
			if !g.selectNode() {
				return false
			}
			g.attempt.cost = g.attempt.cost.plus(n.best.cost)
			if !g.less(&g.attempt.cost, &g.best.cost) || !g.applyMember(i, rank) {
				return false
			}
		}
	}
	return true
}

// A nodeCandidate is a node that may take a member of the current part.
type nodeCandidate struct {
	node  int
	bound preemptionCost // a lower bound on the cost of placing the next member there
}

// listCandidates sets g.candidates to the eligible nodes that may fit the current request.
func (g *gangSearch) listCandidates(nodes []fit.NodeID, eligible bitset.Set) {
	g.candidates = g.candidates[:0]
	clear(g.changed)
	for _, id := range nodes {
		c := nodeCandidate{id.Index(), zeroCost}
		if eligible.Has(c.node) && (g.touched.Has(c.node) || g.node.computeLowerBound(&c.bound, c.node)) {
			g.candidates = append(g.candidates, c)
		}
	}
}

// selectNode sets g.node.best to the cheapest candidate for the next member, and reports whether
// there is one.
//
// The result of searching a node becomes its bound, so that later members skip most nodes. That
// is valid until the node changes, because other members only consume budgets. It is not valid if
// groups or inter-pod rules let a change on another node lower the cost.
func (g *gangSearch) selectNode() bool {
	n, best, bestCost := &g.node, state.None, infiniteCost
	isLocal := !g.trial.InterPodIndex().HasActiveRules(n.shape.ID)
	search := func(node int) {
		n.best.node, n.best.cost = state.None, infiniteCost
		n.searchNode(node)
	}
	for k := range g.candidates {
		c := &g.candidates[k]
		if g.changed.Has(c.node) {
			c.bound = zeroCost
		}
		if !g.less(&c.bound, &bestCost) {
			continue
		}
		search(c.node)
		if isLocal && len(n.groups) == 0 {
			c.bound = n.best.cost
		}
		if g.less(&n.best.cost, &bestCost) {
			best, bestCost = c.node, n.best.cost
		}
	}
	clear(g.changed)
	if best != state.None && n.best.node != best {
		search(best)
	}
	return best != state.None
}

// applyMember applies the node search's result for one member to the trial cluster.
func (g *gangSearch) applyMember(part, rank int) bool {
	n, a := &g.node, &g.attempt
	for _, u := range n.best.victims.units {
		a.victims.add(&n.best.victims, u)
	}
	g.Victims = n.best.victims.appendPlacements(g.Victims[:0], n.states) // used as scratch until the search ends
	waited := len(a.awaited)
	a.awaited = n.appendAwaited(a.awaited, g.Victims)
	for _, p := range g.Victims {
		n.budgetUse.add(g.index.entries[p].Budgets, g.rules.Budgets)
	}
	for _, leaving := range [][]int32{g.Victims, a.awaited[waited:]} {
		g.markRemoved(leaving, true)
		for _, p := range leaving {
			g.touched.Add(g.trial.NodeOf(int(p)))
			g.changed.Add(g.trial.NodeOf(int(p)))
			g.trial.RemovePlacement(int(p))
		}
	}
	g.Victims = g.Victims[:0]
	g.touched.Add(n.best.node)
	g.changed.Add(n.best.node)
	a.members = append(a.members, topology.Member{Part: part, Rank: rank, Pick: fit.Pick{Node: fit.NodeID(g.trial.NodeHandle(n.best.node))}})
	_, err := g.trial.AddPlacement("", n.shape, n.best.node, gpu.Grant{})
	return err == nil
}

// reprieveVictims removes from the best solution the victims and terminating placements that the
// members do not need on their nodes. It also sets each member's devices.
func (g *gangSearch) reprieveVictims() {
	a := &g.best
	a.victims.sort(g.rules.ByCost)
	// The terminating placements go last, as units of their own, because waiting for them costs
	// nothing.
	victims := len(a.victims.units)
	for _, p := range a.awaited {
		g.addSingle(&a.victims, p)
	}
	units := a.victims.units
	for i := range units {
		g.addVictimCount(&units[i], +1)
	}
	g.reprieveUnits(units)
	g.membersFit()
	a.awaited = a.awaited[:0]
	for i := range units {
		if i >= victims && units[i].to > units[i].from {
			a.awaited = append(a.awaited, a.victims.placementsOf(&units[i])...)
		}
		g.addVictimCount(&units[i], -1)
	}
	a.victims.units = units[:victims]
}

func (g *gangSearch) addVictimCount(u *unit, sign int32) {
	for _, p := range g.best.victims.placementsOf(u) {
		g.node.states[p].victimCount += sign
	}
}

// reprieveUnits empties the units that are not needed, in order. It tries many at once and bisects
// on failure, which is fast if few are needed.
func (g *gangSearch) reprieveUnits(units []unit) {
	for i := range units {
		g.addVictimCount(&units[i], -1)
	}
	fits := len(units) == 0 || g.membersFitNear(units) && (!g.hasInterPodRules() || g.membersFit())
	for i := range units {
		if fits {
			units[i].to = units[i].from
		}
		g.addVictimCount(&units[i], +1)
	}
	if half := len(units) / 2; !fits && half > 0 {
		g.reprieveUnits(units[:half])
		g.reprieveUnits(units[half:])
	}
}

func (g *gangSearch) hasInterPodRules() bool {
	return slices.ContainsFunc(g.shapes, func(s *state.Shape) bool { return g.trial.InterPodIndex().HasActiveRules(s.ID) })
}

// membersFitNear is like membersFit, but checks only the nodes of units and ignores inter-pod
// rules. Reprieving those units cannot affect other nodes except through such rules.
func (g *gangSearch) membersFitNear(units []unit) bool {
	g.changed.Reset(len(g.cluster.LiveNodes()))
	for i := range units {
		for _, p := range g.best.victims.placementsOf(&units[i]) {
			g.changed.Add(g.cluster.NodeOf(int(p)))
		}
	}
	return g.membersFitOn(g.changed, rule.InterPod)
}

// membersFit reports whether the best solution's members fit, in order, without the placements that
// are marked as victims. It also sets their devices.
func (g *gangSearch) membersFit() bool { return g.membersFitOn(g.cluster.LiveNodes(), 0) }

// membersFitOn is membersFit restricted to the given nodes, and ignoring the rules in skip.
func (g *gangSearch) membersFitOn(nodes bitset.Set, skip rule.Set) bool {
	checkpoint := g.trial.Checkpoint()
	defer g.trial.Rollback(checkpoint)
	for _, p := range g.best.victims.placements {
		if g.node.states[p].victimCount > 0 && nodes.Has(g.cluster.NodeOf(int(p))) && g.trial.PlacementHandle(int(p)).Index() != state.None {
			g.trial.RemovePlacement(int(p))
		}
	}
	for i := range g.best.members {
		m := &g.best.members[i]
		shape, node := g.shapes[m.Part], m.Pick.Node.Index()
		if !nodes.Has(node) {
			continue
		}
		if g.trial.Check(shape, node, skip) != 0 {
			return false
		}
		p, err := g.trial.AddPlacement("", shape, node, gpu.Grant{})
		if err != nil {
			return false
		}
		m.Pick.GPUs = g.trial.GrantOf(p)
	}
	return true
}
