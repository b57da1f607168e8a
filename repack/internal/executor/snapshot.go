package executor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/snug/snug/fit"
	"github.com/snug/snug/gpu"
	"github.com/snug/snug/internal/containers"
	"github.com/snug/snug/internal/state"
	"github.com/snug/snug/repack/internal/snapshot"
	"github.com/snug/snug/score"
)

// A clusterSnapshot is an indexed View, with two copies of its cluster for simulations. The
// handles of the view's cluster are valid in both copies.
type clusterSnapshot struct {
	View
	e *Executor

	// In present, terminating items still hold their capacity. In future they are gone, and so
	// are the items of the active moves. Both have a cordon on each node of the goal, and no
	// other cordon of this run.
	present, future *fit.Cluster
	bestFit         *score.Placer // on future

	items            []item // by placement index
	workloads        map[string]*workload
	byReplacementKey map[string][]*item // built on first use
	byGroup          map[string][]*item // without leaving items and daemons
	onNode           map[string][]*item // without leaving items and daemons
	leaving          []*item

	// terminating holds the active moves that stop first and whose item has not yet stopped.
	// Their replacements do not exist yet, so every replay and every batch begins with them.
	terminating []moveUnit

	thresholds snapshot.Thresholds // those of the goal

	ownCordons   map[string]bool // the cordons that this run set and the view shows
	eligible     fit.NodeSet     // the nodes that the scheduler may pick, ignoring cordons
	destinations fit.NodeSet     // the eligible nodes that moves may be planned onto

	// hasTaintAwareSpread says that an item or a waiting request has a hard spread constraint that
	// honors taints. Only such a constraint distinguishes a cordon from a cordon with cordonTaint.
	hasTaintAwareSpread bool

	variants       map[variantKey]fit.Shape
	isPerNodeLabel map[string]bool
}

// A placementKey identifies one instance of an item. Its replacement may have the same ID.
type placementKey struct{ id, node string }

// An item is a placement of the view. Its Shape is never zero, and its Unready and Handover
// include what its Status says.
type item struct {
	snapshot.ItemSpec
	placementKey
	placement fit.Placement
	nodeID    fit.NodeID
	ownShape  fit.Shape // the placement's, which may differ from Shape
	workload  *workload // nil if no availability rule applies

	// replacementKey is shared by the items among which its replacement appears. ownerKey is
	// shared by the items that stay once its move has failed.
	replacementKey, ownerKey string

	stopping, failing bool
	leaving           bool // it is stopping, or an active move has it as its source
	usesHandover      bool

	simulated fit.Placement // its replacement in the future copy; stale after a rollback
}

// buildSnapshot indexes and validates v. It changes nothing in the state of the run.
func (e *Executor) buildSnapshot(v *View) (*clusterSnapshot, error) {
	e.items = containers.Zeroed(e.items, toState(v.Cluster).PlacementSpan())
	s := &clusterSnapshot{
		View: *v, e: e, present: &e.present, future: &e.future, items: e.items,
		workloads: map[string]*workload{}, byGroup: map[string][]*item{}, onNode: map[string][]*item{}, ownCordons: map[string]bool{},
		variants: map[variantKey]fit.Shape{}, isPerNodeLabel: map[string]bool{},
	}
	sources := map[placementKey]*activeMove{}
	for _, m := range e.active {
		if !m.sourceGone {
			sources[placementKey{m.ID, m.From}] = m
		}
	}
	st := toState(v.Cluster)
	staying := make([][]*item, st.NodeSpan())
	for index := range s.items {
		if st.PlacementHandle(index).Index() == state.None {
			continue
		}
		it, err := s.describeItem(index)
		if err != nil {
			return nil, err
		}
		s.hasTaintAwareSpread = s.hasTaintAwareSpread || s.honorsTaints(it.Shape)
		m := sources[it.placementKey]
		if m != nil && m.sourceSeenStopping && !it.stopping {
			m = nil // this is the replacement, under the same ID and on the same node
		}
		switch it.leaving = it.stopping || m != nil; {
		case it.leaving:
			s.leaving = append(s.leaving, it)
			if m != nil && m.stopsFirst && m.awaitsPlacement() {
				s.addTerminating(it, m)
			}
		case !it.Daemon:
			node := it.nodeID.Index()
			if staying[node] == nil {
				staying[node] = make([]*item, 0, st.PlacementCountOn(node))
			}
			staying[node] = append(staying[node], it)
			if it.Group != "" {
				s.byGroup[it.Group] = append(s.byGroup[it.Group], it)
			}
			s.addReplica(it)
		}
	}
	for node := range st.LiveNodes().All() {
		s.onNode[st.NodeName(node)] = staying[node]
	}
	var err error
	if s.thresholds, err = snapshot.ResolveThresholds(nil, st, e.thresholds); err != nil {
		return nil, err
	}
	s.readCordons()
	return s, s.setBaselines()
}

// describeItem fills in the item for the placement with an index.
func (s *clusterSnapshot) describeItem(index int) (*item, error) {
	st, it := toState(s.Cluster), &s.items[index]
	p, n := fit.Placement(st.PlacementHandle(index)), fit.NodeID(st.NodeHandle(st.NodeOf(index)))
	status := s.Status(p)
	*it = item{
		ItemSpec: s.Options.Describer.DescribeItem(p), placementKey: placementKey{st.IDOf(p.Index()), st.NodeName(n.Index())},
		placement: p, nodeID: n, ownShape: fit.Shape(st.ShapeOf(p.Index()).Handle), stopping: status.Stopping, failing: status.Failing,
	}
	it.Shape = cmp.Or(it.Shape, it.ownShape)
	if st.Shape(state.Handle(it.Shape)) == nil {
		return nil, fmt.Errorf("%s on node %q: Item.Shape: %w", snapshot.ItemName(it.id, p), it.node, fit.ErrStale)
	}
	it.Unready = it.Unready || status.Starting || status.Stopping || status.Failing
	it.Handover = it.Handover || status.Handover
	it.usesHandover = status.Handover && it.CanSurge()
	it.replacementKey = cmp.Or(status.Workload, it.Workload, it.id)
	if it.StopFirst {
		it.replacementKey = cmp.Or(status.Workload, it.id)
	}
	it.ownerKey = cmp.Or(it.Workload, it.replacementKey)
	return it, nil
}

// addTerminating records it as the source of m. The caller may describe a terminating item as
// a daemon, so the fields that matter are restored from m. An entry of Waiting under the item's
// ID stands for the same replacement, and is dropped.
func (s *clusterSnapshot) addTerminating(it *item, m *activeMove) {
	it.Workload, it.StopFirst, it.usesHandover = m.workload, true, false
	s.addReplica(it)
	s.terminating = append(s.terminating, moveUnit{{Move: m.Move, item: it}})
	s.Waiting = slices.DeleteFunc(slices.Clone(s.Waiting), func(w Waiting) bool { return w.ID == it.id })
}

// findItem returns the item with an ID, or nil.
func (s *clusterSnapshot) findItem(id string) *item {
	if p, ok := s.Cluster.LookupPlacement(id); ok {
		return &s.items[p.Index()]
	}
	return nil
}

// listByReplacementKey returns the items that have a replacement key.
func (s *clusterSnapshot) listByReplacementKey(key string) []*item {
	if s.byReplacementKey == nil {
		s.byReplacementKey = map[string][]*item{}
		for i := range s.items {
			if it := &s.items[i]; it.replacementKey != "" {
				s.byReplacementKey[it.replacementKey] = append(s.byReplacementKey[it.replacementKey], it)
			}
		}
	}
	return s.byReplacementKey[key]
}

// buildCopies overwrites s.present and s.future.
func (s *clusterSnapshot) buildCopies() {
	clear(s.variants)
	s.Cluster.CopyTo(s.present)
	toState(s.present).RetainAllShapes()
	st := toState(s.present)
	for i := range s.items {
		if it := &s.items[i]; it.Shape != it.ownShape && !it.leaving {
			// This fails only if a sum overflows, and then the item keeps its own shape.
			_ = st.ReplacePlacement(i, st.Shape(state.Handle(it.Shape)), it.nodeID.Index(), gpu.Grant{})
		}
	}
	s.inheritUsage()
	s.applyGoalCordons(s.present)
	s.present.CopyTo(s.future)
	for _, it := range s.leaving {
		mustSucceed(s.future.Release(it.placement))
	}
	var err error
	s.bestFit, err = score.NewPlacer(s.future, score.LeastWaste(), score.Options{CacheBytes: -1})
	mustSucceed(err)
}

// passesFilter applies the caller's filter, as the scheduler does. The shape must be one of
// the view's cluster, not a variant.
func (s *clusterSnapshot) passesFilter(shape fit.Shape, n fit.NodeID) bool {
	allow := s.Options.Filter.Allow
	return s.eligible.Has(n) && (allow == nil || allow(shape, n))
}

// isDestination reports whether a move of shape may be planned onto node n.
func (s *clusterSnapshot) isDestination(shape fit.Shape, n fit.NodeID) bool {
	return s.destinations.Has(n) && s.passesFilter(shape, n)
}

// listFeasible returns the destinations of shape on which its variant fits in c.
func (s *clusterSnapshot) listFeasible(c *fit.Cluster, shape, variant fit.Shape) []fit.NodeID {
	var set fit.NodeSet
	c.Feasible(&set, variant)
	return slices.DeleteFunc(slices.Collect(set.All()), func(n fit.NodeID) bool { return !s.isDestination(shape, n) })
}

// requestOf returns the request that a shape of the view's cluster was compiled from, which must
// not be modified and may lack its amounts. It is empty if shape is stale.
func (s *clusterSnapshot) requestOf(shape fit.Shape) *fit.Request {
	if compiled := toState(s.Cluster).Shape(state.Handle(shape)); compiled != nil {
		return compiled.Spec.Request.(*fit.Request)
	}
	return new(fit.Request)
}

// A variantKey describes a modified shape in one of the copies.
type variantKey struct {
	cluster     *fit.Cluster
	shape       fit.Shape
	skipRules   fit.Rule
	terminating bool
}

// compileVariant returns the shape that key describes, or the zero shape if key.shape is stale.
func (s *clusterSnapshot) compileVariant(key variantKey) fit.Shape {
	shape, ok := s.variants[key]
	if ok {
		return shape
	}
	if r, ok := s.Cluster.Request(key.shape); ok {
		r.Waive, r.Terminating = r.Waive|key.skipRules, key.terminating
		var err error
		shape, err = key.cluster.Compile(r)
		mustSucceed(err)
	}
	s.variants[key] = shape
	return shape
}

// toSchedulerShape returns shape as a scheduler sees it, which knows nothing of headroom or NUMA
// nodes.
func (s *clusterSnapshot) toSchedulerShape(c *fit.Cluster, shape fit.Shape) fit.Shape {
	return s.compileVariant(variantKey{cluster: c, shape: shape, skipRules: fit.RuleHeadroom | fit.RuleNUMA})
}

// withoutHeadroom returns shape as its node admits it, which is regardless of headroom.
func (s *clusterSnapshot) withoutHeadroom(c *fit.Cluster, shape fit.Shape) fit.Shape {
	return s.compileVariant(variantKey{cluster: c, shape: shape, skipRules: fit.RuleHeadroom})
}

// toPlannedShape returns the shape with which the replacement of it must fit its destination.
func (s *clusterSnapshot) toPlannedShape(c *fit.Cluster, it *item) fit.Shape {
	switch {
	case s.e.isDrain:
		return s.withoutHeadroom(c, it.Shape)
	case it.stopping:
		return s.compileVariant(variantKey{cluster: c, shape: it.Shape})
	}
	return it.Shape
}

// isReleasedBeforeReplacement reports whether a replay treats it as gone before its replacement is placed.
// A terminating item still repels others by anti-affinity, which suggests false, but spread
// does not count it, which suggests true. isBatchSchedulable checks both states exactly.
func (s *clusterSnapshot) isReleasedBeforeReplacement(it *item) bool {
	return it.StopFirst || !it.usesHandover && toState(s.Cluster).Shape(state.Handle(it.Shape)).HasHardSpread()
}

// findPinReason returns why this run will never move it, or "".
func (s *clusterSnapshot) findPinReason(it *item) string {
	switch {
	case it.id == "":
		return "has no id"
	case s.e.moveCounts[it.placementKey] >= maxMovesPerItem:
		return "has been moved twice already"
	case !s.e.opts.Direct && s.toleratesCordon(it):
		return "tolerates a cordon, so its replacement could be scheduled on the same node"
	}
	return cmp.Or(s.e.pinReasons[it.ownerKey], s.findBlockingAvailabilityRule(it))
}

func toState(c *fit.Cluster) *state.Cluster { return (*state.Cluster)(c) }

// mustSucceed panics on an error that only a bug in this package could cause, such as a stale
// handle in a private copy.
func mustSucceed(err error) {
	if err != nil {
		panic("repack: stepper: " + err.Error())
	}
}

func mustRollback(c *fit.Cluster, checkpoint fit.Checkpoint) { mustSucceed(c.Rollback(checkpoint)) }
