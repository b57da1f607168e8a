package repack

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/failover"
	"github.com/snug/snug/repack/internal/ordering"
	"github.com/snug/snug/repack/internal/snapshot"
)

// Verify replays a plan on a copy of the current cluster, under the planner's filter and limits,
// and returns a [*StepError] for the first invalid step. The plan may be old, another planner's, or
// written by hand. To check the rest of a partly executed plan, remove the added nodes and the
// completed moves from it.
//
// Verify costs one copy of the cluster and one check for each step. It allocates only to report an
// error.
func (p *Planner) Verify(plan *Plan) error {
	if err := p.checkCall(plan); err != nil {
		return err
	}
	o := p.toStageOptions(&p.opts)
	o.MoveEnding = true // a plan stays valid when an item comes closer to its end
	p.verifier.memberShapes = p.listMemberShapes(p.verifier.memberShapes[:0], plan)
	o.Waiting = p.excludeWaiting(func(s fit.Shape) bool { return slices.Contains(p.verifier.memberShapes, s) })
	o.Thresholds = plan.Thresholds
	o.InitialConcentrations, o.ReservedNodes = plan.initialConcentrations, plan.reservedNodes
	if err := p.takeSnapshot(o, nil); err != nil {
		return err
	}
	v := &p.verifier
	v.plan, v.simulator, v.limiter, v.failover = plan, &p.sequencer.Simulator, &p.sequencer.Limiter, &p.failover
	skipRules := rule.Set(0)
	if plan.SpendsHeadroom {
		skipRules = rule.Headroom
	}
	v.simulator.Begin(&p.snap, skipRules)
	err := v.replayPlan()
	v.plan = nil
	return err
}

type verifier struct {
	memberShapes []fit.Shape

	plan      *Plan
	simulator *ordering.Simulator
	limiter   *ordering.Limiter
	failover  *failover.Checker

	steps            []ordering.Step // by move; item is state.None if the move names nothing
	wave             []ordering.Step
	moveIndexes      []int   // by step of the current wave: the index of its move
	moveOf           []int32 // by item: 1 + its first move
	freed            []int32
	leaving          bitset.Set
	temporaryCordons []int32 // the nodes that only the plan cordons
	counts           []int32
	quotaUsed        []int64         // by quota row
	pools            []snapshot.Pool // the remaining limits of each pool
	brokenDependents []int32
}

func (v *verifier) replayPlan() error {
	if err := v.addNodes(); err != nil {
		return err
	}
	v.simulator.FinishSetup()
	v.simulator.RecordDaemons()
	v.resolveNames()
	v.temporaryCordons = v.temporaryCordons[:0]
	moves, last := v.plan.Moves, 0
	for first := 0; first < len(moves); {
		end, wave := first, moves[first].Wave
		for end < len(moves) && moves[end].Wave == wave {
			end++
		}
		if wave <= last {
			return v.newMoveError(first, newKindError(fit.ErrInvalid, "Move.Wave is out of order: expected a value above %d", last))
		}
		if err := v.setDueCordons(last, wave); err != nil {
			return err
		}
		if err := v.simulateWave(first, end); err != nil {
			return err
		}
		first, last = end, wave
	}
	if err := v.setDueCordons(last, math.MaxInt); err != nil {
		return err
	}
	for _, node := range v.temporaryCordons {
		v.simulator.State().SetCordoned(int(node), false)
	}
	for _, c := range v.plan.Cordons {
		v.simulator.SetCordonTaint(v.simulator.State().NodeByName(c.Node), false)
	}
	if err := v.checkAffinityDependents(); err != nil {
		return err
	}
	if err := v.freeNodes(); err != nil {
		return err
	}
	return v.placeMembers()
}

func (v *verifier) addNodes() error {
	types := v.simulator.Snapshot.Options.Types
	v.counts, v.quotaUsed = containers.Zeroed(v.counts, len(types)), v.quotaUsed[:0]
	for _, a := range v.plan.Added {
		t := slices.IndexFunc(types, func(t snapshot.NodeType) bool { return t.Name == a.Type })
		var err error
		switch {
		case t < 0:
			err = newKindError(fit.ErrInvalid, "the type %q is not in the options", a.Type)
		case a.Name == "":
			err = newKindError(fit.ErrInvalid, "Addition.Name is empty")
		case types[t].Max > 0 && int(v.counts[t]) == types[t].Max:
			err = newKindError(fit.ErrInvalid, "at most %d of type %q may be added", types[t].Max, a.Type)
		case !types[t].AllowsAnother(int(v.counts[t]), v.quotaUsed):
			err = newKindError(fit.ErrInvalid, "another node of type %q exceeds one of its quotas", a.Type)
		default:
			v.counts[t]++
			types[t].ConsumeQuotas(&v.quotaUsed)
			err = v.simulator.AddNode(t, a.Name)
		}
		if err != nil {
			return &StepError{-1, "add " + a.Name, err}
		}
	}
	return nil
}

// resolveNames converts the plan's names to indexes.
func (v *verifier) resolveNames() {
	c, st := v.simulator.Snapshot, v.simulator.State()
	v.freed, v.steps, v.moveOf = v.freed[:0], v.steps[:0], containers.Zeroed(v.moveOf, len(c.Items))
	v.leaving.Reset(bitset.Words(st.NodeSpan()))
	for _, name := range v.plan.Freed {
		if node := st.NodeByName(name); node != state.None {
			v.freed = append(v.freed, int32(node))
			v.leaving.Add(node)
		}
	}
	v.wave = v.wave[:0]
	for k := range v.plan.Moves {
		m := &v.plan.Moves[k]
		item := c.State().PlacementByID(m.ID)
		if m.ID == "" {
			item = c.State().PlacementIndex(state.Handle(m.Placement))
		}
		s := ordering.Step{Item: int32(item), To: int32(st.NodeByName(m.To)), Devices: m.GPUs, StopFirst: m.StopFirst || m.To == ""}
		if item != state.None {
			s.From = int32(c.State().NodeOf(item))
			if v.moveOf[item] == 0 {
				v.moveOf[item] = int32(k + 1)
			}
			v.wave = append(v.wave, s)
		}
		v.steps = append(v.steps, s)
	}
	v.limiter.Begin(c, st.NodeSpan(), v.freed, v.wave)
}

// setDueCordons sets the cordons whose wave is above after and at most upTo.
func (v *verifier) setDueCordons(after, upTo int) error {
	st := v.simulator.State()
	for _, c := range v.plan.Cordons {
		if due := max(c.Wave, 1); due <= after || due > upTo {
			continue
		}
		node := st.NodeByName(c.Node)
		if node == state.None {
			return &StepError{-1, "cordon " + c.Node, newKindError(fit.ErrStale, "there is no such node")}
		}
		if !st.CordonedNodes().Has(node) {
			v.temporaryCordons = append(v.temporaryCordons, int32(node))
		}
		st.SetCordoned(node, true)
		v.simulator.CordonForRouter(node)
		v.simulator.SetCordonTaint(node, true)
	}
	return nil
}

func (v *verifier) newMoveError(k int, err error) error {
	m := &v.plan.Moves[k]
	return &StepError{k, fmt.Sprintf("wave %d: %v", m.Wave, *m), err}
}

// simulateWave simulates the moves in the range [first, end). It also places the permitted moves that
// follow a forbidden one, so that it reports the earliest error of either kind.
func (v *verifier) simulateWave(first, end int) error {
	var earliest error
	at := end
	v.wave, v.moveIndexes = v.wave[:0], v.moveIndexes[:0]
	for k := first; k < end; k++ {
		if err := v.validateMove(k); err == nil {
			v.limiter.AddSteps(v.steps[k : k+1])
			v.wave, v.moveIndexes = append(v.wave, v.steps[k]), append(v.moveIndexes, k)
		} else if earliest == nil {
			earliest, at = err, k
		}
	}
	if i, rejection := v.simulator.StartAll(v.wave, false); i != state.None && v.moveIndexes[i] < at {
		earliest, at = newRejectionError(rejection), v.moveIndexes[i]
	}
	for i := 0; !v.simulator.ChoosesDestinations() && i < len(v.wave) && v.moveIndexes[i] < at; i++ {
		if pick, ok := v.simulator.SelectDestination(&v.wave[i]); !ok {
			earliest, at = newKindError(fit.ErrNoFit, "the scorer finds no node"), v.moveIndexes[i]
		} else if pick.Node.Index() != int(v.wave[i].To) {
			earliest, at = newKindError(fit.ErrInvalid, "the scorer would choose %q", v.simulator.Cluster.NodeName(pick.Node)), v.moveIndexes[i]
		}
	}
	if earliest != nil {
		return v.newMoveError(at, earliest)
	}
	v.simulator.EndWave(v.wave)
	v.limiter.EndWave(v.wave)
	return nil
}

// validateMove checks move k against every rule except those of its destination's filter.
func (v *verifier) validateMove(k int) error {
	c, m, s := v.simulator.Snapshot, &v.plan.Moves[k], &v.steps[k]
	if s.Item == state.None {
		return newKindError(fit.ErrStale, "there is no such item")
	}
	switch it, source := &c.Items[s.Item], c.State().NodeName(int(s.From)); {
	case int(v.moveOf[s.Item]) != k+1:
		return newKindError(fit.ErrInvalid, "the item has moved already")
	case source != m.From:
		return newKindError(fit.ErrStale, "the item is on %q", source)
	case m.To != "" && s.To == state.None:
		return newKindError(fit.ErrStale, "there is no node %q", m.To)
	case s.To == s.From:
		return newKindError(fit.ErrInvalid, "Move.To equals Move.From")
	case m.To != "" && v.leaving.Has(int(s.To)):
		return newKindError(fit.ErrInvalid, "the plan frees %q", m.To)
	case it.Daemon:
		return newKindError(fit.ErrInvalid, "the item is a daemon")
	case it.PinCause != 0 && (m.To != "" || !it.Preemptible):
		return newKindError(fit.ErrInvalid, "the item %v", Cause(it.PinCause))
	case it.StopFirst && !s.StopFirst:
		return newKindError(fit.ErrInvalid, "the item must stop first")
	case m.Handover && (!it.CanSurge || s.StopFirst):
		return newKindError(fit.ErrInvalid, "the move is a handover, but the item cannot surge")
	case it.Handover && m.To != "" && !m.Handover && !c.Options.AllowDowntime:
		return newKindError(fit.ErrInvalid, "the item must be handed over: workload %q can spare no replica", c.WorkloadName(it.Workload))
	case m.To == "" && (len(v.plan.Members) == 0 || it.Priority >= v.plan.Members[0].Priority):
		return newKindError(fit.ErrInvalid, "no work of a priority above %d is pending", it.Priority)
	case !v.movesWithGroup(k):
		return newKindError(fit.ErrInvalid, "group %q does not move as a whole in this wave", string(c.GroupNames.Key(int(it.Group-1))))
	case !v.isWithinGroupLevel(k):
		return newKindError(fit.ErrInvalid, "group %q does not end within one domain of Group.Within", string(c.GroupNames.Key(int(it.Group-1))))
	case c.Options.MaxMoves > 0 && k >= c.Options.MaxMoves:
		return newKindError(fit.ErrInvalid, "the move exceeds MaxMoves (%d)", c.Options.MaxMoves)
	case v.limiter.ExceedsMaxDraining(v.steps[k : k+1]):
		return newKindError(fit.ErrInvalid, "the move exceeds MaxDraining (%d)", c.Options.MaxDraining)
	}
	if b := v.limiter.FindExceededBudget(v.steps[k : k+1]); b >= 0 {
		if c.IsImplicitBudget(b) {
			return newKindError(fit.ErrInvalid, "the workload %q can spare %d in a wave", c.WorkloadName(c.Items[s.Item].Workload), c.BudgetLimits[b])
		}
		return newKindError(fit.ErrInvalid, "the budget %q allows %d in a wave", string(c.BudgetNames.Key(b)), c.BudgetLimits[b])
	}
	return nil
}

// movesWithGroup reports whether the group of move k's item moves with it, or the item is one of the
// group's elastic members and is preempted.
func (v *verifier) movesWithGroup(k int) bool {
	c, m, item := v.simulator.Snapshot, &v.plan.Moves[k], int(v.steps[k].Item)
	whole, preempted := true, int32(0)
	for member := c.FirstOfUnit(item); member != state.None; member = c.NextOfUnit(member) {
		if v.moveOf[member] == 0 {
			whole = false
			continue
		}
		other := &v.plan.Moves[v.moveOf[member]-1]
		if (other.To == "") != (m.To == "") {
			return false
		}
		whole, preempted = whole && other.Wave == m.Wave, preempted+1
	}
	return whole || m.To == "" && preempted <= c.Groups[c.Items[item].Group].ElasticCount
}

// isWithinGroupLevel reports whether move k, whose group moves with it, ends within the group's
// topology level of the group's first member.
func (v *verifier) isWithinGroupLevel(k int) bool {
	s := &v.steps[k]
	return s.To == snapshot.Preempted || v.simulator.WithinGroupDistance(s.Item, s.To, v.steps[v.moveOf[v.simulator.Snapshot.FirstOfUnit(int(s.Item))]-1].To)
}

// checkAffinityDependents is called after the last wave. It reports the first move that has left an item
// without a target for its required affinity.
func (v *verifier) checkAffinityDependents() error {
	source := v.simulator.Snapshot.State()
	for k := range v.steps {
		v.brokenDependents = v.simulator.AppendBrokenDependents(v.brokenDependents[:0], &v.steps[k])
		if len(v.brokenDependents) > 0 {
			item := int(v.brokenDependents[0])
			name := snapshot.ItemName(source.IDOf(item), fit.Placement(source.PlacementHandle(item)))
			return v.newMoveError(k, newKindError(fit.ErrNoFit, "the move breaks the required affinity of %s", name))
		}
	}
	return nil
}

func (v *verifier) freeNodes() error {
	c, st := v.simulator.Snapshot, v.simulator.State()
	v.pools = append(v.pools[:0], c.Pools...)
	for _, a := range v.simulator.Added {
		v.pools[c.Types[a.Type].Pool].RemovableCount++
	}
	for _, name := range v.plan.Freed {
		if err := v.freeNode(st.NodeByName(name)); err != nil {
			return &StepError{-1, "free " + name, err}
		}
	}
	if c.Options.SurviveFailure && len(v.plan.Freed) > 0 && !v.plan.SpendsHeadroom {
		v.failover.Reset()
		if node := v.failover.FindCriticalNode(context.Background(), v.simulator, nil); node != state.None {
			return &StepError{-1, "free " + v.plan.Freed[len(v.plan.Freed)-1],
				newKindError(fit.ErrNoFit, "SurviveFailure: the items of node %q would not fit on the other nodes", st.NodeName(node))}
		}
	}
	return nil
}

func (v *verifier) freeNode(node int) error {
	c, st := v.simulator.Snapshot, v.simulator.State()
	if node == state.None || !c.State().LiveNodes().Has(node) {
		return newKindError(fit.ErrStale, "there is no such node")
	}
	for p := range st.PlacementsOn(node) {
		if p < len(c.Items) && c.Items[p].PinCause == snapshot.CauseReserved {
			return newKindError(fit.ErrNoFit, "%v", CauseReserved)
		}
		if !v.simulator.Daemons.Has(p) {
			return newKindError(fit.ErrStale, "%s is still there", snapshot.ItemName(st.IDOf(p), fit.Placement(st.PlacementHandle(p))))
		}
	}
	pool := c.Nodes[node].Pool
	left := &v.pools[pool]
	left.RemovableCount, left.MaxFreed = left.RemovableCount-1, left.MaxFreed-1
	if left.RemovableCount < 0 {
		return newKindError(fit.ErrInvalid, "pool %q would fall below MinNodes", c.PoolName(pool))
	}
	if left.MaxFreed < 0 {
		return newKindError(fit.ErrInvalid, "pool %q would exceed MaxFreed (%d)", c.PoolName(pool), c.Pools[pool].MaxFreed)
	}
	st.RemoveNode(node)
	return nil
}

func (v *verifier) placeMembers() error {
	st := v.simulator.State()
	for _, m := range v.plan.Members {
		m = m.resolveHandles(&v.simulator.Cluster)
		var err error
		if st.Shape(state.Handle(m.Shape)) == nil || st.NodeIndex(state.Handle(m.Pick.Node)) == state.None {
			err = newKindError(fit.ErrStale, "the member's shape or node no longer exists")
		} else if rejection := v.simulator.Place(&ordering.Member{Member: m.Member, Shape: m.Shape}); rejection != (ordering.Rejection{}) {
			err = newRejectionError(rejection)
		}
		if err != nil {
			return &StepError{-1, fmt.Sprintf("place rank %d of part %d on %q", m.Rank, m.Part, cmp.Or(v.simulator.Cluster.NodeName(m.Pick.Node), m.Node)), err}
		}
	}
	return nil
}
