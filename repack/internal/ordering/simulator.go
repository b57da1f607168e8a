package ordering

import (
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/bitset"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/rule"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
)

// onlyOrderDependent holds the rules to skip in order to check spread and affinity alone.
const onlyOrderDependent = rule.Static | rule.Capacity | rule.Conflicts

// A Simulator applies moves to a copy of the cluster, with every check. The planner orders its
// moves on one, and the verifier replays a plan on one.
type Simulator struct {
	Snapshot    *snapshot.Snapshot
	SkipRules   rule.Set
	Cluster     fit.Cluster // in which a move holds its source and its destination until its wave ends
	nodeFactory snapshot.NodeFactory
	Added       []AddedNode
	Daemons     bitset.Set // by placement
	scheduler   *scheduler // nil unless plans are evict-only
	dependents  dependentLocations

	replacements []state.Handle // by item that has colocation limits: the new placement that its move started
}

// An AddedNode is a node that a plan adds.
type AddedNode struct{ Node, Type int32 }

// A Step is one move of a plan.
type Step struct {
	Item, From, To int32 // To may be snapshot.Preempted
	replacement    int32 // the replacement's placement
	Wave           int32
	Devices        gpu.Grant
	StopFirst      bool
	stopped        bool // the source item is gone
}

// A Rejection says why a step cannot start. The zero value means that it can.
type Rejection struct {
	Rules              rule.Set
	Filtered           bool // by the caller
	Overloads          bool // the destination would exceed snapshot.Snapshot.Thresholds
	Colocated          bool // only the colocation limits of the item's workload reject it
	AfterSourceRemoval bool // the rules are violated only once the source items are gone
}

// State returns the simulated cluster.
func (r *Simulator) State() *state.Cluster { return (*state.Cluster)(&r.Cluster) }

// Begin resets the simulator to the cluster of c. Add any nodes next, and then call FinishSetup.
func (r *Simulator) Begin(c *snapshot.Snapshot, skipRules rule.Set) {
	r.Snapshot, r.SkipRules, r.Added = c, skipRules, r.Added[:0]
	snapshot.CopyForPlanning(&r.Cluster, c.Cluster)
	r.nodeFactory.Reset()
	r.dependents.begin(c)
	if c.HasColocationLimits {
		r.replacements = containers.Zeroed(r.replacements, len(c.Items))
	}
}

// A Checkpoint is a state of a simulator that Rollback can restore. Checkpoints nest.
type Checkpoint struct {
	own, scheduler      state.Handle
	movedDependentCount int
}

// Checkpoint opens a checkpoint.
func (r *Simulator) Checkpoint() Checkpoint {
	c := Checkpoint{own: r.State().Checkpoint(), movedDependentCount: len(r.dependents.moved)}
	if r.scheduler != nil {
		c.scheduler = r.scheduler.clusterState().Checkpoint()
	}
	return c
}

// Rollback undoes the moves since a checkpoint, if that is still open.
func (r *Simulator) Rollback(c Checkpoint) {
	if !r.State().Rollback(c.own) {
		return
	}
	r.dependents.truncate(c.movedDependentCount)
	if r.scheduler != nil {
		r.scheduler.clusterState().Rollback(c.scheduler)
	}
}

// Commit closes a checkpoint, and keeps the moves since.
func (r *Simulator) Commit(c Checkpoint) {
	r.State().Commit(c.own)
	if r.scheduler != nil {
		r.scheduler.clusterState().Commit(c.scheduler)
	}
}

// AddNode adds a node of type typ. If name is empty, it generates one.
func (r *Simulator) AddNode(typ int, name string) error {
	types := r.Snapshot.Options.Types
	if name == "" {
		name = r.nodeFactory.NextName(r.Snapshot.Cluster, types, typ)
	}
	id, err := r.nodeFactory.Add(&r.Cluster, &types[typ], name)
	if err == nil {
		r.Added = append(r.Added, AddedNode{int32(id.Index()), int32(typ)})
	}
	return err
}

// SetCordonTaint sets whether node has the taint that comes with a cordon, which removes it from
// the domains of a spread constraint that honors taints. A rollback does not undo it.
func (r *Simulator) SetCordonTaint(node int, on bool) {
	if !r.Snapshot.HonorsTaints {
		return
	}
	r.State().SetCordonTaint(node, on)
	if r.scheduler != nil {
		r.scheduler.clusterState().SetCordonTaint(node, on)
	}
}

// WithinGroupDistance reports whether two members of an item's group may end up on the given nodes.
func (r *Simulator) WithinGroupDistance(item int32, a, b int32) bool {
	group := r.Snapshot.Items[item].Group
	if group == 0 || a == snapshot.Preempted || b == snapshot.Preempted {
		return true
	}
	maxDistance, st := r.Snapshot.Groups[group].MaxDistance, r.State()
	return maxDistance == snapshot.NoDistanceLimit ||
		r.Snapshot.Options.Fabric.Distance(&r.Cluster, fit.NodeID(st.NodeHandle(int(a))), fit.NodeID(st.NodeHandle(int(b)))) <= maxDistance
}

// typeOf returns the type of a node that was added, or state.None.
func (r *Simulator) typeOf(node int) int {
	if !r.Snapshot.State().LiveNodes().Has(node) {
		for _, a := range r.Added {
			if int(a.Node) == node {
				return int(a.Type)
			}
		}
	}
	return state.None
}

// Permits applies the caller's filters.
func (r *Simulator) Permits(s fit.Shape, node int) bool {
	if r.Snapshot.State().LiveNodes().Has(node) {
		return r.Snapshot.Permits(s, node)
	}
	allow := r.Snapshot.Options.AllowType
	return allow == nil || allow(s, r.typeOf(node))
}

// Shape returns the shape of a step's item.
func (r *Simulator) Shape(s *Step) *state.Shape { return r.Snapshot.State().ShapeOf(int(s.Item)) }

// StepOf returns the step for a move, with no wave yet.
func (r *Simulator) StepOf(m snapshot.Relocation) Step {
	s := Step{Item: m.Item, From: int32(r.Snapshot.State().NodeOf(int(m.Item))), To: m.To, Devices: m.Devices,
		StopFirst: r.Snapshot.Items[m.Item].StopFirst || m.To == snapshot.Preempted}
	if s.To < snapshot.Preempted {
		s.To = r.Added[snapshot.AddedNode(s.To)].Node
	}
	return s
}

// Destination returns a node in the form of snapshot.Relocation.To.
func (r *Simulator) Destination(node int32) int32 {
	if r.Snapshot.State().LiveNodes().Has(int(node)) {
		return node
	}
	return snapshot.AddedNode(int32(slices.IndexFunc(r.Added, func(a AddedNode) bool { return a.Node == node })))
}

// Candidates sets mask to a superset of the nodes on which step s may start. It leaves capacity and
// devices to Check.
func (r *Simulator) Candidates(mask *bitset.Set, s *Step, tmp *state.Scratch) {
	st, shape := r.State(), r.Shape(s)
	if s.StopFirst && !s.stopped {
		st.CountTerminating(shape, int(s.From), -1)
		defer st.CountTerminating(shape, int(s.From), +1)
	}
	st.FindFeasible(mask, shape, r.SkipRules|rule.Capacity, tmp)
}

// Check returns why the replacement of step s may not start now, or the zero Rejection.
func (r *Simulator) Check(s *Step) Rejection {
	st, shape, to := r.State(), r.Shape(s), int(s.To)
	old := state.ExcludedPlacements{Len: 1, At: func(int) int { return int(s.Item) }}
	if s.stopped || !s.StopFirst {
		if broken := st.Check(shape, to, r.SkipRules); broken != 0 {
			return Rejection{Rules: broken}
		}
		if !s.stopped && st.InterPodIndex().HasActiveRules(shape.ID) {
			if broken := st.CheckWithout(shape, to, onlyOrderDependent, old); broken != 0 {
				return Rejection{Rules: broken, AfterSourceRemoval: true}
			}
		}
	} else if broken := st.CheckWithout(shape, to, r.SkipRules, old); broken != 0 {
		return Rejection{Rules: broken}
	}
	if broken := st.Usage().Check(r.Snapshot.State(), int(s.Item), to, r.SkipRules, state.ExcludedPlacements{}); broken != 0 {
		return Rejection{Rules: broken}
	}
	if !st.AllowsGrant(shape, to, s.Devices) {
		return Rejection{Rules: grantRules(shape)}
	}
	if !r.Permits(fit.Shape(shape.Handle), to) {
		return Rejection{Filtered: true}
	}
	if r.Snapshot.Thresholds.WouldBeExceeded(st, r.Snapshot.State(), int(s.Item), to) {
		return Rejection{Overloads: true}
	}
	return Rejection{Colocated: r.ExceedsColocationLimit(int(s.Item), to)}
}

// grantRules returns the rule that rejects a grant for s that the cluster does not allow.
func grantRules(s *state.Shape) rule.Set {
	if s.HasNUMA {
		return rule.NUMA
	}
	return rule.GPUs
}

// StartOne starts one step if it is allowed. The source item stays until EndWave even if it stops
// first, so that no other move of the wave comes to depend on its capacity.
func (r *Simulator) StartOne(s *Step) Rejection {
	if s.To == snapshot.Preempted {
		return Rejection{}
	}
	if rejection := r.Check(s); rejection != (Rejection{}) {
		return rejection
	}
	p, err := r.State().AddPlacement("", r.Shape(s), int(s.To), s.Devices)
	if err != nil {
		return Rejection{Rules: rule.Resources}
	}
	r.State().Usage().Copy(p, r.Snapshot.State(), int(s.Item))
	s.replacement, s.Devices = int32(p), r.State().GrantOf(p)
	if r.Snapshot.IsColocationLimited(int(s.Item)) {
		r.replacements[s.Item] = r.State().PlacementHandle(p)
	}
	return Rejection{}
}

// StartAll starts all of steps, as one wave does, or none. It returns the index of the rejected
// step, or state.None. If mayReorder is set, it may reorder steps to admit one.
func (r *Simulator) StartAll(steps []Step, mayReorder bool) (int, Rejection) {
	st := r.State()
	checkpoint := st.Checkpoint()
	r.StopFirst(steps)
	for k := range steps {
		rejection := r.StartOne(&steps[k])
		for other := k + 1; mayReorder && (rejection.Colocated || rejection.Rules&(rule.Spread|rule.Affinity) != 0) && other < len(steps); other++ {
			if r.StartOne(&steps[other]) == (Rejection{}) {
				steps[k], steps[other], rejection = steps[other], steps[k], Rejection{}
			}
		}
		if rejection != (Rejection{}) {
			st.Rollback(checkpoint)
			return k, rejection
		}
	}
	if k, rejection := r.checkWithoutSources(steps); k != state.None {
		st.Rollback(checkpoint)
		return k, rejection
	}
	st.Commit(checkpoint)
	return state.None, Rejection{}
}

// StopFirst stops the source items of the steps that stop first.
func (r *Simulator) StopFirst(steps []Step) {
	for k := range steps {
		if steps[k].StopFirst {
			r.stopSource(&steps[k])
		}
	}
}

// StartUnit starts steps that share a wave, all or none, and reports whether it did. The members of
// a group must be adjacent. Unless a scheduler has selected their destinations, it may reorder
// them.
func (r *Simulator) StartUnit(steps []Step) bool {
	if len(steps) == 1 {
		return r.StartOne(&steps[0]) == Rejection{}
	}
	for k := 1; k < len(steps); k++ {
		a, b := &steps[k-1], &steps[k]
		if r.Snapshot.Items[a.Item].Group == r.Snapshot.Items[b.Item].Group && !r.WithinGroupDistance(a.Item, a.To, b.To) {
			return false
		}
	}
	rejected, _ := r.StartAll(steps, r.ChoosesDestinations())
	return rejected == state.None
}

// checkWithoutSources checks the spread and affinity of steps that have started, as if all their source
// items had stopped first.
func (r *Simulator) checkWithoutSources(steps []Step) (int, Rejection) {
	st := r.State()
	checkpoint := st.Checkpoint()
	defer st.Rollback(checkpoint)
	involved := func(s *Step) bool {
		return s.To != snapshot.Preempted && st.InterPodIndex().HasOrMatchesTerms(r.Shape(s).ID)
	}
	for k := range steps {
		if s := &steps[k]; involved(s) {
			st.RemovePlacement(int(s.replacement))
			if !s.stopped {
				st.RemovePlacement(int(s.Item))
			}
		}
	}
	for k := range steps {
		if s := &steps[k]; involved(s) {
			if broken := st.Check(r.Shape(s), int(s.To), onlyOrderDependent); broken != 0 {
				return k, Rejection{Rules: broken, AfterSourceRemoval: true}
			}
			_, _ = st.AddPlacement("", r.Shape(s), int(s.To), s.Devices) // it restores the placement removed above
		}
	}
	return state.None, Rejection{}
}

// stopSource stops the source item of step s.
func (r *Simulator) stopSource(s *Step) {
	if !s.stopped {
		r.State().RemovePlacement(int(s.Item))
		s.stopped = true
	}
}

// Place places a member of the pending work if it fits, and completes its devices.
func (r *Simulator) Place(m *Member) Rejection {
	st := r.State()
	shape, node := st.Shape(state.Handle(m.Shape)), m.Pick.Node.Index()
	if broken := st.Check(shape, node, 0); broken != 0 {
		return Rejection{Rules: broken}
	}
	if !r.Permits(m.Shape, node) {
		return Rejection{Filtered: true}
	}
	if !st.AllowsGrant(shape, node, m.Pick.GPUs) {
		return Rejection{Rules: grantRules(shape)}
	}
	p, err := st.AddPlacement("", shape, node, m.Pick.GPUs)
	if err != nil {
		return Rejection{Rules: rule.Resources}
	}
	m.Pick.GPUs = st.GrantOf(p)
	return Rejection{}
}

// RecordDaemons records which placements are daemons. It is called before any move.
func (r *Simulator) RecordDaemons() {
	st, source := r.State(), r.Snapshot.State()
	r.Daemons.Reset(bitset.Words(st.PlacementSpan()))
	for node := range st.LiveNodes().All() {
		for p := range st.PlacementsOn(node) {
			r.Daemons.Put(p, !source.LiveNodes().Has(node) || r.Snapshot.Items[p].Daemon)
		}
	}
}
